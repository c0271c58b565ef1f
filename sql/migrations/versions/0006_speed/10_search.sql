ALTER TABLE conversation_vectors
    ADD COLUMN revision bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0);
DROP FUNCTION measure_search_corpus, keyword_candidates, conversation_cosines, passage_cosines;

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
