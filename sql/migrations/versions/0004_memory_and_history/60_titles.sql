ALTER TABLE conversations RENAME COLUMN opening TO derived_title;
ALTER TABLE visible_conversations RENAME COLUMN opening TO derived_title;

-- Whether a prompt names a task. "commit and push", "yes please" and a program's <wrapper_tag> do not.
CREATE FUNCTION names_task(prompt text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN left(prompt, 60) !~ '^<[a-z]+[_-]' AND octet_length(regexp_replace(left(prompt, 200), '(?xi) \m(
        a|again|ahead|all|an|and|branch|can|changes?|commit|continue|cool|could|create|do|done|draft|everything|git|go
        |good|great|hello|hey|hi|it|lets?|lgtm|looks|main|make|merge|new|next|nice|no|now|ok|okay|on|open|our|perfect
        |please|pls|pr|proceed|push|resume|s|staged|sure|thanks?|that|the|them|then|these|this|to|up|we|yeah|yep|yes|you
        )\M | [[:space:][:punct:]]', '', 'g')) >= 6;

-- Text on one line, cut to 100 characters at a word boundary.
CREATE FUNCTION format_title(source text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN (SELECT CASE WHEN length(line) <= 100 THEN line
                        ELSE regexp_replace(left(line, 100), ' \S{0,20}$|.$', '') || '…' END
            FROM btrim(regexp_replace(left(source, 400), '\s+', ' ', 'g')) AS line);

-- The earliest prompt that names a task, approved plan's heading or commit subject. Failing those, a slash command,
-- a sub-agent's assignment, any prompt, or the first reply.
CREATE FUNCTION derive_title(conversation text, is_subagent boolean) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN format_title(coalesce(
        (SELECT candidate FROM (
            SELECT position, CASE
                WHEN kind IN ('prompt', 'injected') AND starts_with(text, 'Implement the following plan:')
                    THEN substring(left(text, 400) FROM '\n\s*#* *(?:Plan: *)?(\S[^\n]*)')
                WHEN kind = 'prompt' THEN CASE WHEN origin <> 'answer' AND names_task(text) THEN left(text, 400) END
                WHEN kind = 'tool_call' AND action = 'run' AND text LIKE '%git commit %' THEN coalesce(
                    substring(left(text, 4000) FROM 'git commit [^\n]*<<[^\n]*\n\s*([^\n]+)'),
                    substring(left(text, 4000) FROM 'git commit (?:-\S+ )*-a?m "([^"$\n][^"\n]*)'),
                    substring(left(text, 4000) FROM 'git commit (?:-\S+ )*-a?m ''([^''\n]+)'))
                END AS candidate
            FROM messages WHERE conversation_id = conversation AND NOT rewound ORDER BY position OFFSET 0) m
         WHERE candidate IS NOT NULL LIMIT 1),
        (SELECT candidate FROM messages, coalesce(
            substring(left(text, 400) FROM '<command-name>(/(?!(?:clear|compact|model|effort|login|resume)<)[^<]+)<'),
            CASE WHEN is_subagent THEN coalesce(substring(left(text, 400) FROM '\nTask name: (?:\S*/)?(\S+)'),
                                                substring(left(text, 400) FROM '^[A-Z][a-z]+ .*')) END) AS candidate
         WHERE conversation_id = conversation AND kind = 'injected' AND candidate IS NOT NULL
         ORDER BY position LIMIT 1),
        (SELECT left(text, 400) FROM messages WHERE conversation_id = conversation AND kind IN ('prompt', 'reply')
         ORDER BY kind = 'reply', position LIMIT 1)));
END $$;

CREATE OR REPLACE FUNCTION refresh_conversations(ids text[]) RETURNS void LANGUAGE sql AS $$
    UPDATE conversations c SET
        (message_count, started_at, ended_at) =
            (SELECT count(*), min(at), max(at) FROM messages WHERE conversation_id = c.id),
        (passage_count, term_count) =
            (SELECT count(*), coalesce(sum(p.term_count), 0) FROM passages p WHERE conversation_id = c.id),
        derived_title = derive_title(c.id, c.relation = 'subagent')
    WHERE id = ANY (ids)
$$;

UPDATE conversations SET derived_title = derive_title(id, relation = 'subagent');
