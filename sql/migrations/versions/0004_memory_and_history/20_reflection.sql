ALTER TABLE judgements
    ADD is_local boolean GENERATED ALWAYS AS (judge <> 'user' AND judge NOT LIKE 'model %') STORED;
ALTER TABLE memory_versions ADD is_inherited boolean NOT NULL DEFAULT false;
ALTER TABLE verdicts DROP CONSTRAINT verdicts_keep_check,
    ADD CONSTRAINT verdicts_keep_check CHECK (keep IN ('later', 'earlier', 'both', 'undecided'));

-- Pairs for a language model to review: the local classifier found a contradiction, or could not rule one out.
CREATE VIEW doubtful_pairs AS
SELECT j.earlier_id, j.later_id, e.text AS earlier_text, l.text AS later_text, l.pool, l.said_at, j.label, j.confidence
FROM judgements j JOIN memory_chunks e ON e.id = j.earlier_id JOIN memory_chunks l ON l.id = j.later_id
WHERE j.is_local AND j.similarity IS NOT NULL AND (j.confidence < 0.85 OR j.label IN ('conflict', 'change'))
  AND e.pool = l.pool AND e.status NOT IN ('proposed', 'retracted') AND l.status NOT IN ('proposed', 'retracted')
  AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = e.project_id OR id = l.project_id)
  AND NOT EXISTS (SELECT FROM verdicts v WHERE (v.earlier_id, v.later_id) = (e.id, l.id) AND NOT v.proposed);

-- Reflection relabels the pairs of an older classifier, which undoes its wrong merges and supersessions.
UPDATE memory_chunks SET reflected_in = NULL WHERE reflected_in IS NOT NULL;
