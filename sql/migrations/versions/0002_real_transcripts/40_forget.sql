-- What an agent wrote through Throughline's tools, by conversation, so that forgetting the conversation erases it.
CREATE TABLE agent_writes (
    -- It may not be ingested yet.
    conversation_id public_id NOT NULL,
    owner_id        text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    entity          text NOT NULL CHECK (entity IN ('memory', 'task', 'task_result', 'handoff_note', 'verdict_note')),
    entity_id       public_id NOT NULL,
    PRIMARY KEY (entity_id, entity)
);
ALTER TABLE agent_writes ENABLE ROW LEVEL SECURITY;

-- Its argument is the entity. The conversation is set for the transaction: see continuity/agent_writes.py.
CREATE FUNCTION record_agent_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO agent_writes (conversation_id, entity, entity_id)
    SELECT writer_id, TG_ARGV[0], NEW.id FROM current_setting('throughline.conversation', true) AS writer_id
    WHERE writer_id <> ''
    ON CONFLICT (entity_id, entity)
        DO UPDATE SET (conversation_id, owner_id) = (excluded.conversation_id, excluded.owner_id);
    RETURN NULL;
END $$;
CREATE TRIGGER writer_is_recorded AFTER INSERT ON memory_chunks
    FOR EACH ROW WHEN (NEW.message_id IS NULL) EXECUTE FUNCTION record_agent_write('memory');
CREATE TRIGGER writer_is_recorded AFTER INSERT ON tasks FOR EACH ROW EXECUTE FUNCTION record_agent_write('task');
CREATE TRIGGER result_writer_is_recorded AFTER UPDATE OF result ON tasks
    FOR EACH ROW EXECUTE FUNCTION record_agent_write('task_result');
CREATE TRIGGER note_writer_is_recorded AFTER UPDATE OF note ON handoffs
    FOR EACH ROW WHEN (NEW.note <> coalesce(OLD.note, '')) EXECUTE FUNCTION record_agent_write('handoff_note');
CREATE TRIGGER note_writer_is_recorded AFTER INSERT OR UPDATE OF note ON verdicts
    FOR EACH ROW WHEN (NEW.note IS NOT NULL) EXECUTE FUNCTION record_agent_write('verdict_note');

-- The injection log has the reply to each MCP call of the last 90 days, which names what the call wrote.
INSERT INTO agent_writes (conversation_id, owner_id, entity, entity_id)
SELECT * FROM (SELECT DISTINCT ON (w.id) i.conversation_id, i.owner_id, w.entity, w.id
FROM (
    SELECT 'memory' AS entity, id, owner_id, recorded_at AS at FROM memory_chunks
    WHERE author = 'agent' AND message_id IS NULL
    UNION ALL SELECT 'task', id, owner_id, sent_at FROM tasks WHERE author = 'agent'
) w
JOIN injected d ON (d.entity, d.entity_id) = (w.entity, w.id)
JOIN injections i ON i.id = d.injection_id AND i.owner_id = w.owner_id
WHERE i.event IN ('mcp:remember', 'mcp:revise', 'mcp:tasks') AND i.at BETWEEN w.at AND w.at + interval '1 minute'
ORDER BY w.id, i.at) first_reply WHERE conversation_id IS NOT NULL
ON CONFLICT DO NOTHING;

ALTER TABLE tombstones DROP CONSTRAINT tombstones_kind_check, ADD CONSTRAINT tombstones_kind_check
    CHECK (kind IN ('conversation', 'own_call', 'message', 'span', 'title', 'memory', 'memory_row'));

-- `forget memory` used to leave other projects' copies active, with the placeholder as their text.
DELETE FROM memory_chunks WHERE text ~ '^\W*\[forgotten\]\W*$';
-- A rejected proposal used to retract its duplicates. The next replay restores them.
INSERT INTO unsettled_pools SELECT DISTINCT pool FROM memory_chunks WHERE retracted_with IS NOT NULL;
-- A table with pending foreign key checks cannot be altered.
SET CONSTRAINTS ALL IMMEDIATE;
SET CONSTRAINTS ALL DEFERRED;
