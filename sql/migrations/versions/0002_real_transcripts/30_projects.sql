-- Exclusion rules, checkout fingerprints, and messages written in another project's directory.

ALTER TABLE projects
    ADD COLUMN exclusion_rule boolean,
    ADD COLUMN rename_followed boolean NOT NULL DEFAULT false;
-- Revision 0001 did not record which exclusions were inherited, so each one becomes a rule and none ends unasked.
UPDATE projects SET exclusion_rule = true WHERE excluded AND merged_into IS NULL;

ALTER TABLE project_folders
    ADD COLUMN created_ns bigint,
    ADD COLUMN fingerprint text,
    ADD COLUMN root_commit text;

CREATE TABLE message_projects (
    conversation_id public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message_id      public_id NOT NULL,
    project_id      public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (conversation_id, message_id)
);
CREATE TRIGGER message_projects_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('message_projects');

CREATE OR REPLACE FUNCTION move_conversations_memories() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE memory_chunks m SET project_id = NEW.project_id
    WHERE conversation_id = NEW.id AND project_id IS DISTINCT FROM NEW.project_id
      AND NOT EXISTS (SELECT FROM message_projects p WHERE (p.conversation_id, p.message_id) = (NEW.id, m.message_id));
    RETURN NULL;
END $$;
