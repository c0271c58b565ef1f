
-- The planner's statistics keep sample values, which would outlive a forget.
DO $$
DECLARE
    target record;
BEGIN
    FOR target IN
        SELECT attrelid::regclass AS name, attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE c.relkind = 'r' AND c.relnamespace = current_schema()::regnamespace AND (atttypid = 'prose'::regtype
            OR attname IN ('text', 'title', 'opening', 'files', 'tags', 'was'))
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 0', target.name, target.attname);
    END LOOP;
END $$;
