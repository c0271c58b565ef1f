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

ALTER TABLE file_evidence ALTER line_text SET STATISTICS 0, ALTER quote SET STATISTICS 0;
ALTER TABLE missing_references ALTER name SET STATISTICS 0;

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
