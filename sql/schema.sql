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

-- NULL, which satisfies no policy, unless the session's user owns this schema: roles are cluster-wide, so the users
-- of other Throughline databases are members of throughline_scoped too. privileges.sql excludes all other roles.
CREATE FUNCTION current_owner() RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN CASE WHEN has_table_privilege(session_user, 'owners'::regclass, 'INSERT')
        THEN coalesce(nullif(current_setting('throughline.owner', true), ''), 'local') END;
END $$;

CREATE TABLE projects (
    id          public_id PRIMARY KEY,
    -- A normalised git remote (host/path), or else an absolute directory.
    identity    text NOT NULL,
    has_remote  boolean NOT NULL,
    -- A directory is on one user's machine, so a project without a remote is that user's own.
    owner_id    text COLLATE "C" REFERENCES owners,
    name        text NOT NULL,
    renamed     boolean NOT NULL DEFAULT false,
    -- Derived from its own `exclusion_rule`, else from the rules of the directories that enclose it.
    excluded    boolean NOT NULL DEFAULT false,
    -- The row stays, so that new conversations with this identity follow the merge.
    merged_into public_id REFERENCES projects CHECK (merged_into <> id),
    -- What the user asked for. True: exclude it and its subdirectories. False: include it despite an enclosing rule.
    exclusion_rule boolean,
    -- It was merged because its checkout moved or changed remote, so other clones of its remote do not follow.
    rename_followed boolean NOT NULL DEFAULT false,
    CONSTRAINT owned_identity_is_path CHECK (owner_id IS NULL OR identity ~ '^(/|[A-Z]:)')
);

-- Where each project has been seen, which places conversations whose checkout is gone.
CREATE TABLE project_directories (
    id         public_id PRIMARY KEY,
    owner_id   text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    path       text NOT NULL,
    -- 0: a plain directory; 1: a transcript names a branch there; 2: a git directory was seen; 3: and its remote.
    certainty  smallint NOT NULL CHECK (certainty BETWEEN 0 AND 3),
    -- Of the checkout that was on disk there, if any: see `GitCheckout`.
    created_ns bigint,
    fingerprint text,
    root_commit text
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
    withheld        boolean NOT NULL DEFAULT false,
    -- The `ProblemCode` of each element of `problems`.
    problem_codes   text[] NOT NULL DEFAULT '{}'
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
    -- See `derive_title`.
    derived_title      text,
    -- What a language model says of it, if one is configured for that: a title, and a few words on how it went.
    model_title        prose,
    tone               prose,
    title              text GENERATED ALWAYS AS (coalesce(model_title, tool_title, derived_title, '')) STORED,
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
    deduplicated_position   integer NOT NULL DEFAULT 0,
    -- Watermarks: messages below these positions are embedded, read for memories, and read for a model's title.
    -- A rewrite moves the first two back.
    embedded_position  integer NOT NULL DEFAULT 0,
    extracted_position integer NOT NULL DEFAULT 0,
    titled_position    integer NOT NULL DEFAULT 0,
    -- When messages were last added or changed.
    written_at         timestamptz NOT NULL DEFAULT now(),
    -- Messages below this position have been read for memories by a language model. A rewrite moves it back.
    llm_extracted_position integer NOT NULL DEFAULT 0,
    -- A new random number whenever its messages or usage change. Reports cache what they derive under it.
    revision           bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0)
);
CREATE INDEX conversations_by_project ON conversations (project_id);
-- Briefs and the tool hook look for the latest conversations.
CREATE INDEX conversations_by_end ON conversations (ended_at);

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
    -- Who wrote a prompt: the user, the user in answer to the agent's question (quoted with "> "), or a program.
    origin          text NOT NULL DEFAULT 'user' CHECK (origin IN ('user', 'answer', 'program')),
    -- Gone because the user rewound it, not because compaction or pruning dropped it.
    rewound         boolean NOT NULL DEFAULT false,
    PRIMARY KEY (conversation_id, position)
);
CREATE INDEX messages_by_id ON messages (id);
-- Prompts and failures are a few percent of messages. Friction and the extraction backlog read all of them.
CREATE INDEX messages_prompts ON messages (conversation_id, position) WHERE kind = 'prompt';
CREATE INDEX messages_failures ON messages (conversation_id, position) WHERE failed;

-- A message that a conversation's source repeats from an earlier conversation, where it is stored.
CREATE TABLE copies (
    conversation_id public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message_id      public_id NOT NULL,
    position        integer NOT NULL,
    at              timestamptz NOT NULL,
    canonical_conversation_id         public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    PRIMARY KEY (conversation_id, message_id)
);
CREATE INDEX copies_by_canonical_conversation ON copies (canonical_conversation_id);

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
    -- The part of `cache_write_tokens` that is cached for one hour, at a higher rate.
    cache_write_1h_tokens bigint NOT NULL DEFAULT 0,
    -- Such as 'fast' or 'flex'. NULL is the standard rate.
    service_tier       text,
    PRIMARY KEY (conversation_id, id)
);

