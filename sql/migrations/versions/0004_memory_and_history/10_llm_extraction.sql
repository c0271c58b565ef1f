-- A table with pending deferred checks cannot be altered.
SET CONSTRAINTS ALL IMMEDIATE;

ALTER TABLE memory_chunks
    ADD COLUMN importance smallint NOT NULL DEFAULT 2 CHECK (importance BETWEEN 1 AND 3),
    ADD COLUMN paths text[] NOT NULL DEFAULT '{}',
    ADD COLUMN commands text[] NOT NULL DEFAULT '{}',
    ADD COLUMN extractor text NOT NULL DEFAULT 'manual'
        CHECK (extractor IN ('classifier', 'llm', 'explicit', 'fix', 'manual', 'file'));

-- Earlier revisions did not record the extractor, so it is inferred. That is no change to a memory: no trigger fires.
ALTER TABLE memory_chunks DISABLE TRIGGER USER;
UPDATE memory_chunks memory SET extractor = CASE
        WHEN category = 'moment' THEN 'llm'
        WHEN message.kind IN ('tool_call', 'tool_result') THEN 'fix'
        WHEN author = 'person' AND confidence = 1 THEN 'explicit'
        WHEN recorded_at::date IN (SELECT day FROM model_spending WHERE purpose = 'extract' AND calls > 0) THEN 'llm'
        ELSE 'classifier' END
FROM messages message WHERE (message.conversation_id, message.id) = (memory.conversation_id, memory.message_id);
ALTER TABLE memory_chunks ENABLE TRIGGER USER;

DROP TRIGGER audited ON memory_chunks;
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION write_audit(
    'memory',
    '{owner_id,project_id,personal,conversation_id,message_id,category,status,author,approved,confidence,pinned,said_at,
      expires_at,ended_at,superseded_by,merged_into,retracted_at,retracted_with,retraction_proposed}',
    '{text,body,tags,tool,importance,paths,commands,extractor}');

ALTER TABLE conversations ADD COLUMN llm_extracted_position integer NOT NULL DEFAULT 0;
-- A conversation that a configured model has already read is not paid for again.
UPDATE conversations SET llm_extracted_position = extracted_position
WHERE written_at::date >= (SELECT min(day) FROM model_spending WHERE purpose = 'extract' AND calls > 0)
   OR id IN (SELECT conversation_id FROM memory_chunks WHERE extractor = 'llm' AND category <> 'moment');
CREATE OR REPLACE VIEW visible_conversations AS
    SELECT * FROM conversations
    WHERE message_count > 0 AND (owner_id = (SELECT current_owner()) OR team_may_read AND project_id IS NOT NULL)
      AND (project_id IN (SELECT id FROM visible_projects)
           OR project_id IS NULL AND (SELECT requested_projects() IS NULL AND NOT caller_is_agent()));

-- Conversations that are leased to a language model for extraction. It holds ids only.
CREATE TABLE extraction_batches (
    id               public_id PRIMARY KEY,
    owner_id         text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id       public_id REFERENCES projects ON DELETE CASCADE,
    conversation_ids text[] NOT NULL,
    contents         jsonb NOT NULL,
    leased_until     timestamptz NOT NULL,
    submitted        boolean NOT NULL DEFAULT false
);
ALTER TABLE extraction_batches ENABLE ROW LEVEL SECURITY;

-- A response to a prompt that was built before a forget could restate the forgotten text.
CREATE FUNCTION discard_extraction_batches() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM extraction_batches;
    RETURN NULL;
END $$;
CREATE TRIGGER discard_extraction_batches AFTER INSERT ON tombstones
    FOR EACH ROW WHEN (NEW.kind NOT IN ('own_call', 'memory_row')) EXECUTE FUNCTION discard_extraction_batches();

SET CONSTRAINTS ALL DEFERRED;
