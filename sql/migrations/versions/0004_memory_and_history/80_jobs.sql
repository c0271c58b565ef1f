-- Work items that failed wait here, so that they block no others. The subject is a conversation for the jobs `extract`
-- and `titles`, and the later memory of its pairs for `judge`.
CREATE TABLE job_failures (
    job             text NOT NULL,
    subject_id      public_id NOT NULL,
    -- Set if the subject is a conversation, so that the row is deleted with it.
    conversation_id public_id REFERENCES conversations ON DELETE CASCADE,
    attempts        integer NOT NULL,
    retry_at        timestamptz NOT NULL,
    reason          prose,
    PRIMARY KEY (job, subject_id)
);
CREATE INDEX job_failures_by_conversation ON job_failures (conversation_id);

INSERT INTO job_failures SELECT 'extract', conversation_id, conversation_id, attempts, retry_at, reason
FROM extraction_failures;
INSERT INTO job_failures SELECT f.purpose, f.subject_id, c.id, f.attempts, f.retry_at, NULL
FROM model_failures f LEFT JOIN conversations c ON c.id = f.subject_id ON CONFLICT DO NOTHING;
DROP TABLE extraction_failures, model_failures;
DROP FUNCTION compute_retry_time;

-- The project that jobs work on first: where the user last ran `up` or `process`, or an agent last called a hook.
CREATE FUNCTION get_current_project() RETURNS text LANGUAGE sql STABLE RETURN (
    SELECT project_id FROM (
        SELECT value->>'id' AS project_id, (value->>'at')::timestamptz AS seen_at
        FROM workspace_state WHERE name = 'current project'
        UNION ALL SELECT project_id, seen_at FROM contexts WHERE project_id IS NOT NULL
    ) AS visits ORDER BY seen_at DESC LIMIT 1);
