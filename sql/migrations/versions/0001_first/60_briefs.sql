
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
CREATE TABLE firings (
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
CREATE TRIGGER injections_follow_conversations AFTER DELETE ON conversations
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversations_injections();
CREATE TRIGGER injections_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('injections');
CREATE TRIGGER contexts_follow AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION follow_project_merge('contexts');

ALTER TABLE injections ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON injections USING (owner_id = (SELECT current_owner()) AND (
    project_id IN (SELECT id FROM visible_projects) OR project_id IS NULL AND (SELECT asked_projects() IS NULL)));
ALTER TABLE injected ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON injected USING (EXISTS (SELECT FROM injections i WHERE i.id = injection_id));
ALTER TABLE firings ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON firings USING (owner_id = (SELECT current_owner()));
GRANT SELECT ON injections, injected, firings TO throughline_scoped;