-- What must never be stored again. A tombstone holds no content.
CREATE TABLE tombstones (
    owner_id    text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    -- `memory` also covers the memory's duplicates and text. `memory_row` is one deleted with its conversation or project.
    kind        text NOT NULL CHECK (kind IN
                    ('conversation', 'own_call', 'message', 'span', 'title', 'memory', 'memory_row')),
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
CREATE TRIGGER cascade_delete_rows AFTER DELETE ON conversations
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversations_rows();

CREATE FUNCTION delete_messages_passages() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM passages p USING deleted d WHERE (p.conversation_id, p.position) = (d.conversation_id, d.position);
    RETURN NULL;
END $$;
CREATE TRIGGER cascade_delete_passages AFTER DELETE ON messages
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_messages_passages();

-- For inserted messages, `refresh_conversations` does this: a trigger would copy every bulk-loaded row.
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

-- Whether a prompt names a task. "commit and push", "yes please" and a program's <wrapper_tag> do not.
CREATE FUNCTION names_task(prompt text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN left(prompt, 60) !~ '^<[a-z]+[_-]' AND octet_length(regexp_replace(left(prompt, 200), '(?xi) \m(
        a|again|ahead|all|an|and|branch|can|changes?|commit|continue|cool|could|create|do|done|draft|everything|git|go
        |good|great|hello|hey|hi|it|lets?|lgtm|looks|main|make|merge|new|next|nice|no|now|ok|okay|on|open|our|perfect
        |please|pls|pr|proceed|push|resume|s|staged|sure|thanks?|that|the|them|then|these|this|to|up|we|yeah|yep|yes|you
        )\M | [[:space:][:punct:]]', '', 'g')) >= 6;

-- Text on one line, cut to 100 characters at a word boundary.
CREATE FUNCTION format_title(source text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN (SELECT CASE WHEN length(line) <= 100 THEN line
                        ELSE regexp_replace(left(line, 100), ' \S{0,20}$|.$', '') || '…' END
            FROM btrim(regexp_replace(left(source, 400), '\s+', ' ', 'g')) AS line);

-- The earliest prompt that names a task, approved plan's heading or commit subject. Failing those, a slash command,
-- a sub-agent's assignment, any prompt, or the first reply.
CREATE FUNCTION derive_title(conversation text, is_subagent boolean) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN format_title(coalesce(
        (SELECT candidate FROM (
            SELECT position, CASE
                WHEN kind IN ('prompt', 'injected') AND starts_with(text, 'Implement the following plan:')
                    THEN substring(left(text, 400) FROM '\n\s*#* *(?:Plan: *)?(\S[^\n]*)')
                WHEN kind = 'prompt' THEN CASE WHEN origin <> 'answer' AND names_task(text) THEN left(text, 400) END
                WHEN kind = 'tool_call' AND action = 'run' AND text LIKE '%git commit %' THEN coalesce(
                    substring(left(text, 4000) FROM 'git commit [^\n]*<<[^\n]*\n\s*([^\n]+)'),
                    substring(left(text, 4000) FROM 'git commit (?:-\S+ )*-a?m "([^"$\n][^"\n]*)'),
                    substring(left(text, 4000) FROM 'git commit (?:-\S+ )*-a?m ''([^''\n]+)'))
                END AS candidate
            FROM messages WHERE conversation_id = conversation AND NOT rewound ORDER BY position OFFSET 0) m
         WHERE candidate IS NOT NULL LIMIT 1),
        (SELECT candidate FROM messages, coalesce(
            substring(left(text, 400) FROM '<command-name>(/(?!(?:clear|compact|model|effort|login|resume)<)[^<]+)<'),
            CASE WHEN is_subagent THEN coalesce(substring(left(text, 400) FROM '\nTask name: (?:\S*/)?(\S+)'),
                                                substring(left(text, 400) FROM '^[A-Z][a-z]+ .*')) END) AS candidate
         WHERE conversation_id = conversation AND kind = 'injected' AND candidate IS NOT NULL
         ORDER BY position LIMIT 1),
        (SELECT left(text, 400) FROM messages WHERE conversation_id = conversation AND kind IN ('prompt', 'reply')
         ORDER BY kind = 'reply', position LIMIT 1)));
END $$;

-- Works out again what a conversation's row says about its messages. Call it after any change to them.
CREATE FUNCTION refresh_conversations(ids text[]) RETURNS void LANGUAGE sql AS $$
    UPDATE conversations c SET
        (message_count, started_at, ended_at) =
            (SELECT count(*), min(at), max(at) FROM messages WHERE conversation_id = c.id),
        (passage_count, term_count) =
            (SELECT count(*), coalesce(sum(p.term_count), 0) FROM passages p WHERE conversation_id = c.id),
        derived_title = derive_title(c.id, c.relation = 'subagent'),
        revision = DEFAULT
    WHERE id = ANY (ids)
$$;

-- Scope: what a caller may see is decided by two views, and by nothing else ----------------------------

-- The functions that policies call are in PL/pgSQL, because expanding them would double every query's planning time.

-- Every transaction for a user or an agent takes this role, which cannot bypass row security.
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

CREATE FUNCTION caller_is_agent() RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN coalesce(nullif(current_setting('throughline.agent', true), ''), 'false')::boolean;
END $$;

-- NULL when the caller asked for all projects.
CREATE FUNCTION requested_projects() RETURNS text[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN string_to_array(nullif(coalesce(current_setting('throughline.projects', true), '*'), '*'), ',');
END $$;

-- A laptop has no accounts: its one owner, `local`, may do everything.
CREATE TABLE accounts (
    id            text COLLATE "C" PRIMARY KEY REFERENCES owners,
    level         text NOT NULL CHECK (level IN ('viewer', 'editor', 'admin')),
    password_hash text NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT local_account_is_admin CHECK (id <> 'local' OR level = 'admin')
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

CREATE FUNCTION list_visible_projects() RETURNS SETOF public_id LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER
ROWS 20 SET search_path FROM CURRENT AS $$
DECLARE
    requested_ids text[] := requested_projects();
    granted_ids text[] := granted_projects();
BEGIN
    RETURN QUERY SELECT id FROM projects
    WHERE NOT excluded AND (id = ANY (requested_ids)) IS NOT FALSE AND (id = ANY (granted_ids)) IS NOT FALSE;
END $$;
CREATE VIEW visible_projects AS SELECT list_visible_projects() AS id;

-- A user keeps access to their own conversations when a grant ends, but not in an excluded project.
CREATE VIEW visible_conversations AS
    SELECT * FROM conversations
    WHERE message_count > 0 AND (owner_id = (SELECT current_owner()) OR team_may_read AND project_id IS NOT NULL)
      AND (project_id IN (SELECT id FROM visible_projects)
           OR (SELECT requested_projects() IS NULL AND NOT caller_is_agent()) AND owner_id = (SELECT current_owner())
              AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM projects WHERE excluded)));

-- Members know each other's names, so that a memory can say whose it is and a task whom it is for.
ALTER TABLE owners ENABLE ROW LEVEL SECURITY;
CREATE POLICY readable_by_all ON owners USING ((SELECT current_owner()) IS NOT NULL);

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

CREATE POLICY readable_by_all ON common_terms USING ((SELECT current_owner()) IS NOT NULL);
CREATE POLICY readable_by_all ON workspace_state USING ((SELECT current_owner()) IS NOT NULL);

GRANT SELECT ON visible_projects, visible_conversations, owners, projects, conversations, messages, passages, usage,
    common_terms, workspace_state TO throughline_scoped;

-- Search ---------------------------------------------------------------------------------------------

-- One vector for each passage of speech. Only the functions below read it for a caller.
CREATE TABLE passage_vectors (
    conversation_id public_id NOT NULL,
    position        integer NOT NULL,
    piece           integer NOT NULL,
    -- Copied from the passage, so that a filtered scan needs no join.
    at              timestamptz NOT NULL,
    kind            text NOT NULL,
    model           text COLLATE "C" NOT NULL,
    vector          halfvec STORAGE MAIN NOT NULL,
    PRIMARY KEY (conversation_id, position, piece),
    FOREIGN KEY (conversation_id, position, piece) REFERENCES passages ON DELETE CASCADE
);

-- The direction of a conversation's vectors taken together. Without a row for the present model, it is pending.
CREATE TABLE conversation_vectors (
    conversation_id public_id PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    model           text COLLATE "C" NOT NULL,
    vector_count    integer NOT NULL,
    -- NULL where nobody spoke.
    vector          halfvec STORAGE MAIN,
    -- A new random number whenever the conversation's vectors change. Searching processes cache them under it.
    revision        bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0)
);
ALTER TABLE conversation_vectors ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON conversation_vectors
    USING (EXISTS (SELECT FROM visible_conversations v WHERE v.id = conversation_id));
GRANT SELECT ON conversation_vectors TO throughline_scoped;

CREATE FUNCTION delete_conversation_vectors() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM conversation_vectors WHERE conversation_id IN (SELECT conversation_id FROM deleted);
    RETURN NULL;
END $$;
CREATE TRIGGER delete_conversation_vectors AFTER DELETE ON passage_vectors
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversation_vectors();

-- NULL leaves a field out. `leave_out` is a conversation's id or native id; its sub-agents go with it.
CREATE TYPE search_filter AS (tools text[], kinds text[], since timestamptz, until timestamptz, leave_out text);

CREATE FUNCTION filter_conversations(f search_filter) RETURNS TABLE (
    id public_id, passage_count integer, term_count bigint, is_embedded boolean
) LANGUAGE sql STABLE AS $$
    SELECT id, passage_count, term_count, embedded_position >= next_position FROM visible_conversations
    WHERE (f.tools IS NULL OR tool = ANY (f.tools))
      AND (f.since IS NULL OR ended_at >= f.since) AND (f.until IS NULL OR started_at < f.until)
      AND (f.leave_out IS NULL OR CASE relation WHEN 'subagent' THEN parent_id ELSE id END NOT IN (
          SELECT id FROM visible_conversations WHERE f.leave_out IN (id, native_id)) AND f.leave_out NOT IN (id, native_id))
$$;

-- Row security keeps Postgres from using GIN, and costs a check for each row. So the functions below run with their
-- owner's rights, and apply the scope themselves. They pack their rows for NumPy to read,
-- and keep their plans, since planning the scope's views takes as long as running them.

-- For each conversation that a search covers: its size, and the state of its vectors of `model_name`.
CREATE FUNCTION measure_search_corpus(f search_filter, model_name text) RETURNS bytea
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_nestloop = off AS $$
BEGIN
    RETURN (
        SELECT coalesce(string_agg(
                   textsend(c.id) || int4send(c.passage_count) || int8send(c.term_count)
                   || int4send(coalesce(v.vector_count, 0))
                   || int8send(CASE WHEN v.vector_count > 0 THEN v.revision ELSE 0 END)
                   || boolsend(c.is_embedded AND v.model IS NOT NULL), ''), '')
        FROM filter_conversations(f) c
        LEFT JOIN conversation_vectors v ON v.conversation_id = c.id AND v.model = model_name);
END $$;

-- Passages that contain one of `primary_terms`, one of `secondary_terms` and every phrase, each with a byte for each
-- of `counted_terms`. `conversation_count` and `passage_count` are the size of what `f` covers, and select the plan.
CREATE FUNCTION find_keyword_candidates(
    f search_filter, conversation_count integer, passage_count bigint, primary_terms integer[],
    secondary_terms integer[], phrases text[], counted_terms integer[], max_count integer, all_kinds text[],
    excluded_ids text[], OUT headers bytea, OUT counts bytea
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    scope_ids text[];
    -- A passage's terms are in order, so `width_bucket` finds one by bisection: ten times as quick as sending them all.
    count_expressions text := (
        SELECT string_agg(format(
            $count$ || CASE WHEN terms[width_bucket(%1$s, terms)] = %1$s
                            THEN substr(frequencies, width_bucket(%1$s, terms), 1) ELSE '\x00' END $count$, term),
            '' ORDER BY index)
        FROM unnest(counted_terms) WITH ORDINALITY AS counted (term, index));
BEGIN
    -- A small scope narrows the scan through the primary key, so that other projects' passages are not read. A large
    -- one is quicker as a filter. With many terms, the planner would compare them with every passage in scope.
    IF coalesce(cardinality(primary_terms), 0) <= 100 AND (conversation_count <= 100
        OR passage_count < (SELECT reltuples / 8 FROM pg_class WHERE oid = 'passages'::regclass))
    THEN
        scope_ids := ARRAY(SELECT id FROM filter_conversations(f));
    END IF;
    EXECUTE format($query$
        SELECT coalesce(string_agg(
                   textsend(conversation_id) || int4send(position) || int4send(piece) || timestamptz_send(at)
                   || int4send(array_position($7, kind)) || int4send(term_count), ''), ''),
               coalesce(string_agg(''::bytea %s, ''), '')
        FROM (
            SELECT * FROM passages p
            WHERE ($2 IS NULL OR p.terms && $2) AND ($3 IS NULL OR p.terms && $3)
              AND CASE WHEN $5 IS NULL THEN p.conversation_id IN (SELECT id FROM filter_conversations($1)) ELSE true END
              AND ($5 IS NULL OR p.conversation_id = ANY ($5)) AND ($8 IS NULL OR p.conversation_id <> ALL ($8))
              AND (($1).kinds IS NULL OR p.kind = ANY (($1).kinds))
              AND (($1).since IS NULL OR p.at >= ($1).since) AND (($1).until IS NULL OR p.at < ($1).until)
              AND ($4 IS NULL OR (
                  SELECT m.text ~* ALL ($4) FROM messages m
                  WHERE (m.conversation_id, m.position) = (p.conversation_id, p.position)))
            LIMIT $6
        ) found $query$, count_expressions)
    INTO headers, counts
    USING f, primary_terms, secondary_terms, phrases, scope_ids, max_count, all_kinds, excluded_ids;
END $$;

-- The passages of each conversation in `ids` whose vectors have `dimension_count` components, in message order.
CREATE FUNCTION read_passage_vectors(ids text[], dimension_count integer, all_kinds text[])
RETURNS TABLE (id public_id, headers bytea, vectors bytea) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT c.id, p.headers, p.vectors
    FROM (SELECT v.id FROM visible_conversations v WHERE v.id = ANY (ids) OFFSET 0) c, LATERAL (
        SELECT string_agg(textsend(conversation_id) || int4send(position) || int4send(piece) || timestamptz_send(at)
                          || int4send(array_position(all_kinds, kind)), '') AS headers,
               string_agg(halfvec_send(vector), '') AS vectors
        FROM (SELECT * FROM passage_vectors WHERE conversation_id = c.id AND vector_dims(vector) = dimension_count
              ORDER BY position, piece) ordered) p
    WHERE p.headers IS NOT NULL;
END $$;

-- Work history ---------------------------------------------------------------------------------------

-- Whether a message may create a commit, a branch or a pull request. history/shipped.py parses those that may.
CREATE FUNCTION is_git_call(kind text, action text, tool_name text, arguments text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN kind <> 'tool_call' THEN false
                WHEN action = 'run' OR tool_name = 'exec' THEN arguments ~
                    '(git (-\S+ (\S+ )?)*(commit|revert|cherry-pick|merge|checkout|switch|worktree)|[pm]r (create|merge))\M'
                ELSE coalesce(tool_name LIKE '%create_pull_request', false) END;
CREATE INDEX git_calls ON messages (conversation_id, position) WHERE is_git_call(kind, action, tool_name, text);

-- The latest messages in scope whose passages hold at least `needed` of the `wanted` terms, fullest first.
-- Row security keeps Postgres from using GIN, so this runs with its owner's rights and applies the scope itself.
CREATE FUNCTION find_messages_with_terms(wanted integer[], needed integer, kinds text[], most integer)
RETURNS TABLE (conversation_id public_id, "position" integer) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan SET enable_seqscan = off AS $$
DECLARE
    -- A passage that lacks all of these cannot reach the number needed.
    rarest integer[] := ARRAY(
        SELECT term FROM unnest(wanted) AS term LEFT JOIN common_terms USING (term)
        ORDER BY coalesce(share, 0) LIMIT cardinality(wanted) - needed + 1);
BEGIN
    RETURN QUERY
    WITH holders AS MATERIALIZED (
        SELECT p.conversation_id, p.position, p.at, CASE WHEN needed = cardinality(wanted) THEN needed
                   ELSE (SELECT count(*) FROM unnest(wanted) AS term WHERE term = ANY (p.terms)) END AS held
        FROM passages p
        WHERE CASE WHEN needed = cardinality(wanted) THEN p.terms @> wanted ELSE p.terms && rarest END
          AND p.kind = ANY (kinds))
    SELECT h.conversation_id, h.position FROM holders h
    WHERE h.held >= needed AND h.conversation_id IN (SELECT id FROM visible_conversations)
    GROUP BY 1, 2 ORDER BY max(h.held) DESC, max(h.at) DESC, 1, 2 DESC LIMIT most;
END $$;


-- The audit: written by triggers, so that raw SQL leaves a trace too -----------------------------------

-- It holds ids, vocabulary values, numbers and times, and never free text, so that forgetting stays possible.
CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor      text NOT NULL,
    action     text NOT NULL CHECK (action IN ('insert', 'update', 'delete')),
    entity     text NOT NULL,
    entity_id  text COLLATE "C" NOT NULL,
    owner_id   text COLLATE "C" NOT NULL DEFAULT current_owner(),
    project_id public_id,
    -- It concerns what only its owner may see.
    private    boolean NOT NULL DEFAULT false,
    changes    jsonb NOT NULL
);
CREATE INDEX audit_by_entity ON audit (entity_id);

CREATE FUNCTION current_actor() RETURNS text LANGUAGE sql STABLE
    RETURN coalesce(nullif(current_setting('throughline.actor', true), ''), 'sql:' || session_user);

-- Arguments: the entity's name; the fields whose values are recorded; the fields recorded by name alone.
CREATE FUNCTION write_audit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    was jsonb := jsonb_strip_nulls(to_jsonb(OLD));
    becomes jsonb := jsonb_strip_nulls(to_jsonb(NEW));
    latest jsonb := coalesce(becomes, was);
    changes jsonb;
    subject jsonb := latest;
BEGIN
    SELECT jsonb_object_agg(field, CASE WHEN field = ANY (TG_ARGV[1]::text[])
               THEN jsonb_build_object('from', was -> field, 'to', becomes -> field) ELSE '"changed"' END)
    INTO changes
    FROM unnest(TG_ARGV[1]::text[] || TG_ARGV[2]::text[]) AS field
    WHERE was -> field IS DISTINCT FROM becomes -> field;
    IF changes IS NOT NULL THEN
        -- A conflict or a verdict is as private as its memories.
        IF latest ? 'later_id' THEN
            subject := coalesce((SELECT jsonb_build_object('owner_id', owner_id, 'personal', personal)
                                 FROM memory_chunks WHERE id = latest ->> 'later_id'), '{"personal": true}');
        END IF;
        INSERT INTO audit (actor, action, entity, entity_id, owner_id, project_id, private, changes)
        VALUES (current_actor(), lower(TG_OP), TG_ARGV[0], latest ->> 'id',
                coalesce(subject ->> 'owner_id', current_owner()), latest ->> 'project_id',
                TG_TABLE_NAME = 'conversations' OR subject @> '{"personal": true}'
                    OR subject ? 'personal' AND NOT latest ? 'project_id', changes);
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION reject_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is refused: %', TG_OP, TG_ARGV[0] USING ERRCODE = 'insufficient_privilege';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
    FOR EACH STATEMENT EXECUTE FUNCTION reject_change('the audit is append-only');
ALTER TABLE audit ENABLE ALWAYS TRIGGER append_only;

CREATE TRIGGER audited AFTER UPDATE OF project_id ON conversations
    FOR EACH ROW WHEN (OLD.project_id IS DISTINCT FROM NEW.project_id)
    EXECUTE FUNCTION write_audit('conversation', '{project_id}', '{}');
CREATE TRIGGER audited_deletion AFTER DELETE ON conversations
    FOR EACH ROW EXECUTE FUNCTION write_audit('conversation', '{project_id,message_count}', '{}');
CREATE TRIGGER audited AFTER UPDATE OR DELETE ON projects
    FOR EACH ROW EXECUTE FUNCTION write_audit('project', '{excluded,merged_into,renamed}', '{name}');

ALTER TABLE audit ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON audit USING (
    NOT (SELECT caller_is_agent()) AND (NOT private OR owner_id = (SELECT current_owner()))
    AND (project_id IN (SELECT id FROM visible_projects)
         OR (SELECT requested_projects() IS NULL) AND (
             (SELECT granted_projects() IS NULL) OR project_id IS NULL AND owner_id = (SELECT current_owner()))));
GRANT SELECT ON audit TO throughline_scoped;

-- Memories --------------------------------------------------------------------------------------------

-- One row for each time that something was said. `proposed` and a direct retraction are set by hand;
-- the other statuses are worked out by replaying judgements and verdicts in the order things were said.
CREATE TABLE memory_chunks (
    id                  public_id PRIMARY KEY,
    owner_id            text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id          public_id REFERENCES projects ON DELETE CASCADE,
    -- Seen in all of its owner's projects.
    personal            boolean NOT NULL DEFAULT false,
    -- Where it was said; NULL when it was given directly.
    conversation_id     public_id REFERENCES conversations ON DELETE CASCADE,
    message_id          public_id,
    tool                text,
    -- Memories are compared only with others in the same pool.
    pool                text COLLATE "C" GENERATED ALWAYS AS (CASE WHEN personal THEN 'personal:' || owner_id
                            ELSE coalesce(project_id, 'unassigned:' || coalesce(conversation_id, id)) END) STORED,
    category            text NOT NULL CHECK (category IN ('decision', 'rule', 'preference', 'fix', 'dead_end',
                            'pattern', 'fact', 'reference', 'moment')),
    status              text NOT NULL DEFAULT 'active' CHECK (status IN ('proposed', 'active', 'superseded',
                            'merged', 'stale', 'retracted')),
    author              text NOT NULL CHECK (author IN ('person', 'agent')),
    -- A user's approval gives an agent's words a user's weight.
    approved            boolean NOT NULL DEFAULT false,
    confidence          real NOT NULL DEFAULT 1 CHECK (confidence BETWEEN 0 AND 1),
    pinned              boolean NOT NULL DEFAULT false,
    text                prose NOT NULL CHECK (text <> '' AND text !~ '[\n\r]'),
    body                prose,
    tags                text[] NOT NULL DEFAULT '{}',
    terms               integer[] NOT NULL DEFAULT '{}',
    -- One clock: when it held.
    said_at             timestamptz NOT NULL,
    -- Its message's position, which orders what was said at one time: some tools date only the conversation.
    sequence            integer NOT NULL DEFAULT 0,
    expires_at          timestamptz,
    ended_at            timestamptz,
    -- The other: when we knew. `memory_versions` has the later changes.
    recorded_at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    superseded_by       public_id REFERENCES memory_chunks DEFERRABLE INITIALLY DEFERRED,
    merged_into         public_id REFERENCES memory_chunks DEFERRABLE INITIALLY DEFERRED,
    retracted_at        timestamptz,
    -- The retracted memory whose claim this one repeats.
    retracted_with      public_id REFERENCES memory_chunks DEFERRABLE INITIALLY DEFERRED,
    -- An agent asked to retract a user's memory.
    retraction_proposed boolean NOT NULL DEFAULT false,
    -- The vector space in which its candidates were chosen. NULL while it awaits reflection.
    reflected_in        text,
    -- 3: an agent that lacks it annoys the user or breaks something. 1: nice to know.
    importance          smallint NOT NULL DEFAULT 2 CHECK (importance BETWEEN 1 AND 3),
    -- The files or directories, and the commands, that it is limited to. Empty if it applies to the whole project.
    paths               text[] NOT NULL DEFAULT '{}',
    commands            text[] NOT NULL DEFAULT '{}',
    -- What produced it. `explicit` is "remember this" in a prompt; `manual` is a command or a tool call.
    extractor           text NOT NULL DEFAULT 'manual'
                            CHECK (extractor IN ('classifier', 'llm', 'explicit', 'fix', 'manual', 'file')),
    -- A question that it answers, written by the model that extracted it. It is indexed with the text, and not served.
    question            prose,
    CONSTRAINT superseded_names_successor CHECK ((status = 'superseded') = (superseded_by IS NOT NULL)),
    CONSTRAINT merged_names_survivor CHECK ((status = 'merged') = (merged_into IS NOT NULL)),
    CONSTRAINT retracted_with_requires_retracted CHECK (status = 'retracted' OR retracted_with IS NULL),
    CONSTRAINT active_rule_requires_user CHECK (
        author = 'person' OR approved OR category NOT IN ('rule', 'preference') AND NOT personal
        OR status IN ('proposed', 'retracted'))
);
CREATE INDEX memories_by_pool ON memory_chunks (pool, said_at);
CREATE INDEX memories_by_project ON memory_chunks (project_id);
CREATE INDEX memories_by_conversation ON memory_chunks (conversation_id);
CREATE INDEX memories_by_successor ON memory_chunks (superseded_by) WHERE superseded_by IS NOT NULL;
CREATE INDEX memories_by_survivor ON memory_chunks (merged_into) WHERE merged_into IS NOT NULL;
CREATE INDEX memories_by_retraction ON memory_chunks (retracted_with) WHERE retracted_with IS NOT NULL;

CREATE TABLE evidence (
    memory_id       public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    message_id      public_id NOT NULL,
    conversation_id public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    tool            text NOT NULL,
    at              timestamptz NOT NULL,
    quote           prose NOT NULL,
    PRIMARY KEY (memory_id, message_id)
);
CREATE INDEX evidence_by_conversation ON evidence (conversation_id);

-- What each change overwrote: earlier wordings, `recall --known-at` and `memory undo` all read it.
CREATE TABLE memory_versions (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    memory_id   public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    replaced_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    was         jsonb NOT NULL,
    undone      boolean NOT NULL DEFAULT false,
    -- The change passed a predecessor's pin to this memory, or withdrew it. `memory undo` skips it.
    is_inherited boolean NOT NULL DEFAULT false
);
CREATE INDEX versions_by_memory ON memory_versions (memory_id);

CREATE TABLE memory_vectors (
    memory_id public_id PRIMARY KEY REFERENCES memory_chunks ON DELETE CASCADE,
    model     text NOT NULL,
    embedding vector STORAGE MAIN NOT NULL
);

CREATE TABLE memory_uses (
    memory_id public_id PRIMARY KEY REFERENCES memory_chunks ON DELETE CASCADE,
    used_at   timestamptz NOT NULL
);

-- How a later memory stands to an earlier one. A pair is judged once.
CREATE TABLE judgements (
    later_id   public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    earlier_id public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    label      text NOT NULL CHECK (label IN ('conflict', 'change', 'duplicate', 'compatible')),
    confidence real NOT NULL,
    judge      text NOT NULL,
    -- NULL once the earlier is no longer among the later's nearest. Only the nearest count, which is
    -- what makes the result the same in any order of ingest.
    similarity real,
    -- False if a language model or the user is the judge. Such a label counts whatever its `similarity`.
    is_local   boolean GENERATED ALWAYS AS (judge <> 'user' AND judge NOT LIKE 'model %') STORED,
    PRIMARY KEY (later_id, earlier_id)
);
CREATE INDEX judgements_by_earlier ON judgements (earlier_id);

CREATE TABLE conflicts (
    id         public_id PRIMARY KEY,
    project_id public_id,
    kind       text NOT NULL CHECK (kind IN ('contradiction', 'supersession', 'drift')),
    state      text NOT NULL CHECK (state IN ('open', 'noted', 'resolved')),
    earlier_id public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    later_id   public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    found_at   timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT open_state_requires_contradiction
        CHECK (state = 'resolved' OR (state = 'open') = (kind = 'contradiction'))
);
CREATE INDEX conflicts_by_earlier ON conflicts (earlier_id);
CREATE INDEX conflicts_by_later ON conflicts (later_id);

-- A ruling on a pair, under the id that the pair's conflict has or would have.
CREATE TABLE verdicts (
    id         public_id PRIMARY KEY,
    project_id public_id,
    earlier_id public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    later_id   public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    -- 'undecided' records an undone supersession: the pair is an open conflict.
    keep       text NOT NULL CHECK (keep IN ('later', 'earlier', 'both', 'undecided')),
    -- An agent's, which has no effect until a user confirms it.
    proposed   boolean NOT NULL DEFAULT false,
    actor      text NOT NULL DEFAULT current_actor(),
    note       prose,
    at         timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX verdicts_by_earlier ON verdicts (earlier_id);
CREATE INDEX verdicts_by_later ON verdicts (later_id);

-- Pools whose statuses must be worked out again. It has no key, so that writers never wait for each other.
CREATE TABLE dirty_pools (pool text COLLATE "C" NOT NULL);

-- Work items that failed wait here, so that they block no others. The subject is a conversation for the jobs `extract`
-- and `titles`, and the later memory of its pairs for `judge`.
CREATE TABLE job_failures (
    job             text NOT NULL,
    subject_id      public_id NOT NULL,
    -- Set if the subject is a conversation, so that the row is deleted with it.
    conversation_id public_id REFERENCES conversations ON DELETE CASCADE,
    attempts        integer NOT NULL,
    retry_at        timestamptz NOT NULL,
    reason          prose,
    PRIMARY KEY (job, subject_id)
);
CREATE INDEX job_failures_by_conversation ON job_failures (conversation_id);

CREATE FUNCTION validate_memory_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    successor text := coalesce(NEW.superseded_by, NEW.merged_into);
    retires boolean := successor IS NOT NULL AND (TG_OP = 'INSERT' OR (NEW.status, successor)
        IS DISTINCT FROM (OLD.status, coalesce(OLD.superseded_by, OLD.merged_into)));
BEGIN
    IF TG_OP = 'UPDATE' AND OLD.status <> 'active' AND (
        retires OR NEW.status NOT IN (OLD.status, 'active', 'retracted')
                   AND (OLD.status, NEW.status) <> ('retracted', 'proposed')
    ) THEN
        RAISE EXCEPTION 'a % memory cannot become %: only an active one can', OLD.status, NEW.status
            USING ERRCODE = 'check_violation';
    END IF;
    IF retires THEN
        -- Without the lock, two transactions could each close half of a cycle.
        PERFORM pg_advisory_xact_lock(hashtextextended('memory statuses', 0));
        IF EXISTS (
            WITH RECURSIVE chain (id) AS (
                SELECT successor COLLATE "C"
                UNION SELECT coalesce(m.superseded_by, m.merged_into)::text FROM memory_chunks m JOIN chain USING (id))
            SELECT FROM chain WHERE id = NEW.id
        ) THEN
            RAISE EXCEPTION 'memory % would replace itself', NEW.id USING ERRCODE = 'check_violation';
        END IF;
    END IF;
    IF NEW.status <> 'retracted' THEN
        NEW.retracted_at := NULL;
    ELSIF NEW.retracted_with IS NULL THEN
        NEW.retracted_at := coalesce(NEW.retracted_at, clock_timestamp());
    END IF;
    IF TG_OP = 'UPDATE' AND (
        (NEW.text, NEW.project_id, NEW.personal) IS DISTINCT FROM (OLD.text, OLD.project_id, OLD.personal)
        OR (NEW.status = 'proposed') <> (OLD.status = 'proposed')
    ) THEN
        NEW.reflected_in := NULL;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER guarded BEFORE INSERT OR UPDATE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION validate_memory_change();

CREATE FUNCTION record_memory_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    was jsonb;
BEGIN
    SELECT jsonb_object_agg(key, value) INTO was FROM jsonb_each(to_jsonb(OLD))
    WHERE key NOT IN ('pool', 'reflected_in', 'project_id', 'conversation_id') AND value <> to_jsonb(NEW) -> key;
    IF was IS NOT NULL THEN
        INSERT INTO memory_versions (memory_id, was) VALUES (OLD.id, was);
    END IF;
    IF NEW.pool <> OLD.pool OR NEW.status = 'proposed' AND OLD.status <> 'proposed' THEN
        UPDATE memory_chunks SET reflected_in = NULL
        WHERE reflected_in IS NOT NULL AND id IN (SELECT later_id FROM judgements WHERE earlier_id = OLD.id);
    END IF;
    IF NEW.text <> OLD.text THEN
        DELETE FROM memory_vectors WHERE memory_id = OLD.id;
        DELETE FROM judgements WHERE later_id = OLD.id OR earlier_id = OLD.id;
    END IF;
    IF NEW.pool <> OLD.pool OR was ?| '{text,category,approved,pinned,expires_at,retracted_at,said_at}'
        OR (NEW.status = 'proposed') <> (OLD.status = 'proposed') THEN
        INSERT INTO dirty_pools VALUES (OLD.pool), (NEW.pool);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER followed AFTER UPDATE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION record_memory_change();

CREATE FUNCTION release_dependent_memories() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM deleted) THEN
        UPDATE memory_chunks
        SET status = 'active', superseded_by = NULL, merged_into = NULL, ended_at = NULL
        WHERE superseded_by IN (SELECT id FROM deleted) OR merged_into IN (SELECT id FROM deleted);
        -- Forgetting a retracted memory must not bring its claim back.
        UPDATE memory_chunks m SET retracted_with = NULL, retracted_at = d.retracted_at
        FROM deleted d WHERE m.retracted_with = d.id;
        INSERT INTO dirty_pools SELECT DISTINCT pool FROM deleted;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER release_dependent_memories AFTER DELETE ON memory_chunks
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION release_dependent_memories();

-- A memory that loses one of its nearest has room for another.
CREATE FUNCTION reset_reflection() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE memory_chunks SET reflected_in = NULL
    WHERE reflected_in IS NOT NULL AND id IN (SELECT later_id FROM deleted WHERE similarity IS NOT NULL);
    RETURN NULL;
END $$;
CREATE TRIGGER reset_reflection AFTER DELETE ON judgements
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION reset_reflection();

CREATE FUNCTION mark_verdict_pool_dirty() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO dirty_pools SELECT pool FROM memory_chunks WHERE id = coalesce(NEW.later_id, OLD.later_id);
    RETURN NULL;
END $$;
CREATE TRIGGER mark_pool_dirty AFTER INSERT OR UPDATE OR DELETE ON verdicts
    FOR EACH ROW EXECUTE FUNCTION mark_verdict_pool_dirty();

-- Messages written after a `cd` to another project's directory. Their memories belong to that project.
CREATE TABLE message_projects (
    conversation_id public_id NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message_id      public_id NOT NULL,
    project_id      public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (conversation_id, message_id)
);

CREATE FUNCTION move_conversations_memories() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE memory_chunks m SET project_id = NEW.project_id
    WHERE conversation_id = NEW.id AND project_id IS DISTINCT FROM NEW.project_id
      AND NOT EXISTS (SELECT FROM message_projects p WHERE (p.conversation_id, p.message_id) = (NEW.id, m.message_id));
    RETURN NULL;
END $$;
CREATE TRIGGER memories_follow AFTER UPDATE OF project_id ON conversations
    FOR EACH ROW WHEN (OLD.project_id IS DISTINCT FROM NEW.project_id) EXECUTE FUNCTION move_conversations_memories();

-- Its argument is a table whose `project_id` follows a merge.
CREATE FUNCTION follow_project_merge() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE %I SET project_id = $1 WHERE project_id = $2', TG_ARGV[0]) USING NEW.merged_into, NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER memories_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('memory_chunks');
CREATE TRIGGER message_projects_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('message_projects');

-- A copy is never extra evidence: what was drawn from it goes to the conversation that keeps the message.
CREATE FUNCTION move_duplicate_evidence() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE evidence e SET conversation_id = c.canonical_conversation_id FROM added c
    WHERE (e.conversation_id, e.message_id) = (c.conversation_id, c.message_id);
    UPDATE memory_chunks m SET conversation_id = keeper.id, project_id = keeper.project_id
    FROM added c JOIN conversations keeper ON keeper.id = c.canonical_conversation_id
    WHERE (m.conversation_id, m.message_id) = (c.conversation_id, c.message_id);
    RETURN NULL;
END $$;
CREATE TRIGGER evidence_follows AFTER INSERT ON copies
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION move_duplicate_evidence();

CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION write_audit(
    'memory',
    '{owner_id,project_id,personal,conversation_id,message_id,category,status,author,approved,confidence,pinned,said_at,
      expires_at,ended_at,superseded_by,merged_into,retracted_at,retracted_with,retraction_proposed}',
    '{text,body,tags,tool,importance,paths,commands,extractor}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON conflicts
    FOR EACH ROW EXECUTE FUNCTION write_audit('conflict', '{kind,state,earlier_id,later_id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON verdicts
    FOR EACH ROW EXECUTE FUNCTION write_audit('verdict', '{keep,proposed,earlier_id,later_id}', '{note}');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON memory_chunks EXECUTE FUNCTION reject_change('it would leave no audit');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON conflicts EXECUTE FUNCTION reject_change('it would leave no audit');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON verdicts EXECUTE FUNCTION reject_change('it would leave no audit');

-- The memories as they were recorded at a time, or as they are if it is NULL.
CREATE FUNCTION memories_known_at(moment timestamptz) RETURNS SETOF memory_chunks LANGUAGE sql STABLE AS $$
    SELECT * FROM memory_chunks WHERE moment IS NULL
    UNION ALL
    SELECT earlier.* FROM memory_chunks m, jsonb_populate_record(m, coalesce((
        SELECT jsonb_object_agg(key, value ORDER BY v.id DESC) FROM memory_versions v, jsonb_each(v.was)
        WHERE v.memory_id = m.id AND v.replaced_at > moment), '{}')) AS earlier
    WHERE moment IS NOT NULL AND m.recorded_at <= moment
$$;

CREATE VIEW excluded_projects AS SELECT id FROM projects WHERE excluded AND current_owner() IS NOT NULL;

-- Pairs for a language model to review: the local classifier found a contradiction, or could not rule one out.
CREATE VIEW doubtful_pairs AS
SELECT j.earlier_id, j.later_id, e.text AS earlier_text, l.text AS later_text, l.pool, l.said_at, j.label, j.confidence
FROM judgements j JOIN memory_chunks e ON e.id = j.earlier_id JOIN memory_chunks l ON l.id = j.later_id
WHERE j.is_local AND j.similarity IS NOT NULL AND (j.confidence < 0.85 OR j.label IN ('conflict', 'change')
    -- The classifier misses reversals with confidence. A model's memory was already compared with its closest ones.
    OR j.label = 'compatible' AND j.confidence < 1 AND j.similarity >= 0.35 AND l.extractor <> 'llm')
  AND e.pool = l.pool AND e.status NOT IN ('proposed', 'retracted') AND l.status NOT IN ('proposed', 'retracted')
  AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = e.project_id OR id = l.project_id)
  AND NOT EXISTS (SELECT FROM verdicts v WHERE (v.earlier_id, v.later_id) = (e.id, l.id) AND NOT v.proposed);

ALTER TABLE memory_chunks ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON memory_chunks USING (
    (status NOT IN ('proposed', 'retracted') OR NOT (SELECT caller_is_agent())) AND CASE
        WHEN personal THEN owner_id = (SELECT current_owner())
            AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM excluded_projects))
        WHEN project_id IS NULL THEN owner_id = (SELECT current_owner())
            AND (SELECT requested_projects() IS NULL AND NOT caller_is_agent())
        ELSE project_id IN (SELECT id FROM visible_projects)
    END);

ALTER TABLE evidence ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON evidence USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = memory_id));
ALTER TABLE memory_versions ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON memory_versions USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = memory_id));
ALTER TABLE memory_vectors ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON memory_vectors USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = memory_id));
ALTER TABLE memory_uses ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON memory_uses USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = memory_id));
ALTER TABLE conflicts ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON conflicts USING (
    EXISTS (SELECT FROM memory_chunks m WHERE m.id = earlier_id)
    AND EXISTS (SELECT FROM memory_chunks m WHERE m.id = later_id));
