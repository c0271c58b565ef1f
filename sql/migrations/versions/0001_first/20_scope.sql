
-- Scope: what a caller may see is decided by two views, and by nothing else ----------------------------

-- Every transaction for a person or an agent takes this role, which cannot bypass row security.
DO $$
BEGIN
    BEGIN
        CREATE ROLE throughline_scoped NOLOGIN;
    EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege THEN
        IF to_regrole('throughline_scoped') IS NULL THEN RAISE; END IF;
    END;
    IF NOT pg_has_role('throughline_scoped', 'SET') THEN
        GRANT throughline_scoped TO CURRENT_USER;
    END IF;
END $$;

CREATE FUNCTION caller_is_agent() RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
    RETURN coalesce(nullif(current_setting('throughline.agent', true), ''), 'false')::boolean;

-- NULL when the caller asked for all projects.
CREATE FUNCTION asked_projects() RETURNS text[] LANGUAGE sql STABLE PARALLEL SAFE
    RETURN string_to_array(nullif(coalesce(current_setting('throughline.projects', true), '*'), '*'), ',');

-- A laptop has no accounts: its one owner, `local`, may do everything.
CREATE TABLE accounts (
    id            text COLLATE "C" PRIMARY KEY REFERENCES owners,
    level         text NOT NULL CHECK (level IN ('viewer', 'editor', 'admin')),
    password_hash text NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT local_is_an_admin CHECK (id <> 'local' OR level = 'admin')
);

CREATE TABLE teams (id text COLLATE "C" PRIMARY KEY);

CREATE TABLE memberships (
    id        text COLLATE "C" GENERATED ALWAYS AS (team_id || '/' || member_id) STORED,
    member_id text COLLATE "C" REFERENCES accounts ON DELETE CASCADE,
    team_id   text COLLATE "C" REFERENCES teams ON DELETE CASCADE,
    PRIMARY KEY (member_id, team_id)
);

CREATE TABLE grants (
    id         text COLLATE "C" GENERATED ALWAYS AS (team_id || '/' || project_id) STORED,
    team_id    text COLLATE "C" REFERENCES teams ON DELETE CASCADE,
    project_id public_id REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (team_id, project_id)
);

-- The projects of the caller's teams, and the caller's own. NULL for an admin, who has them all.
-- In PL/pgSQL, so that the planner need not expand it in every policy of every query.
CREATE FUNCTION granted_projects() RETURNS text[] LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER
SET search_path FROM CURRENT AS $$
BEGIN
    IF current_owner() = 'local' THEN
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM accounts WHERE id = current_owner() AND level = 'admin') THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        SELECT project_id FROM grants JOIN memberships USING (team_id) WHERE member_id = current_owner()
        UNION SELECT id FROM projects WHERE owner_id = current_owner());
END $$;

CREATE VIEW visible_projects AS
    SELECT id FROM projects
    WHERE NOT excluded AND (asked_projects() IS NULL OR id = ANY (asked_projects()))
      AND (id = ANY ((SELECT granted_projects())::text[])) IS NOT FALSE;

CREATE VIEW visible_conversations AS
    SELECT * FROM conversations
    WHERE message_count > 0 AND (owner_id = (SELECT current_owner()) OR team_may_read AND project_id IS NOT NULL)
      AND (project_id IN (SELECT id FROM visible_projects)
           OR project_id IS NULL AND (SELECT asked_projects() IS NULL AND NOT caller_is_agent()));

-- Members know each other's names, so that a memory can say whose it is and a task whom it is for.
ALTER TABLE owners ENABLE ROW LEVEL SECURITY;
CREATE POLICY names_are_known ON owners USING (true);

ALTER TABLE projects ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON projects USING (id IN (SELECT id FROM visible_projects));

ALTER TABLE conversations ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON conversations USING (EXISTS (SELECT FROM visible_conversations v WHERE v.id = conversations.id));

ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON messages USING (EXISTS (SELECT FROM visible_conversations v WHERE v.id = conversation_id));

ALTER TABLE passages ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON passages USING (EXISTS (SELECT FROM visible_conversations v WHERE v.id = conversation_id));

ALTER TABLE usage ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON usage
    USING (NOT repeated AND EXISTS (SELECT FROM visible_conversations v WHERE v.id = conversation_id));

GRANT SELECT ON visible_projects, visible_conversations, owners, projects, conversations, messages, passages, usage,
    common_terms, workspace_state TO throughline_scoped;
