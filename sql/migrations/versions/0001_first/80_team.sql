
-- Teams: tokens, and who may write what. Accounts and grants are beside the scope that they decide -----

CREATE TABLE tokens (
    id           public_id PRIMARY KEY,
    owner_id     text COLLATE "C" NOT NULL REFERENCES accounts ON DELETE CASCADE,
    -- An agent's acts as an agent. A browser's is its cookie.
    kind         text NOT NULL CHECK (kind IN ('machine', 'agent', 'browser')),
    name         prose NOT NULL,
    -- SHA-256. The token is random and long, so it needs no slow hash.
    digest       bytea NOT NULL UNIQUE,
    created_at   timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz,
    expires_at   timestamptz
);

-- Attempts that have not succeeded. Both are hashes, since people type passwords into the name's field.
CREATE TABLE sign_in_attempts (
    name    public_id NOT NULL,
    address public_id NOT NULL,
    at      timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION keep_an_admin() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Without the lock, two admins could each remove the other.
    PERFORM pg_advisory_xact_lock(hashtextextended('accounts', 0));
    IF NOT EXISTS (SELECT FROM accounts WHERE level = 'admin') THEN
        RAISE 'That would leave no admin. Make an account an admin first.' USING ERRCODE = 'TL409';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER an_admin_stays AFTER INSERT OR UPDATE OF level OR DELETE ON accounts
    FOR EACH ROW EXECUTE FUNCTION keep_an_admin();

-- Moving the grants would open the other project to this one's teams.
CREATE FUNCTION end_merged_grants() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM grants WHERE project_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER grants_end AFTER UPDATE OF merged_into ON projects
    FOR EACH ROW WHEN (NEW.merged_into IS NOT NULL) EXECUTE FUNCTION end_merged_grants();

CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON accounts
    FOR EACH ROW EXECUTE FUNCTION write_audit('account', '{level}', '{password_hash}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON teams
    FOR EACH ROW EXECUTE FUNCTION write_audit('team', '{id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON memberships
    FOR EACH ROW EXECUTE FUNCTION write_audit('membership', '{team_id,member_id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON grants
    FOR EACH ROW EXECUTE FUNCTION write_audit('grant', '{team_id,project_id}', '{}');
CREATE TRIGGER audited AFTER INSERT OR UPDATE OR DELETE ON tokens
    FOR EACH ROW EXECUTE FUNCTION write_audit('token', '{owner_id,kind,expires_at}', '{name,digest}');
CREATE TRIGGER audited_sharing AFTER UPDATE OF team_may_read ON conversations
    FOR EACH ROW EXECUTE FUNCTION write_audit('conversation', '{team_may_read}', '{}');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON accounts EXECUTE FUNCTION refuse('it would leave no audit');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON memberships EXECUTE FUNCTION refuse('it would leave no audit');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON grants EXECUTE FUNCTION refuse('it would leave no audit');
CREATE TRIGGER never_truncated BEFORE TRUNCATE ON tokens EXECUTE FUNCTION refuse('it would leave no audit');

-- The one place that decides who may write. `whose` is the owner of what is changed, or NULL for the workspace's.
CREATE FUNCTION check_write(whose text, project text) RETURNS void LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path FROM CURRENT AS $$
DECLARE
    refusal text := CASE
        WHEN granted_projects() IS NULL AND NOT caller_is_agent() THEN NULL
        WHEN whose IS NULL THEN 'This concerns the whole workspace, so it needs an admin.'
        WHEN current_owner() <> 'local'
            AND NOT EXISTS (SELECT FROM accounts WHERE id = current_owner() AND level <> 'viewer')
            THEN 'A viewer can only read. Ask an admin to make you an editor.'
        WHEN whose <> current_owner()
            THEN 'That is another member''s, so only they or an admin can change it.'
                 ' To dispute a memory, remember your own claim, which opens a conflict.'
        WHEN project IS NOT NULL AND project <> ALL (granted_projects())
            THEN 'That project is not granted to you. Ask an admin.'
    END;
BEGIN
    IF refusal IS NOT NULL THEN
        RAISE '%', refusal USING ERRCODE = 'TL403';
    END IF;
END $$;

-- What follows from a write, through a trigger or a foreign key, is not the caller's own doing.
CREATE FUNCTION is_callers_write() RETURNS boolean LANGUAGE sql STABLE
    RETURN current_setting('throughline.checked', true) = 'true' AND pg_trigger_depth() = 0;

-- Its argument says whose a row is: its `owner`'s, any editor's in its `project`, or the `workspace`'s.
CREATE FUNCTION check_row_write() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    written jsonb := to_jsonb(coalesce(NEW, OLD));
BEGIN
    PERFORM check_write(
        CASE TG_ARGV[0] WHEN 'owner' THEN coalesce(to_jsonb(OLD), written) ->> 'owner_id'
                        WHEN 'project' THEN current_owner() END,
        CASE WHEN NOT written @> '{"personal": true}' THEN written ->> 'project_id' END);
    RETURN coalesce(NEW, OLD);
END $$;

-- Either side of a conflict may settle it. Where there is no conflict, only a memory's owner can retire it.
CREATE FUNCTION check_verdict_write() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    verdict verdicts := coalesce(NEW, OLD);
    loser text := CASE WHEN TG_OP <> 'DELETE' AND NOT EXISTS (SELECT FROM conflicts WHERE id = verdict.id)
        THEN CASE verdict.keep WHEN 'later' THEN verdict.earlier_id WHEN 'earlier' THEN verdict.later_id END END;
BEGIN
    PERFORM check_write((
        SELECT owner_id FROM memory_chunks WHERE id IN (verdict.earlier_id, verdict.later_id) AND id = coalesce(loser, id)
        ORDER BY owner_id = current_owner() DESC LIMIT 1), NULL);
    RETURN verdict;
END $$;

-- Statuses are left out: they are derived, and anyone's change may lead to a replay of them.
CREATE TRIGGER checked BEFORE INSERT OR DELETE OR UPDATE OF owner_id, project_id, personal, category, approved, pinned,
    text, body, tags, expires_at, retracted_at, retraction_proposed ON memory_chunks
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_row_write('owner');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON verdicts
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_verdict_write();
CREATE TRIGGER checked BEFORE INSERT OR DELETE OR UPDATE OF owner_id, project_id, team_may_read ON conversations
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_row_write('owner');
CREATE TRIGGER checked BEFORE UPDATE OR DELETE ON projects
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_row_write('workspace');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON handoffs
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_row_write('project');
CREATE TRIGGER checked BEFORE INSERT OR UPDATE OR DELETE ON tasks
    FOR EACH ROW WHEN (is_callers_write()) EXECUTE FUNCTION check_row_write('project');
