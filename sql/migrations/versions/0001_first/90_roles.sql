
-- Roles: instructions under a name, sets of them, and who has which in a project -----------------------

CREATE TABLE roles (
    id           text COLLATE "C" PRIMARY KEY,
    instructions prose NOT NULL CHECK (instructions <> '')
);

-- A team template is the rows that share its name.
CREATE TABLE template_roles (
    id       text COLLATE "C" GENERATED ALWAYS AS (template || '/' || role_id) STORED,
    template text COLLATE "C",
    role_id  text COLLATE "C" REFERENCES roles ON DELETE CASCADE,
    -- The tool that takes the role, unless another is named when the template is applied.
    tool     text,
    PRIMARY KEY (template, role_id)
);

CREATE TABLE assignments (
    id         text COLLATE "C" GENERATED ALWAYS AS (
                   project_id || '/' || role_id || '/' || coalesce(tool, 'member:' || member_id)) STORED PRIMARY KEY,
    project_id public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    role_id    text COLLATE "C" NOT NULL REFERENCES roles ON DELETE CASCADE,
    -- That tool, whoever runs it; or else all the agents of one member.
    tool       text COLLATE "C",
    member_id  text COLLATE "C" REFERENCES accounts ON DELETE CASCADE,
    CONSTRAINT to_a_tool_or_a_member CHECK (num_nonnulls(tool, member_id) = 1)
);

-- Every addressee that means the caller's agent in a tool: anyone, the tool, the member, and their roles.
CREATE FUNCTION answers_to(project text, agents_tool text) RETURNS text[] LANGUAGE sql STABLE
    RETURN ARRAY['any', agents_tool] || ARRAY(
        SELECT 'member:' || name FROM owners WHERE id = current_owner()
        UNION ALL SELECT 'role:' || role_id COLLATE "default" FROM assignments
        WHERE project_id = project AND (tool = agents_tool OR member_id = current_owner()));

-- Not `follow_project_merge`, because both projects may have the same assignment.
CREATE FUNCTION move_merged_assignments() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS (DELETE FROM assignments WHERE project_id = NEW.id RETURNING *)
    INSERT INTO assignments (project_id, role_id, tool, member_id)
    SELECT NEW.merged_into, role_id, tool, member_id FROM moved ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER assignments_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION move_merged_assignments();

CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON roles
    FOR EACH ROW EXECUTE FUNCTION write_audit('role', '{id}', '{instructions}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON template_roles
    FOR EACH ROW EXECUTE FUNCTION write_audit('template', '{role_id,tool}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON assignments
    FOR EACH ROW EXECUTE FUNCTION write_audit('assignment', '{project_id,role_id,tool,member_id}', '{}');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON assignments
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_row_write('project');

-- Roles and templates belong to no project, so every member may read them.
ALTER TABLE roles ENABLE ROW LEVEL SECURITY;
CREATE POLICY known_to_all ON roles USING (true);
ALTER TABLE template_roles ENABLE ROW LEVEL SECURITY;
CREATE POLICY known_to_all ON template_roles USING (true);
ALTER TABLE assignments ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON assignments USING (project_id IN (SELECT id FROM visible_projects));
GRANT SELECT ON roles, template_roles, assignments TO throughline_scoped;
