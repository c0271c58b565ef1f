
-- Continuity: handoffs, tasks and file memory ----------------------------------------------------------

-- Lists of text are kept one item to a line, so that they are prose like any other.
CREATE TABLE handoffs (
    id              public_id PRIMARY KEY,
    owner_id        text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id      public_id REFERENCES projects ON DELETE CASCADE,
    -- The conversation that it was rebuilt from, or in which an agent saved it. That may not be ingested yet.
    conversation_id public_id,
    reconstructed   boolean NOT NULL,
    name            prose NOT NULL CHECK (name <> ''),
    author          text NOT NULL CHECK (author IN ('person', 'agent')),
    tool            text,
    summary         prose NOT NULL,
    decisions       prose NOT NULL,
    open_items      prose NOT NULL,
    failing_command prose,
    -- The checkout in which it was saved, and [{path, hash}] with paths relative to it.
    folder          text,
    files           jsonb NOT NULL,
    status          text NOT NULL DEFAULT 'open'
                        CHECK (status IN ('open', 'done', 'partial', 'failed', 'abandoned', 'replaced')),
    note            prose,
    saved_at        timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX handoffs_by_project ON handoffs (project_id, saved_at);
CREATE INDEX handoffs_by_conversation ON handoffs (conversation_id) WHERE conversation_id IS NOT NULL;

-- When a conversation was last compacted. What it was doing is rebuilt from its messages, so no text is kept twice.
CREATE TABLE checkpoints (
    conversation_id public_id PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    at              timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE tasks (
    id                 public_id PRIMARY KEY,
    owner_id           text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id         public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    addressee          text NOT NULL,
    author             text NOT NULL CHECK (author IN ('person', 'agent')),
    sender             text NOT NULL,
    text               prose NOT NULL CHECK (text <> ''),
    attachments        prose NOT NULL,
    handoff_id         public_id REFERENCES handoffs ON DELETE SET NULL,
    -- A claimed task whose lease has run out counts as waiting.
    status             text NOT NULL DEFAULT 'waiting'
                           CHECK (status IN ('waiting', 'claimed', 'done', 'failed', 'cancelled')),
    -- The tool that claimed it, and whose it was: several members may run the same tool.
    claimed_by         text,
    claim_owner_id     text COLLATE "C" REFERENCES owners,
    lease_until        timestamptz,
    claims             integer NOT NULL DEFAULT 0,
    result             prose,
    result_attachments prose NOT NULL DEFAULT '',
    sent_at            timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at        timestamptz,
    CONSTRAINT a_claim_has_a_lease CHECK ((status = 'claimed') = (lease_until IS NOT NULL AND claimed_by IS NOT NULL)),
    CONSTRAINT finished_says_when CHECK ((status IN ('waiting', 'claimed')) = (finished_at IS NULL))
);
CREATE INDEX tasks_by_project ON tasks (project_id, sent_at);
CREATE INDEX tasks_by_handoff ON tasks (handoff_id) WHERE handoff_id IS NOT NULL;
CREATE TRIGGER finished_for_good BEFORE UPDATE OF status ON tasks
    FOR EACH ROW WHEN (OLD.finished_at IS NOT NULL) EXECUTE FUNCTION refuse('the task is finished');

-- The file ledger: what each asker was last given of a file. Each read drops the rows over a day old.
CREATE TABLE file_reads (
    owner_id   text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    -- A hash of the tool call, conversation or connection that asked.
    asker      public_id NOT NULL,
    -- A hash of the file's absolute path.
    file_id    public_id NOT NULL,
    hash       text NOT NULL,
    answer     text NOT NULL CHECK (answer IN ('whole', 'outline', 'fragments', 'lines', 'unchanged', 'diff')),
    -- The last text that the asker had in full, from which a diff starts.
    known_text prose COMPRESSION lz4,
    -- Whether `file_savings` has counted a saving on this text.
    credited   boolean NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (file_id, asker)
);

CREATE TABLE file_savings (
    owner_id     text COLLATE "C" PRIMARY KEY DEFAULT current_owner() REFERENCES owners,
    reads        bigint NOT NULL,
    -- What plain reads would have cost, and what the answers did.
    plain_tokens bigint NOT NULL,
    sent_tokens  bigint NOT NULL
);

-- The index behind `search_code`. It holds hashed terms and no text, and can always be rebuilt.
CREATE TABLE code_files (
    project_id  public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    -- A hash of the checkout's folder, since worktrees differ.
    checkout_id public_id NOT NULL,
    path        text NOT NULL,
    -- Size and times when it was hashed. NULL asks for another look.
    stamp       text,
    hash        text NOT NULL,
    term_count  integer NOT NULL,
    -- Big-endian 32-bit hashes, and a byte for each that says how often it occurs.
    terms       bytea STORAGE MAIN NOT NULL,
    frequencies bytea STORAGE MAIN NOT NULL
);
CREATE INDEX code_files_by_checkout ON code_files (checkout_id);

-- A handoff retells its conversation, and one rebuilt from a fork also holds the words of the fork's ancestors.
CREATE FUNCTION delete_conversations_handoffs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH RECURSIVE line AS (
        SELECT id, owner_id, true AS is_deleted FROM deleted
        UNION SELECT c.id, c.owner_id, false FROM conversations c JOIN line ON c.parent_id = line.id)
    DELETE FROM handoffs h USING line
    WHERE h.conversation_id = line.id AND (h.reconstructed OR is_deleted AND h.owner_id = line.owner_id);
    RETURN NULL;
END $$;
CREATE TRIGGER handoffs_follow_conversations AFTER DELETE ON conversations
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversations_handoffs();

CREATE FUNCTION move_conversations_handoffs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE handoffs SET project_id = NEW.project_id WHERE conversation_id = NEW.id AND reconstructed;
    RETURN NULL;
END $$;
CREATE TRIGGER handoffs_follow AFTER UPDATE OF project_id ON conversations
    FOR EACH ROW WHEN (OLD.project_id IS DISTINCT FROM NEW.project_id) EXECUTE FUNCTION move_conversations_handoffs();

CREATE TRIGGER handoffs_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('handoffs');
CREATE TRIGGER tasks_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('tasks');
CREATE TRIGGER file_reads_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('file_reads');
CREATE TRIGGER code_files_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('code_files');

CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON handoffs FOR EACH ROW EXECUTE FUNCTION write_audit(
    'handoff', '{project_id,conversation_id,author,status}', '{name,summary,decisions,open_items,note}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON tasks FOR EACH ROW EXECUTE FUNCTION write_audit(
    'task', '{project_id,handoff_id,author,status,lease_until}', '{addressee,claimed_by,text,result}');

ALTER TABLE handoffs ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON handoffs USING (project_id IN (SELECT id FROM visible_projects));
ALTER TABLE tasks ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON tasks USING (project_id IN (SELECT id FROM visible_projects));
ALTER TABLE checkpoints ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON checkpoints USING (EXISTS (SELECT FROM visible_conversations v WHERE v.id = conversation_id));
GRANT SELECT ON handoffs, tasks, checkpoints TO throughline_scoped;
-- No scoped caller reads these.
ALTER TABLE file_reads ENABLE ROW LEVEL SECURITY;
ALTER TABLE file_savings ENABLE ROW LEVEL SECURITY;
ALTER TABLE code_files ENABLE ROW LEVEL SECURITY;