ALTER TABLE verdicts ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON verdicts USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = earlier_id));

GRANT SELECT ON excluded_projects, memory_chunks, evidence, memory_versions, memory_vectors, memory_uses, conflicts,
    verdicts TO throughline_scoped;

-- Memory files: the clients' own memory and projects' instruction files ---------------------------------

-- A directory of such files. `stamp` is a digest of their sizes and times at the last read.
CREATE TABLE memory_stores (
    id    public_id PRIMARY KEY,
    stamp text NOT NULL
);

-- Where a file states a memory. `quote` is a substring of `line_text`, the whole lines that start at `line`.
CREATE TABLE file_evidence (
    memory_id              public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    path                   text NOT NULL,
    line                   integer NOT NULL,
    store_id               public_id NOT NULL,
    kind                   text NOT NULL CHECK (kind IN ('memory', 'instructions')),
    -- The client that owns the file; NULL for a file in a repository.
    tool                   text,
    loaded_by              text[] NOT NULL,
    line_text              prose NOT NULL,
    quote                  prose NOT NULL,
    -- A description or an index line that repeats the memory.
    is_summary             boolean NOT NULL,
    -- The conversation that the client learned it in, which may not be ingested.
    origin_conversation_id public_id,
    -- When the line was found to be rewritten or deleted.
    removed_at             timestamptz,
    PRIMARY KEY (memory_id, store_id, path, line)
);
CREATE INDEX file_evidence_by_store ON file_evidence (store_id);

