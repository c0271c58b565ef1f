-- Whether a message may create a commit, a branch or a pull request. history/shipped.py parses those that may.
CREATE FUNCTION is_git_call(kind text, action text, tool_name text, arguments text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN kind <> 'tool_call' THEN false
                WHEN action = 'run' OR tool_name = 'exec' THEN arguments ~
                    '(git (-\S+ (\S+ )?)*(commit|revert|cherry-pick|merge|checkout|switch|worktree)|[pm]r (create|merge))\M'
                ELSE coalesce(tool_name LIKE '%create_pull_request', false) END;
CREATE INDEX git_calls ON messages (conversation_id, position) WHERE is_git_call(kind, action, tool_name, text);
