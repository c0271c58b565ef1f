
-- Work history ---------------------------------------------------------------------------------------

-- The latest messages in scope whose passages hold at least `needed` of the `wanted` terms, fullest first.
-- Row security keeps Postgres from using GIN, so this runs with its owner's rights and applies the scope itself.
CREATE FUNCTION messages_holding(wanted integer[], needed integer, kinds text[], most integer)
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

