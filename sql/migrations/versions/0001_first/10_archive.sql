-- The archive: projects, sources, conversations and their messages ------------------------------------

CREATE EXTENSION IF NOT EXISTS vector;

-- Sixteen hexadecimal digits, hashed from what the thing is, and so the same on every machine.
CREATE DOMAIN public_id AS text COLLATE "C";

-- Free text outside messages. Forgetting a memory, and newer redaction rules, go through every such column.
CREATE DOMAIN prose AS text;

CREATE TABLE owners (
    id   text COLLATE "C" PRIMARY KEY,
    name text NOT NULL UNIQUE
);
INSERT INTO owners VALUES ('local', 'local');

CREATE FUNCTION current_owner() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
    RETURN coalesce(nullif(current_setting('throughline.owner', true), ''), 'local');

CREATE TABLE projects (
    id          public_id PRIMARY KEY,
    -- A normalised git remote (host/path), or else an absolute folder.
    identity    text NOT NULL,
    has_remote  boolean NOT NULL,
    -- A folder is on one person's machine, so a project without a remote is that person's own.
    owner_id    text COLLATE "C" REFERENCES owners,
    name        text NOT NULL,
    renamed     boolean NOT NULL DEFAULT false,
    excluded    boolean NOT NULL DEFAULT false,
    -- The row stays, so that new conversations with this identity follow the merge.
    merged_into public_id REFERENCES projects CHECK (merged_into <> id),
    CONSTRAINT no_folder_passes_for_a_remote CHECK (owner_id IS NULL OR identity ~ '^(/|[A-Z]:)')
);

-- Where each project has been seen, which places conversations whose checkout is gone.
CREATE TABLE project_folders (
    id         public_id PRIMARY KEY,
    owner_id   text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    path       text NOT NULL,
    -- 0: a plain folder; 1: a transcript names a branch there; 2: a git folder was seen; 3: and its remote.
    certainty  smallint NOT NULL CHECK (certainty BETWEEN 0 AND 3)
);

CREATE TABLE sources (
    id              public_id PRIMARY KEY,
    tool            text NOT NULL,
    path            text NOT NULL,
    -- Sizes and times of the file and its companions at the last read. NULL asks for another read.
    stamp           text,
    adapter_version integer,
    -- JSON, kept as text because jsonb refuses the NUL that a tool's ids may hold.
    bookmark        text,
    read_at         timestamptz NOT NULL DEFAULT now(),
    messages_seen   bigint NOT NULL DEFAULT 0,
    problems        text[] NOT NULL DEFAULT '{}',
    unknown_records jsonb NOT NULL DEFAULT '{}',
    -- Reads in a row that failed altogether.
    failures        integer NOT NULL DEFAULT 0,
    -- It holds conversations of an excluded project, so it is read again when an exclusion ends.
    withheld        boolean NOT NULL DEFAULT false
);

