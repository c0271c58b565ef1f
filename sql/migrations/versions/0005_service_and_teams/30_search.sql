CREATE OR REPLACE FUNCTION keyword_candidates(
    f search_filter, wanted integer[], also integer[], phrases text[], counted integer[], most integer,
    all_kinds text[], besides text[], OUT heads bytea, OUT counts bytea
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    narrow text[];
    -- A passage's terms are in order, so `width_bucket` finds one by bisection: ten times as quick as sending them all.
    counting text := (
        SELECT string_agg(format(
            $count$ || CASE WHEN terms[width_bucket(%1$s, terms)] = %1$s
                            THEN substr(frequencies, width_bucket(%1$s, terms), 1) ELSE '\x00' END $count$, term),
            '' ORDER BY place)
        FROM unnest(counted) WITH ORDINALITY AS asked (term, place));
BEGIN
    -- A small scope narrows the scan through the primary key, so that other projects' passages are not read. A large
    -- one is quicker as a filter. With many terms, the planner would compare them with every passage in scope.
    SELECT array_agg(id) INTO narrow FROM filter_conversations(f)
    HAVING coalesce(cardinality(wanted), 0) <= 100 AND (
        count(*) <= 100 OR sum(passage_count) < (SELECT reltuples / 8 FROM pg_class WHERE oid = 'passages'::regclass));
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
        ) found $query$, counting)
    INTO heads, counts
    USING f, wanted, also, phrases, narrow, most, all_kinds, besides;
END $$;