-- The commit against which a memory's text was last checked.
CREATE TABLE repository_checks (
    memory_id public_id PRIMARY KEY REFERENCES memory_chunks ON DELETE CASCADE,
    head      text NOT NULL
);

-- What a memory names that existed when it was stated, and that the commit `removed_in` removed.
CREATE TABLE missing_references (
    memory_id  public_id NOT NULL REFERENCES memory_chunks ON DELETE CASCADE,
    -- A hash of `kind` and `name`.
    id         public_id NOT NULL,
    kind       text NOT NULL CHECK (kind IN ('path', 'symbol', 'script', 'dependency')),
    name       prose NOT NULL,
    removed_in text NOT NULL,
    removed_at timestamptz NOT NULL,
    -- The user confirmed that the memory still holds.
    reviewed   boolean NOT NULL DEFAULT false,
    PRIMARY KEY (memory_id, id)
);

CREATE FUNCTION reset_repository_check() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM repository_checks WHERE memory_id = NEW.id;
    DELETE FROM missing_references WHERE memory_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER repository_check_is_reset AFTER UPDATE OF text, project_id, personal ON memory_chunks
    FOR EACH ROW WHEN ((OLD.text, OLD.project_id, OLD.personal) IS DISTINCT FROM (NEW.text, NEW.project_id, NEW.personal))
    EXECUTE FUNCTION reset_repository_check();