CREATE TABLE conversations (
    id                 public_id PRIMARY KEY,
    owner_id           text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    tool               text NOT NULL,
    native_id          text NOT NULL,
    -- Part of its identity, for a tool whose native ids may repeat.
    within             text,
    -- The source that last added to it. History outlives its source, so this is no foreign key.
    source_id          public_id,
    project_id         public_id REFERENCES projects,
    -- Whether the project's other members may read it.
    team_may_read      boolean NOT NULL DEFAULT false,
    cwd                text,
    branch             text,
    tool_title         prose,
    -- The start of the first prompt.
    opening            text,
    -- What a language model says of it, if one is configured for that: a title, and a few words on how it went.
    model_title        prose,
    tone               prose,
    title              text GENERATED ALWAYS AS (coalesce(model_title, tool_title, opening, '')) STORED,
    -- A parent may never be ingested. One that the tool names wins over one inferred from copied messages.
    declared_parent_id public_id,
    declared_relation  text CHECK (declared_relation IN ('fork', 'resume', 'subagent')),
    copied_from_id     public_id,
    parent_id          public_id GENERATED ALWAYS AS (coalesce(declared_parent_id, copied_from_id)) STORED,
    relation           text GENERATED ALWAYS AS (coalesce(declared_relation,
                           CASE WHEN coalesce(declared_parent_id, copied_from_id) IS NOT NULL THEN 'fork' END)) STORED,
    started_at         timestamptz,
    ended_at           timestamptz,
    message_count      integer NOT NULL DEFAULT 0,
    passage_count      integer NOT NULL DEFAULT 0,
    term_count         bigint NOT NULL DEFAULT 0,
    next_position      integer NOT NULL DEFAULT 0,
    -- Messages below this position have been checked for copies in other conversations.
    settled_position   integer NOT NULL DEFAULT 0,
    -- Watermarks: messages below these positions are embedded, read for memories, and read for a model's title.
    -- A rewrite moves the first two back.
    embedded_position  integer NOT NULL DEFAULT 0,
    extracted_position integer NOT NULL DEFAULT 0,
    titled_position    integer NOT NULL DEFAULT 0,
    -- When messages were last added or changed.
    written_at         timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX conversations_by_project ON conversations (project_id);

-- The large tables have no foreign keys, whose row-by-row checks would slow bulk loading by a third.
-- The triggers below do the cascading.
CREATE TABLE messages (
    conversation_id public_id NOT NULL,
    position        integer NOT NULL,
    id              public_id NOT NULL,
    kind            text NOT NULL CHECK (kind IN
                        ('prompt', 'reply', 'thinking', 'tool_call', 'tool_result', 'injected', 'summary')),
    at              timestamptz NOT NULL,
    at_guessed      boolean NOT NULL DEFAULT false,
    -- No longer in its source, after a rewind or a rewrite.
    gone            boolean NOT NULL DEFAULT false,
    -- Of all that the adapter gave, so that an unchanged message is never rewritten.
    digest          bigint NOT NULL,
    -- Whether `key` is unique across the tool's conversations, or within this one.
    shared          boolean NOT NULL,
    key             text NOT NULL,
    tool_name       text,
    -- Joins a tool_call to its tool_result, which holds the outcome.
    call_id         text,
    action          text CHECK (action IN ('run', 'edit', 'read', 'plan', 'delegate', 'other')),
    files           text[],
    exit_code       bigint,
    failed          boolean NOT NULL DEFAULT false,
    text            text COMPRESSION lz4 NOT NULL,
    PRIMARY KEY (conversation_id, position)
);
CREATE INDEX messages_by_id ON messages (id);

-- A message that a conversation's source repeats from an earlier conversation, where it is stored.
CREATE TABLE copies (
    conversation_id public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message_id      public_id NOT NULL,
    position        integer NOT NULL,
    at              timestamptz NOT NULL,
    kept_in         public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    PRIMARY KEY (conversation_id, message_id)
);
CREATE INDEX copies_by_keeper ON copies (kept_in);

-- The tokens of one model call.
CREATE TABLE usage (
    conversation_id    public_id NOT NULL,
    id                 public_id NOT NULL,
    key                text NOT NULL,
    shared             boolean NOT NULL,
    model              text,
    at                 timestamptz,
    input_tokens       bigint NOT NULL,
    cached_tokens      bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens      bigint NOT NULL,
    -- A fork's copy of a call that is counted in an earlier conversation.
    repeated           boolean NOT NULL DEFAULT false,
    PRIMARY KEY (conversation_id, id)
);

-- What must never be stored again. A tombstone holds no content.
CREATE TABLE tombstones (
    owner_id    text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    kind        text NOT NULL CHECK (kind IN ('conversation', 'own_call', 'message', 'span', 'title', 'memory')),
    id          public_id NOT NULL,
    -- For a span, `id` is its message, and these find the forgotten words without holding them.
    span_length integer NOT NULL DEFAULT 0,
    span_digest text NOT NULL DEFAULT '',
    at          timestamptz NOT NULL DEFAULT now(),
    -- The server that this machine is connected to has it.
    pushed      boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id, owner_id, kind, span_digest)
);

-- The unit of search: a piece of speech, or the telling parts of a tool's text. It can always be rebuilt.
CREATE TABLE passages (
    conversation_id public_id NOT NULL,
    position        integer NOT NULL,
    piece           integer NOT NULL,
    -- Byte offsets into the message's text as UTF-8.
    start           integer NOT NULL,
    stop            integer NOT NULL,
    at              timestamptz NOT NULL,
    term_count      integer NOT NULL,
    kind            text NOT NULL,
    -- Hashed terms in ascending order, and a byte for each that says how often it occurs.
    terms           integer[] NOT NULL,
    frequencies     bytea NOT NULL,
    PRIMARY KEY (conversation_id, position, piece)
);
-- Ingest drops it for a load that outweighs what is stored, and builds it again: see search/term_index.py.
CREATE INDEX passages_by_term ON passages USING gin (terms);

-- The share of passages that hold each common term, from a sample. Search leaves the commonest out of its scan.
CREATE TABLE common_terms (
    term  integer PRIMARY KEY,
    share real NOT NULL
);

-- Small facts about the workspace as a whole.
CREATE TABLE workspace_state (
    name  text PRIMARY KEY,
    value jsonb NOT NULL
);

CREATE FUNCTION delete_conversations_rows() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM messages WHERE conversation_id IN (SELECT id FROM deleted);
    DELETE FROM usage WHERE conversation_id IN (SELECT id FROM deleted);
    RETURN NULL;
END $$;
CREATE TRIGGER rows_follow_conversations AFTER DELETE ON conversations
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversations_rows();

CREATE FUNCTION delete_messages_passages() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM passages p USING deleted d WHERE (p.conversation_id, p.position) = (d.conversation_id, d.position);
    RETURN NULL;
END $$;
CREATE TRIGGER passages_follow_messages AFTER DELETE ON messages
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_messages_passages();

-- Works out again what a conversation's row says about its messages. Call it after any change to them.
CREATE FUNCTION refresh_conversations(ids text[]) RETURNS void LANGUAGE sql AS $$
    UPDATE conversations c SET
        (message_count, started_at, ended_at) =
            (SELECT count(*), min(at), max(at) FROM messages WHERE conversation_id = c.id),
        (passage_count, term_count) =
            (SELECT count(*), coalesce(sum(p.term_count), 0) FROM passages p WHERE conversation_id = c.id),
        opening = (
            SELECT left(btrim(regexp_replace(left(text, 400), '\s+', ' ', 'g')), 100)
            FROM messages WHERE conversation_id = c.id AND kind = 'prompt' ORDER BY position LIMIT 1)
    WHERE id = ANY (ids)
$$;
