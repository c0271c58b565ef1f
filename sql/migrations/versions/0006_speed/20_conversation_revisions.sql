ALTER TABLE conversations ADD COLUMN revision bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0);
CREATE OR REPLACE VIEW visible_conversations AS
    SELECT * FROM conversations
    WHERE message_count > 0 AND (owner_id = (SELECT current_owner()) OR team_may_read AND project_id IS NOT NULL)
      AND (project_id IN (SELECT id FROM visible_projects)
           OR (SELECT requested_projects() IS NULL AND NOT caller_is_agent()) AND owner_id = (SELECT current_owner())
              AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM projects WHERE excluded)));

CREATE FUNCTION renew_conversation_revisions() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE conversations SET revision = DEFAULT WHERE id = ANY (ARRAY(SELECT DISTINCT conversation_id FROM changed));
    RETURN NULL;
END $$;
CREATE TRIGGER renew_revision_on_update AFTER UPDATE ON messages
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION renew_conversation_revisions();
CREATE TRIGGER renew_revision_on_delete AFTER DELETE ON messages
    REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION renew_conversation_revisions();
CREATE TRIGGER renew_revision_on_insert AFTER INSERT ON usage
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION renew_conversation_revisions();
CREATE TRIGGER renew_revision_on_update AFTER UPDATE ON usage
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION renew_conversation_revisions();
CREATE TRIGGER renew_revision_on_delete AFTER DELETE ON usage
    REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION renew_conversation_revisions();

CREATE OR REPLACE FUNCTION refresh_conversations(ids text[]) RETURNS void LANGUAGE sql AS $$
    UPDATE conversations c SET
        (message_count, started_at, ended_at) =
            (SELECT count(*), min(at), max(at) FROM messages WHERE conversation_id = c.id),
        (passage_count, term_count) =
            (SELECT count(*), coalesce(sum(p.term_count), 0) FROM passages p WHERE conversation_id = c.id),
        derived_title = derive_title(c.id, c.relation = 'subagent'),
        revision = DEFAULT
    WHERE id = ANY (ids)
$$;
