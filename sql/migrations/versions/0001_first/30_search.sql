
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
    vector          halfvec STORAGE MAIN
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
CREATE TRIGGER sums_follow_vectors AFTER DELETE ON passage_vectors
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION delete_conversation_vectors();

-- NULL leaves a field out. `leave_out` is a conversation's id or native id; its sub-agents go with it.
CREATE TYPE search_filter AS (tools text[], kinds text[], since timestamptz, until timestamptz, leave_out text);

CREATE FUNCTION searched_conversations(f search_filter) RETURNS TABLE (
    id public_id, passage_count integer, term_count bigint, is_embedded boolean
) LANGUAGE sql STABLE AS $$
    SELECT id, passage_count, term_count, embedded_position >= next_position FROM visible_conversations
    WHERE (f.tools IS NULL OR tool = ANY (f.tools))
      AND (f.since IS NULL OR ended_at >= f.since) AND (f.until IS NULL OR started_at < f.until)
      AND (f.leave_out IS NULL OR CASE relation WHEN 'subagent' THEN parent_id ELSE id END NOT IN (
          SELECT id FROM visible_conversations WHERE f.leave_out IN (id, native_id)) AND f.leave_out NOT IN (id, native_id))
$$;

-- Row security keeps Postgres from using GIN, and costs a check for each row. So the functions below run with their
-- owner's rights, and take their scope from `searched_conversations`. They pack their rows for NumPy to read,
-- and keep their plans, since planning the scope's views takes as long as running them.

-- The size of each conversation that a search covers, and whether any has been embedded with a model.
CREATE FUNCTION search_extent(f search_filter, space text, OUT sizes bytea, OUT has_vectors boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    SELECT coalesce(string_agg(textsend(id) || int4send(passage_count) || int8send(term_count), ''), '')
    INTO sizes FROM searched_conversations(f);
    has_vectors := EXISTS (
        SELECT FROM conversation_vectors v
        WHERE v.model = space AND EXISTS (SELECT FROM visible_conversations c WHERE c.id = v.conversation_id));
END $$;

-- Passages that hold one of `wanted`, one of `also`, and every phrase, each with a byte for each of `counted`.
-- The conversations in `besides` are passed over.
CREATE FUNCTION keyword_candidates(
    f search_filter, wanted integer[], also integer[], phrases text[], counted integer[], most integer,
    all_kinds text[], besides text[], OUT heads bytea, OUT counts bytea
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    -- A short list narrows the scan through the primary key. A long one is quicker as a filter.
    narrow text[] := ARRAY(SELECT id FROM searched_conversations(f) LIMIT 101);
    -- A passage's terms are in order, so `width_bucket` finds one by bisection: ten times as quick as sending them all.
    counting text := (
        SELECT string_agg(format(
            $count$ || CASE WHEN terms[width_bucket(%1$s, terms)] = %1$s
                            THEN substr(frequencies, width_bucket(%1$s, terms), 1) ELSE '\x00' END $count$, term),
            '' ORDER BY place)
        FROM unnest(counted) WITH ORDINALITY AS asked (term, place));
BEGIN
    EXECUTE format($query$
        SELECT coalesce(string_agg(
                   textsend(conversation_id) || int4send(position) || int4send(piece) || timestamptz_send(at)
                   || int4send(array_position($7, kind)) || int4send(term_count), ''), ''),
               coalesce(string_agg(''::bytea %s, ''), '')
        FROM (
            SELECT * FROM passages p
            WHERE ($2 IS NULL OR p.terms && $2) AND ($3 IS NULL OR p.terms && $3)
              AND CASE WHEN $5 IS NULL THEN p.conversation_id IN (SELECT id FROM searched_conversations($1)) ELSE true END
              AND ($5 IS NULL OR p.conversation_id = ANY ($5)) AND ($8 IS NULL OR p.conversation_id <> ALL ($8))
              AND (($1).kinds IS NULL OR p.kind = ANY (($1).kinds))
              AND (($1).since IS NULL OR p.at >= ($1).since) AND (($1).until IS NULL OR p.at < ($1).until)
              AND ($4 IS NULL OR (
                  SELECT m.text ~* ALL ($4) FROM messages m
                  WHERE (m.conversation_id, m.position) = (p.conversation_id, p.position)))
            LIMIT $6
        ) found $query$, counting)
    INTO heads, counts
    USING f, wanted, also, phrases, CASE WHEN cardinality(narrow) <= 100 THEN narrow END, most, all_kinds, besides;
END $$;

-- For each conversation with vectors of a model: how many, whether that is all, and its cosine with `asked`.
CREATE FUNCTION conversation_cosines(f search_filter, space text, asked halfvec) RETURNS bytea
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_nestloop = off AS $$
BEGIN
    RETURN (
        SELECT coalesce(string_agg(
                   textsend(c.id) || int4send(v.vector_count) || boolsend(c.is_embedded) || float8send(
                       CASE WHEN vector_dims(v.vector) = vector_dims(asked) THEN -(v.vector <#> asked) ELSE 0 END),
                   ''), '')
        FROM searched_conversations(f) c JOIN conversation_vectors v ON v.conversation_id = c.id
        WHERE v.model = space);
END $$;

-- The cosine with `asked` of every passage in the `wanted` conversations, in the order said. The scan is exact.
CREATE FUNCTION passage_cosines(f search_filter, space text, asked halfvec, wanted text[]) RETURNS bytea
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT coalesce(string_agg(p.packed, ''), '')
        FROM (SELECT id FROM searched_conversations(f) WHERE id = ANY (wanted) OFFSET 0) c, LATERAL (
            SELECT textsend(conversation_id) || int4send(position) || int4send(piece) || timestamptz_send(at)
                   || float8send(-(vector <#> asked)) AS packed
            FROM passage_vectors
            WHERE conversation_id = c.id AND model = space AND vector_dims(vector) = vector_dims(asked)
              AND (f.kinds IS NULL OR kind = ANY (f.kinds))
              AND (f.since IS NULL OR at >= f.since) AND (f.until IS NULL OR at < f.until)
            ORDER BY position, piece) p);
END $$;
