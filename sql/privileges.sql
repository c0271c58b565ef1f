-- Restricts the objects named in `throughline.object_names` to their owner and throughline_scoped.
-- It runs in the transaction of every schema creation, migration and restore, because the database's default
-- privileges apply to each new object. Other applications' objects in the same schema are not changed.
DO $$
DECLARE
    object_names text[] := string_to_array(current_setting('throughline.object_names'), ',');
    relation_ids oid[] := ARRAY(
        SELECT oid FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relname = ANY (object_names));
    function_ids oid[] := ARRAY(
        SELECT oid FROM pg_proc WHERE pronamespace = current_schema()::regnamespace AND proname = ANY (object_names));
    scoped_role regrole := 'throughline_scoped';
    target record;
BEGIN
    -- The sequences of identity columns.
    relation_ids := relation_ids || ARRAY(
        SELECT objid FROM pg_depend JOIN pg_class c ON c.oid = objid AND c.relkind = 'S'
        WHERE classid = 'pg_class'::regclass AND refobjid = ANY (relation_ids));

    FOR target IN
        SELECT 'TABLE ' || oid::regclass AS name, grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = ANY (relation_ids) AND grantee NOT IN (relowner, scoped_role)
        UNION
        SELECT 'ROUTINE ' || oid::regprocedure, grantee FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
        WHERE oid = ANY (function_ids) AND grantee NOT IN (proowner, scoped_role)
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', target.name,
            CASE target.grantee WHEN 0 THEN 'PUBLIC' ELSE target.grantee::regrole::text END);
    END LOOP;

    FOR target IN
        SELECT oid::regprocedure AS name FROM pg_proc WHERE oid = ANY (function_ids) AND prorettype <> 'trigger'::regtype
    LOOP
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO throughline_scoped', target.name);
    END LOOP;

    -- A restored function has the search_path of the backup's server, where pgvector may have been in another schema.
    -- Unless pg_temp is listed it is searched first, and a caller's temporary table could replace one of ours.
    PERFORM set_config('search_path', current_setting('search_path') || ', pg_temp', true);
    FOR target IN
        SELECT oid::regprocedure AS name FROM pg_proc
        WHERE oid = ANY (function_ids) AND (prosecdef OR proname = 'current_owner')
    LOOP
        EXECUTE format('ALTER ROUTINE %s SET search_path FROM CURRENT', target.name);
    END LOOP;

    FOR target IN
        SELECT oid::regclass AS name FROM pg_class WHERE oid = ANY (relation_ids) AND relkind = 'r' AND NOT relrowsecurity
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', target.name);
    END LOOP;

    FOR target IN
        SELECT polname, polrelid::regclass AS name FROM pg_policy WHERE polrelid = ANY (relation_ids) AND polroles = '{0}'
    LOOP
        EXECUTE format('ALTER POLICY %I ON %s TO throughline_scoped', target.polname, target.name);
    END LOOP;

    FOR target IN
        SELECT oid, nspname FROM pg_namespace
        WHERE (nspname = current_schema() OR oid = (SELECT extnamespace FROM pg_extension WHERE extname = 'vector'))
          AND NOT has_schema_privilege(scoped_role, oid, 'USAGE')
    LOOP
        -- Without the grant option, GRANT only logs a warning.
        IF NOT has_schema_privilege(target.oid, 'USAGE WITH GRANT OPTION') THEN
            RAISE 'throughline_scoped has no USAGE privilege on schema %. As its owner, run: %', target.nspname,
                format('GRANT USAGE ON SCHEMA %I TO throughline_scoped', target.nspname) USING ERRCODE = 'TL503';
        END IF;
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO throughline_scoped', target.nspname);
    END LOOP;
END $$;
