-- A Codex thread with several rollout files follows the newest one, whose next read corrects the `gone` flags.
UPDATE conversations c SET source_id = newest.id
FROM (SELECT DISTINCT ON (thread_id) thread_id, id
      FROM sources, regexp_substr(path, '([0-9a-f-]{36})_[0-9a-f-]{36}\.jsonl', 1, 1, '', 1) AS thread_id
      WHERE tool = 'codex' AND thread_id IS NOT NULL ORDER BY thread_id, path DESC) newest
WHERE c.tool = 'codex' AND c.native_id = newest.thread_id AND c.source_id IS NOT NULL;
