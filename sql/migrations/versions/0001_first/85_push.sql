
-- Push: what a laptop has sent to its server, and what a server has received. It is all ids and numbers ---

CREATE TABLE pushed_conversations (
    conversation_id public_id PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    -- Where the server was last told that it belongs.
    project_id      public_id,
    -- Watermarks: the server has the messages below the first, and those below the second are on their way.
    -- A rewrite moves both back, so a receipt never covers a message that changed after it was read.
    position        integer NOT NULL DEFAULT 0,
    in_flight       integer NOT NULL DEFAULT 0,
    -- Counts the changes that are not new messages.
    revision        integer NOT NULL DEFAULT 0,
    pushed_revision integer NOT NULL DEFAULT 0,
    -- Its messages may have changed places, or left their source.
    rewritten       boolean NOT NULL DEFAULT false
);

-- No foreign keys: a row that outlives its memory or verdict is how the server comes to hear of that.
CREATE TABLE pushed_memories (
    memory_id  public_id PRIMARY KEY,
    is_direct  boolean NOT NULL,
    project_id public_id,
    -- The last of its `memory_versions` that the server knows of.
    version    bigint NOT NULL
);

CREATE TABLE pushed_verdicts (
    id         public_id PRIMARY KEY,
    earlier_id public_id NOT NULL,
    later_id   public_id NOT NULL,
    at         timestamptz NOT NULL
);

CREATE FUNCTION push_messages_again() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pushed_conversations p SET position = least(p.position, c.first), in_flight = least(in_flight, c.first),
        revision = revision + 1, rewritten = rewritten OR TG_OP = 'UPDATE'
    FROM (SELECT conversation_id, greatest(min(position), 0) AS first FROM changed GROUP BY 1) c
    WHERE p.conversation_id = c.conversation_id;
    RETURN NULL;
END $$;
CREATE TRIGGER updates_are_pushed AFTER UPDATE ON messages
    REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION push_messages_again();
CREATE TRIGGER replacements_are_pushed AFTER DELETE ON messages
    REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION push_messages_again();

CREATE FUNCTION push_usage_again() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pushed_conversations SET revision = revision + 1
    WHERE conversation_id IN (SELECT conversation_id FROM changed);
    RETURN NULL;
END $$;
CREATE TRIGGER additions_are_pushed AFTER INSERT ON usage
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION push_usage_again();
CREATE TRIGGER updates_are_pushed AFTER UPDATE ON usage
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION push_usage_again();

CREATE FUNCTION push_header_again() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pushed_conversations SET revision = revision + 1 WHERE conversation_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER header_is_pushed AFTER UPDATE OF project_id, tool_title, branch, declared_parent_id ON conversations
    FOR EACH ROW WHEN ((OLD.project_id, OLD.tool_title, OLD.branch, OLD.declared_parent_id)
        IS DISTINCT FROM (NEW.project_id, NEW.tool_title, NEW.branch, NEW.declared_parent_id))
    EXECUTE FUNCTION push_header_again();

-- A laptop that has counted more uploads than this knows that the server has lost some, and sends everything again.
CREATE TABLE received_uploads (
    owner_id text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    machine  public_id NOT NULL,
    uploads  bigint NOT NULL DEFAULT 1,
    last_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (owner_id, machine)
);

CREATE TABLE received_memories (memory_id public_id PRIMARY KEY REFERENCES memory_chunks ON DELETE CASCADE);

-- The memories of one message whose quotes hold these words, or stand within them. A server's reader may cut a
-- claim differently from a laptop's, and must not bring back under another id what was retracted or made personal.
CREATE FUNCTION memories_quoting(conversation text, message text, words text) RETURNS SETOF public_id
LANGUAGE sql STABLE AS $$
    SELECT m.id FROM memory_chunks m JOIN evidence e ON (e.memory_id, e.message_id) = (m.id, m.message_id)
    WHERE (m.conversation_id, m.message_id) = (conversation, message)
      AND (strpos(e.quote, words) > 0 OR strpos(words, e.quote) > 0)
$$;
