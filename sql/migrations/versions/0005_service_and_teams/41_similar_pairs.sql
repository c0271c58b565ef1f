CREATE OR REPLACE VIEW doubtful_pairs AS
SELECT j.earlier_id, j.later_id, e.text AS earlier_text, l.text AS later_text, l.pool, l.said_at, j.label, j.confidence
FROM judgements j JOIN memory_chunks e ON e.id = j.earlier_id JOIN memory_chunks l ON l.id = j.later_id
WHERE j.is_local AND j.similarity IS NOT NULL AND (j.confidence < 0.85 OR j.label IN ('conflict', 'change')
    -- The classifier misses reversals with confidence. A model's memory was already compared with its closest ones.
    OR j.label = 'compatible' AND j.confidence < 1 AND j.similarity >= 0.35 AND l.extractor <> 'llm')
  AND e.pool = l.pool AND e.status NOT IN ('proposed', 'retracted') AND l.status NOT IN ('proposed', 'retracted')
  AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = e.project_id OR id = l.project_id)
  AND NOT EXISTS (SELECT FROM verdicts v WHERE (v.earlier_id, v.later_id) = (e.id, l.id) AND NOT v.proposed);
