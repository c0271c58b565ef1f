ALTER TABLE sources ADD problem_codes text[] NOT NULL DEFAULT '{}';

-- Classify the messages that earlier versions stored.
UPDATE sources SET problem_codes = ARRAY(
    SELECT CASE
        WHEN reason ~* 'encrypted' THEN 'encrypted'
        WHEN reason ~* 'permission|not permitted' THEN 'permission_denied'
        WHEN reason ~* 'locked|busy' THEN 'locked'
        WHEN reason ~* 'head and tail' THEN 'truncated'
        WHEN reason ~* '(over|larger than) \d+ MB' THEN 'too_large'
        WHEN reason ~* 'format may have changed' THEN 'unknown_format'
        WHEN reason ~* 'regular file' THEN 'not_regular_file'
        WHEN reason ~* '\mline \d+|more records' THEN 'damaged_line'
        ELSE 'unreadable' END
    FROM unnest(problems) WITH ORDINALITY AS problem (reason, number) ORDER BY number)
WHERE problems <> '{}';
