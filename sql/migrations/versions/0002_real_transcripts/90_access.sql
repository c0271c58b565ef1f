-- Members of throughline_scoped that do not own this schema read no rows. sql/privileges.sql runs after this.

CREATE OR REPLACE FUNCTION current_owner() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
    RETURN CASE WHEN has_table_privilege(session_user, 'owners'::regclass, 'INSERT')
        THEN coalesce(nullif(current_setting('throughline.owner', true), ''), 'local') END;

CREATE OR REPLACE VIEW excluded_projects AS SELECT id FROM projects WHERE excluded AND current_owner() IS NOT NULL;

ALTER POLICY names_are_known ON owners USING ((SELECT current_owner()) IS NOT NULL);
ALTER POLICY known_to_all ON roles USING ((SELECT current_owner()) IS NOT NULL);
ALTER POLICY known_to_all ON template_roles USING ((SELECT current_owner()) IS NOT NULL);
CREATE POLICY known_to_all ON common_terms USING ((SELECT current_owner()) IS NOT NULL);
CREATE POLICY known_to_all ON workspace_state USING ((SELECT current_owner()) IS NOT NULL);
