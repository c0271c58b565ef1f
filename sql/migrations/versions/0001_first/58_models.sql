
-- Language models: what they cost, how they fare, and what the person has agreed to ---------------------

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

CREATE TABLE model_standings (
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
CREATE TABLE model_agreements (
    purpose       text PRIMARY KEY,
    -- A digest of the provider, the model and the server.
    recipient     text NOT NULL,
    -- What is left of the backlog that was agreed to.
    backlog_bytes bigint NOT NULL
);

-- Work on which a model failed: a conversation for `titles`, the later memory of its pairs for `judge`.
CREATE TABLE model_failures (
    purpose    text NOT NULL,
    subject_id public_id NOT NULL,
    attempts   integer NOT NULL,
    retry_at   timestamptz NOT NULL,
    PRIMARY KEY (purpose, subject_id)
);

-- A minute after the first failure, and four times as long after each further one. The sixth parks the work.
CREATE FUNCTION next_try(attempts integer) RETURNS timestamptz LANGUAGE sql STABLE
    RETURN now() + CASE WHEN attempts < 6 THEN 4 ^ (attempts - 1) * interval '1 minute' ELSE interval '100 years' END;

-- A model's title may put forgotten words another way, so it is written again from what is left.
CREATE FUNCTION drop_models_title() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE conversations SET model_title = NULL, tone = NULL, titled_position = 0
    WHERE titled_position > 0 AND id IN (SELECT conversation_id FROM messages WHERE id = NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER models_title_is_dropped AFTER INSERT ON tombstones
    FOR EACH ROW WHEN (NEW.kind = 'span') EXECUTE FUNCTION drop_models_title();