-- Memories that were read from files, that no file states any longer, and that the user has not adopted.
CREATE VIEW removed_file_memories WITH (security_invoker) AS
    SELECT e.memory_id FROM file_evidence e JOIN memory_chunks m ON m.id = e.memory_id
    WHERE NOT m.approved AND NOT m.pinned GROUP BY e.memory_id HAVING every(e.removed_at IS NOT NULL);

-- Whether a memory may be injected into a tool unrequested: it is not flagged, its line was not deleted, and the tool
-- does not load it, or a duplicate of it, from a file. In PL/pgSQL, so that each query need not plan its policies.
CREATE FUNCTION can_inject(candidate_id text, target_tool text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM missing_references WHERE memory_id = candidate_id COLLATE "C" AND NOT reviewed)
       AND NOT EXISTS (SELECT FROM removed_file_memories WHERE memory_id = candidate_id COLLATE "C")
       AND NOT EXISTS (
           SELECT FROM memory_chunks m JOIN file_evidence e ON e.memory_id = m.id
           WHERE (m.id = candidate_id COLLATE "C" OR m.merged_into = candidate_id COLLATE "C")
             AND e.removed_at IS NULL AND target_tool = ANY (e.loaded_by));
END $$;

ALTER TABLE memory_stores ENABLE ROW LEVEL SECURITY;
ALTER TABLE repository_checks ENABLE ROW LEVEL SECURITY;
-- The files are on the memory owner's machine, so other members see neither their paths nor their other text.
ALTER TABLE file_evidence ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON file_evidence
    USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = memory_id AND m.owner_id = (SELECT current_owner())));
