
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
    -- A person's approval gives an agent's words a person's weight.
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
    -- An agent asked to retract a person's memory.
    retraction_proposed boolean NOT NULL DEFAULT false,
    -- The vector space in which its candidates were chosen. NULL while it awaits reflection.
    reflected_in        text,
    CONSTRAINT superseded_names_successor CHECK ((status = 'superseded') = (superseded_by IS NOT NULL)),
    CONSTRAINT merged_names_survivor CHECK ((status = 'merged') = (merged_into IS NOT NULL)),
    CONSTRAINT only_retracted_with_another CHECK (status = 'retracted' OR retracted_with IS NULL),
    CONSTRAINT only_a_person_makes_rules CHECK (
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
    undone      boolean NOT NULL DEFAULT false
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
    CONSTRAINT only_contradictions_ask_for_attention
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
    keep       text NOT NULL CHECK (keep IN ('later', 'earlier', 'both')),
    -- An agent's, which has no effect until a person confirms it.
    proposed   boolean NOT NULL DEFAULT false,
    actor      text NOT NULL DEFAULT current_actor(),
    note       prose,
    at         timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX verdicts_by_earlier ON verdicts (earlier_id);
CREATE INDEX verdicts_by_later ON verdicts (later_id);

-- Pools whose statuses must be worked out again. It has no key, so that writers never wait for each other.
CREATE TABLE unsettled_pools (pool text COLLATE "C" NOT NULL);

-- A conversation whose extraction failed waits here, so that it holds up no other.
CREATE TABLE extraction_failures (
    conversation_id public_id PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    attempts        integer NOT NULL,
    retry_at        timestamptz NOT NULL,
    reason          text NOT NULL
);

CREATE FUNCTION guard_memory() RETURNS trigger LANGUAGE plpgsql AS $$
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
CREATE TRIGGER guarded BEFORE INSERT OR UPDATE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION guard_memory();

CREATE FUNCTION follow_memory_change() RETURNS trigger LANGUAGE plpgsql AS $$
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
        INSERT INTO unsettled_pools VALUES (OLD.pool), (NEW.pool);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER followed AFTER UPDATE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION follow_memory_change();

CREATE FUNCTION release_dependants() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM deleted) THEN
        UPDATE memory_chunks
        SET status = 'active', superseded_by = NULL, merged_into = NULL, ended_at = NULL
        WHERE superseded_by IN (SELECT id FROM deleted) OR merged_into IN (SELECT id FROM deleted);
        -- Forgetting a retracted memory must not bring its claim back.
        UPDATE memory_chunks m SET retracted_with = NULL, retracted_at = d.retracted_at
        FROM deleted d WHERE m.retracted_with = d.id;
        INSERT INTO unsettled_pools SELECT DISTINCT pool FROM deleted;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER dependants_are_released AFTER DELETE ON memory_chunks
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION release_dependants();

-- A memory that loses one of its nearest has room for another.
CREATE FUNCTION reflect_again() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE memory_chunks SET reflected_in = NULL
    WHERE reflected_in IS NOT NULL AND id IN (SELECT later_id FROM deleted WHERE similarity IS NOT NULL);
    RETURN NULL;
END $$;
CREATE TRIGGER later_is_reflected_again AFTER DELETE ON judgements
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION reflect_again();

CREATE FUNCTION unsettle_verdicts_pool() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO unsettled_pools SELECT pool FROM memory_chunks WHERE id = coalesce(NEW.later_id, OLD.later_id);
    RETURN NULL;
END $$;
CREATE TRIGGER pool_is_unsettled AFTER INSERT OR UPDATE OR DELETE ON verdicts
    FOR EACH ROW EXECUTE FUNCTION unsettle_verdicts_pool();

CREATE FUNCTION move_conversations_memories() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE memory_chunks SET project_id = NEW.project_id
    WHERE conversation_id = NEW.id AND project_id IS DISTINCT FROM NEW.project_id;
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

-- A copy is never extra evidence: what was drawn from it goes to the conversation that keeps the message.
CREATE FUNCTION move_copys_evidence() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE evidence e SET conversation_id = c.kept_in FROM added c
    WHERE (e.conversation_id, e.message_id) = (c.conversation_id, c.message_id);
    UPDATE memory_chunks m SET conversation_id = keeper.id, project_id = keeper.project_id
    FROM added c JOIN conversations keeper ON keeper.id = c.kept_in
    WHERE (m.conversation_id, m.message_id) = (c.conversation_id, c.message_id);
    RETURN NULL;
END $$;
CREATE TRIGGER evidence_follows AFTER INSERT ON copies
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION move_copys_evidence();

CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON memory_chunks FOR EACH ROW EXECUTE FUNCTION write_audit(
    'memory',
    '{owner_id,project_id,personal,conversation_id,message_id,category,status,author,approved,confidence,pinned,said_at,
      expires_at,ended_at,superseded_by,merged_into,retracted_at,retracted_with,retraction_proposed}',
    '{text,body,tags,tool}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON conflicts
    FOR EACH ROW EXECUTE FUNCTION write_audit('conflict', '{kind,state,earlier_id,later_id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON verdicts
    FOR EACH ROW EXECUTE FUNCTION write_audit('verdict', '{keep,proposed,earlier_id,later_id}', '{note}');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON memory_chunks EXECUTE FUNCTION refuse('it would leave no audit');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON conflicts EXECUTE FUNCTION refuse('it would leave no audit');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON verdicts EXECUTE FUNCTION refuse('it would leave no audit');

-- The memories as they were recorded at a time, or as they are if it is NULL.
CREATE FUNCTION memories_known_at(moment timestamptz) RETURNS SETOF memory_chunks LANGUAGE sql STABLE AS $$
    SELECT * FROM memory_chunks WHERE moment IS NULL
    UNION ALL
    SELECT earlier.* FROM memory_chunks m, jsonb_populate_record(m, coalesce((
        SELECT jsonb_object_agg(key, value ORDER BY v.id DESC) FROM memory_versions v, jsonb_each(v.was)
        WHERE v.memory_id = m.id AND v.replaced_at > moment), '{}')) AS earlier
    WHERE moment IS NOT NULL AND m.recorded_at <= moment
$$;

CREATE VIEW excluded_projects AS SELECT id FROM projects WHERE excluded;

ALTER TABLE memory_chunks ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON memory_chunks USING (
    (status NOT IN ('proposed', 'retracted') OR NOT (SELECT caller_is_agent())) AND CASE
        WHEN personal THEN owner_id = (SELECT current_owner())
            AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM excluded_projects))
        WHEN project_id IS NULL THEN owner_id = (SELECT current_owner())
            AND (SELECT asked_projects() IS NULL AND NOT caller_is_agent())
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
