CREATE OR REPLACE FUNCTION current_owner() RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN CASE WHEN has_table_privilege(session_user, 'owners'::regclass, 'INSERT')
        THEN coalesce(nullif(current_setting('throughline.owner', true), ''), 'local') END;
END $$;

CREATE OR REPLACE FUNCTION caller_is_agent() RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN coalesce(nullif(current_setting('throughline.agent', true), ''), 'false')::boolean;
END $$;

CREATE OR REPLACE FUNCTION requested_projects() RETURNS text[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN string_to_array(nullif(coalesce(current_setting('throughline.projects', true), '*'), '*'), ',');
END $$;

CREATE FUNCTION list_visible_projects() RETURNS SETOF public_id LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER
ROWS 20 SET search_path FROM CURRENT AS $$
DECLARE
    requested_ids text[] := requested_projects();
    granted_ids text[] := granted_projects();
BEGIN
    RETURN QUERY SELECT id FROM projects
    WHERE NOT excluded AND (id = ANY (requested_ids)) IS NOT FALSE AND (id = ANY (granted_ids)) IS NOT FALSE;
END $$;
CREATE OR REPLACE VIEW visible_projects AS SELECT list_visible_projects() AS id;