ALTER TABLE missing_references ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON missing_references USING (EXISTS (SELECT FROM memory_chunks m WHERE m.id = memory_id));
GRANT SELECT ON file_evidence, missing_references, removed_file_memories TO throughline_scoped;

-- Language models: cost, health and user consent ---------------------

CREATE TABLE model_spending (
    day             date NOT NULL,
    purpose         text NOT NULL CHECK (purpose IN ('extract', 'judge', 'ask', 'titles')),
    model           text NOT NULL,
    calls           integer NOT NULL,
    tokens          bigint NOT NULL,
    dollars         numeric(18, 8) NOT NULL,
    unpriced_tokens bigint NOT NULL,
    PRIMARY KEY (day, purpose, model)
);

CREATE TABLE model_health (
    purpose         text PRIMARY KEY,
    -- A digest of the settings under which the failures happened.
    settings        text NOT NULL,
    last_success_at timestamptz,
    -- Calls in a row that failed, and why the last one did.
    failures        integer NOT NULL DEFAULT 0,
    reason          prose,
    paused_until    timestamptz
);

-- No background work is sent to a model that has no row here.
CREATE TABLE model_consents (
    purpose       text PRIMARY KEY,
    -- A digest of the provider, the model and the server.
    recipient     text NOT NULL,
    -- What is left of the backlog that was agreed to.
    backlog_bytes bigint NOT NULL
);

