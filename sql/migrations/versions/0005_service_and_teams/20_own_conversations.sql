-- A user keeps access to their own conversations when a grant ends, but not in an excluded project.
CREATE OR REPLACE VIEW visible_conversations AS
    SELECT * FROM conversations
    WHERE message_count > 0 AND (owner_id = (SELECT current_owner()) OR team_may_read AND project_id IS NOT NULL)
      AND (project_id IN (SELECT id FROM visible_projects)
           OR (SELECT requested_projects() IS NULL AND NOT caller_is_agent()) AND owner_id = (SELECT current_owner())
              AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM projects WHERE excluded)));

CREATE OR REPLACE FUNCTION check_row_write() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    written jsonb := to_jsonb(coalesce(NEW, OLD));
    -- A user may stop sharing a conversation after the grant of its project has ended.
    is_private boolean := written @> '{"personal": true}'
        OR written @> '{"team_may_read": false}' AND to_jsonb(OLD) -> 'project_id' = written -> 'project_id';
BEGIN
    PERFORM check_write(
        CASE TG_ARGV[0] WHEN 'owner' THEN coalesce(to_jsonb(OLD), written) ->> 'owner_id'
                        WHEN 'project' THEN current_owner() END,
        CASE WHEN is_private IS NOT TRUE THEN written ->> 'project_id' END);
    RETURN coalesce(NEW, OLD);
END $$;