-- A model's title may put forgotten words another way, so it is written again from what is left.
CREATE FUNCTION clear_model_title() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE conversations SET model_title = NULL, tone = NULL, titled_position = 0
    WHERE titled_position > 0 AND id IN (SELECT conversation_id FROM messages WHERE id = NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER clear_model_title AFTER INSERT ON tombstones
    FOR EACH ROW WHEN (NEW.kind = 'span') EXECUTE FUNCTION clear_model_title();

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

-- What agents were told. It is all ids and numbers, so forgetting never has to search it for text -----

-- A conversation's present context, as its hooks report it. The conversation may not be ingested yet.
CREATE TABLE contexts (
    conversation_id public_id NOT NULL,
    owner_id        text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id      public_id REFERENCES projects ON DELETE CASCADE,
    tool            text NOT NULL,
    cause           text NOT NULL CHECK (cause IN ('startup', 'clear', 'compact')),
    -- Only what was injected since then is still before the model.
    begun_at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    seen_at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    briefed         boolean NOT NULL DEFAULT false,
    PRIMARY KEY (conversation_id, owner_id)
);

-- The project that jobs work on first: where the user last ran `up` or `process`, or an agent last called a hook.
CREATE FUNCTION get_current_project() RETURNS text LANGUAGE sql STABLE RETURN (
    SELECT project_id FROM (
        SELECT value->>'id' AS project_id, (value->>'at')::timestamptz AS seen_at
        FROM workspace_state WHERE name = 'current project'
        UNION ALL SELECT project_id, seen_at FROM contexts WHERE project_id IS NOT NULL
    ) AS visits ORDER BY seen_at DESC LIMIT 1);

CREATE TABLE injections (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner_id        text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id      public_id REFERENCES projects ON DELETE CASCADE,
    conversation_id public_id,
    tool            text NOT NULL,
    -- A hook's event, or "mcp:" and the name of a tool.
    event           text NOT NULL,
    at              timestamptz NOT NULL DEFAULT clock_timestamp(),
    tokens          integer NOT NULL
);
CREATE INDEX injections_by_conversation ON injections (conversation_id, at);
CREATE INDEX injections_by_time ON injections (at);

CREATE TABLE injected (
    injection_id bigint NOT NULL REFERENCES injections ON DELETE CASCADE,
    place        integer NOT NULL,
    part         text NOT NULL,
    entity       text NOT NULL,
    entity_id    public_id NOT NULL,
    PRIMARY KEY (injection_id, place)
);

-- What lets `doctor` tell a hook that is configured from one that runs.
CREATE TABLE hook_invocations (
    owner_id text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    tool     text NOT NULL,
    event    text NOT NULL,
    count    bigint NOT NULL DEFAULT 1,
    last_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (owner_id, tool, event)
);

CREATE FUNCTION delete_conversations_injections() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM injections WHERE (conversation_id, owner_id) IN (SELECT id, owner_id FROM deleted);
    DELETE FROM contexts WHERE (conversation_id, owner_id) IN (SELECT id, owner_id FROM deleted);
    RETURN NULL;
END $$;
CREATE TRIGGER cascade_delete_injections AFTER DELETE ON conversations
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversations_injections();
CREATE TRIGGER injections_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('injections');
CREATE TRIGGER contexts_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('contexts');

ALTER TABLE injections ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON injections USING (owner_id = (SELECT current_owner()) AND (
    project_id IN (SELECT id FROM visible_projects) OR project_id IS NULL AND (SELECT requested_projects() IS NULL)));
ALTER TABLE injected ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON injected USING (EXISTS (SELECT FROM injections i WHERE i.id = injection_id));
ALTER TABLE hook_invocations ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON hook_invocations USING (owner_id = (SELECT current_owner()));
GRANT SELECT ON injections, injected, hook_invocations TO throughline_scoped;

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
    saved_at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    branch          prose,
    commits         prose NOT NULL DEFAULT '',
    pull_requests   prose NOT NULL DEFAULT '',
    last_test       prose,
    in_progress     prose NOT NULL DEFAULT ''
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
    CONSTRAINT claim_requires_lease CHECK ((status = 'claimed') = (lease_until IS NOT NULL AND claimed_by IS NOT NULL)),
    CONSTRAINT finished_requires_timestamp CHECK ((status IN ('waiting', 'claimed')) = (finished_at IS NULL))
);
CREATE INDEX tasks_by_project ON tasks (project_id, sent_at);
CREATE INDEX tasks_by_handoff ON tasks (handoff_id) WHERE handoff_id IS NOT NULL;
CREATE TRIGGER reject_finished_update BEFORE UPDATE OF status ON tasks
    FOR EACH ROW WHEN (OLD.finished_at IS NOT NULL) EXECUTE FUNCTION reject_change('the task is finished');

-- The read cache: what each reader last received of a file. Each read drops the rows over a day old.
CREATE TABLE file_reads (
    owner_id   text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    project_id public_id NOT NULL REFERENCES projects ON DELETE CASCADE,
    -- A hash of the tool call, conversation or connection that asked.
    reader_key public_id NOT NULL,
    -- A hash of the file's absolute path.
    file_id    public_id NOT NULL,
    hash       text NOT NULL,
    answer     text NOT NULL CHECK (answer IN ('whole', 'outline', 'fragments', 'lines', 'unchanged', 'diff')),
    -- The last text that the reader had in full, from which a diff starts.
    known_text prose COMPRESSION lz4,
    -- Whether `file_savings` has counted a saving on this text.
    credited   boolean NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (file_id, reader_key)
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
    -- A hash of the checkout's directory, since worktrees differ.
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

-- A handoff summarises its conversation, and one rebuilt from a fork also holds the words of the fork's ancestors.
CREATE FUNCTION delete_conversations_handoffs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH RECURSIVE line AS (
        SELECT id, owner_id, true AS is_deleted FROM deleted
        UNION SELECT c.id, c.owner_id, false FROM conversations c JOIN line ON c.parent_id = line.id)
    DELETE FROM handoffs h USING line
    WHERE h.conversation_id = line.id AND (h.reconstructed OR is_deleted AND h.owner_id = line.owner_id);
    RETURN NULL;
END $$;
CREATE TRIGGER cascade_delete_handoffs AFTER DELETE ON conversations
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

-- Teams: tokens, and who may write what. Accounts and grants are beside the scope that they decide -----

CREATE TABLE tokens (
    id           public_id PRIMARY KEY,
    owner_id     text COLLATE "C" NOT NULL REFERENCES accounts ON DELETE CASCADE,
    -- An agent's acts as an agent. A browser's is its cookie.
    kind         text NOT NULL CHECK (kind IN ('machine', 'agent', 'browser')),
    name         prose NOT NULL,
    -- SHA-256. The token is random and long, so it needs no slow hash.
    digest       bytea NOT NULL UNIQUE,
    created_at   timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz,
    expires_at   timestamptz
);

-- Attempts that have not succeeded. Both are hashes, since people type passwords into the name's field.
CREATE TABLE sign_in_attempts (
    name    public_id NOT NULL,
    address public_id NOT NULL,
    at      timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION require_remaining_admin() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Without the lock, two admins could each remove the other.
    PERFORM pg_advisory_xact_lock(hashtextextended('accounts', 0));
    IF NOT EXISTS (SELECT FROM accounts WHERE level = 'admin') THEN
        RAISE 'That would leave no admin. Make an account an admin first.' USING ERRCODE = 'TL409';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER require_remaining_admin AFTER INSERT OR UPDATE OF level OR DELETE ON accounts
    FOR EACH ROW EXECUTE FUNCTION require_remaining_admin();

-- Moving the grants would open the other project to this one's teams.
CREATE FUNCTION delete_merged_grants() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM grants WHERE project_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER delete_merged_grants AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION delete_merged_grants();

CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON accounts
    FOR EACH ROW EXECUTE FUNCTION write_audit('account', '{level}', '{password_hash}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON teams
    FOR EACH ROW EXECUTE FUNCTION write_audit('team', '{id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON memberships
    FOR EACH ROW EXECUTE FUNCTION write_audit('membership', '{team_id,member_id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON grants
    FOR EACH ROW EXECUTE FUNCTION write_audit('grant', '{team_id,project_id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON tokens
    FOR EACH ROW EXECUTE FUNCTION write_audit('token', '{owner_id,kind,expires_at}', '{name,digest}');
CREATE TRIGGER audited_sharing AFTER UPDATE OF team_may_read ON conversations
    FOR EACH ROW EXECUTE FUNCTION write_audit('conversation', '{team_may_read}', '{}');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON accounts EXECUTE FUNCTION reject_change('it would leave no audit');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON memberships EXECUTE FUNCTION reject_change('it would leave no audit');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON grants EXECUTE FUNCTION reject_change('it would leave no audit');
CREATE TRIGGER reject_truncate BEFORE TRUNCATE ON tokens EXECUTE FUNCTION reject_change('it would leave no audit');

-- The one place that decides who may write. `whose` is the owner of what is changed, or NULL for the workspace's.
CREATE FUNCTION check_write(whose text, project text) RETURNS void LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT AS $$
DECLARE
    refusal text := CASE
        WHEN granted_projects() IS NULL AND NOT caller_is_agent() THEN NULL
        WHEN whose IS NULL THEN 'This concerns the whole workspace, so it needs an admin.'
        WHEN current_owner() <> 'local'
            AND NOT EXISTS (SELECT FROM accounts WHERE id = current_owner() AND level <> 'viewer')
            THEN 'A viewer can only read. Ask an admin to make you an editor.'
        WHEN whose <> current_owner()
            THEN 'That is another member''s, so only they or an admin can change it.'
                 ' To dispute a memory, remember your own claim, which opens a conflict.'
        WHEN project IS NOT NULL AND project <> ALL (granted_projects())
            THEN 'That project is not granted to you. Ask an admin.'
    END;
BEGIN
    IF refusal IS NOT NULL THEN
        RAISE '%', refusal USING ERRCODE = 'TL403';
    END IF;
END $$;

-- What follows from a write, through a trigger or a foreign key, is not the caller's own doing.
CREATE FUNCTION is_caller_write() RETURNS boolean LANGUAGE sql STABLE
    RETURN current_setting('throughline.checked', true) = 'true' AND pg_trigger_depth() = 0;

-- Its argument says whose a row is: its `owner`'s, any editor's in its `project`, or the `workspace`'s.
CREATE FUNCTION check_row_write() RETURNS trigger LANGUAGE plpgsql AS $$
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

-- Either side of a conflict may settle it. Where there is no conflict, only a memory's owner can retire it.
CREATE FUNCTION check_verdict_write() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    verdict verdicts := coalesce(NEW, OLD);
    loser text := CASE WHEN TG_OP <> 'DELETE' AND NOT EXISTS (SELECT FROM conflicts WHERE id = verdict.id)
        THEN CASE verdict.keep WHEN 'later' THEN verdict.earlier_id WHEN 'earlier' THEN verdict.later_id END END;
BEGIN
    PERFORM check_write((
        SELECT owner_id FROM memory_chunks WHERE id IN (verdict.earlier_id, verdict.later_id) AND id = coalesce(loser, id)
        ORDER BY owner_id = current_owner() DESC LIMIT 1), NULL);
    RETURN verdict;
END $$;

-- Statuses are left out: they are derived, and anyone's change may lead to a replay of them.
CREATE TRIGGER checked BEFORE INSERT OR DELETE OR UPDATE OF owner_id, project_id, personal, category, approved, pinned,
    text, body, tags, expires_at, retracted_at, retraction_proposed ON memory_chunks
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_row_write('owner');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON verdicts
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_verdict_write();
CREATE TRIGGER checked BEFORE INSERT OR DELETE OR UPDATE OF owner_id, project_id, team_may_read ON conversations
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_row_write('owner');
CREATE TRIGGER checked BEFORE UPDATE OR DELETE ON projects
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_row_write('workspace');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON handoffs
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_row_write('project');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON tasks
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_row_write('project');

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

CREATE FUNCTION mark_messages_unpushed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pushed_conversations p SET position = least(p.position, c.first), in_flight = least(in_flight, c.first),
        revision = revision + 1, rewritten = rewritten OR TG_OP = 'UPDATE'
    FROM (SELECT conversation_id, greatest(min(position), 0) AS first FROM changed GROUP BY 1) c
    WHERE p.conversation_id = c.conversation_id;
    RETURN NULL;
END $$;
CREATE TRIGGER updates_are_pushed AFTER UPDATE ON messages
    REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION mark_messages_unpushed();
CREATE TRIGGER replacements_are_pushed AFTER DELETE ON messages
    REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION mark_messages_unpushed();

CREATE FUNCTION mark_usage_unpushed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pushed_conversations SET revision = revision + 1
    WHERE conversation_id IN (SELECT conversation_id FROM changed);
    RETURN NULL;
END $$;
CREATE TRIGGER additions_are_pushed AFTER INSERT ON usage
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION mark_usage_unpushed();
CREATE TRIGGER updates_are_pushed AFTER UPDATE ON usage
    REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION mark_usage_unpushed();

CREATE FUNCTION mark_header_unpushed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pushed_conversations SET revision = revision + 1 WHERE conversation_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER header_is_pushed AFTER UPDATE OF project_id, tool_title, branch, declared_parent_id ON conversations
    FOR EACH ROW WHEN ((OLD.project_id, OLD.tool_title, OLD.branch, OLD.declared_parent_id)
        IS DISTINCT FROM (NEW.project_id, NEW.tool_title, NEW.branch, NEW.declared_parent_id))
    EXECUTE FUNCTION mark_header_unpushed();

-- A laptop that has counted more uploads than this knows that the server has lost some, and sends everything again.
CREATE TABLE received_uploads (
    owner_id text COLLATE "C" NOT NULL DEFAULT current_owner() REFERENCES owners,
    machine  public_id NOT NULL,
    uploads  bigint NOT NULL DEFAULT 1,
    last_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (owner_id, machine)
);

CREATE TABLE received_memories (memory_id public_id PRIMARY KEY REFERENCES memory_chunks ON DELETE CASCADE);

-- The memories of one message whose quotes hold these words, or stand within them. A server's classifier may cut a
-- claim differently from a laptop's, and must not bring back under another id what was retracted or made personal.
CREATE FUNCTION find_memories_quoting(conversation text, message text, words text) RETURNS SETOF public_id
LANGUAGE sql STABLE AS $$
    SELECT m.id FROM memory_chunks m JOIN evidence e ON (e.memory_id, e.message_id) = (m.id, m.message_id)
    WHERE (m.conversation_id, m.message_id) = (conversation, message)
      AND (strpos(e.quote, words) > 0 OR strpos(words, e.quote) > 0)
$$;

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
    CONSTRAINT assignee_is_tool_or_member CHECK (num_nonnulls(tool, member_id) = 1)
);

-- Every addressee that means the caller's agent in a tool: anyone, the tool, the member, and their roles.
CREATE FUNCTION list_agent_addressees(project text, agents_tool text) RETURNS text[] LANGUAGE sql STABLE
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
    FOR EACH ROW WHEN (is_caller_write()) EXECUTE FUNCTION check_row_write('project');

-- Roles and templates belong to no project, so every member may read them.
ALTER TABLE roles ENABLE ROW LEVEL SECURITY;
CREATE POLICY readable_by_all ON roles USING ((SELECT current_owner()) IS NOT NULL);
ALTER TABLE template_roles ENABLE ROW LEVEL SECURITY;
CREATE POLICY readable_by_all ON template_roles USING ((SELECT current_owner()) IS NOT NULL);
ALTER TABLE assignments ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON assignments USING (project_id IN (SELECT id FROM visible_projects));
GRANT SELECT ON roles, template_roles, assignments TO throughline_scoped;

-- The planner's statistics keep sample values, which would outlive a forget.
DO $$
DECLARE
    target record;
BEGIN
    FOR target IN
        SELECT attrelid::regclass AS name, attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE c.relkind = 'r' AND c.relnamespace = current_schema()::regnamespace AND (atttypid = 'prose'::regtype
            OR attname IN ('text', 'title', 'derived_title', 'files', 'tags', 'was'))
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 0', target.name, target.attname);
    END LOOP;
END $$;
