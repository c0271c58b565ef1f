
-- The audit: written by triggers, so that raw SQL leaves a trace too -----------------------------------

-- It holds ids, vocabulary values, numbers and times, and never free text, so that forgetting stays possible.
CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor      text NOT NULL,
    action     text NOT NULL CHECK (action IN ('insert', 'update', 'delete')),
    entity     text NOT NULL,
    entity_id  text COLLATE "C" NOT NULL,
    owner_id   text COLLATE "C" NOT NULL DEFAULT current_owner(),
    project_id public_id,
    -- It concerns what only its owner may see.
    private    boolean NOT NULL DEFAULT false,
    changes    jsonb NOT NULL
);
CREATE INDEX audit_by_entity ON audit (entity_id);

CREATE FUNCTION current_actor() RETURNS text LANGUAGE sql STABLE
    RETURN coalesce(nullif(current_setting('throughline.actor', true), ''), 'sql:' || session_user);

-- Arguments: the entity's name; the fields whose values are recorded; the fields recorded by name alone.
CREATE FUNCTION write_audit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    was jsonb := jsonb_strip_nulls(to_jsonb(OLD));
    becomes jsonb := jsonb_strip_nulls(to_jsonb(NEW));
    latest jsonb := coalesce(becomes, was);
    changes jsonb;
    subject jsonb := latest;
BEGIN
    SELECT jsonb_object_agg(field, CASE WHEN field = ANY (TG_ARGV[1]::text[])
               THEN jsonb_build_object('from', was -> field, 'to', becomes -> field) ELSE '"changed"' END)
    INTO changes
    FROM unnest(TG_ARGV[1]::text[] || TG_ARGV[2]::text[]) AS field
    WHERE was -> field IS DISTINCT FROM becomes -> field;
    IF changes IS NOT NULL THEN
        -- A conflict or a verdict is as private as its memories.
        IF latest ? 'later_id' THEN
            subject := coalesce((SELECT jsonb_build_object('owner_id', owner_id, 'personal', personal)
                                 FROM memory_chunks WHERE id = latest ->> 'later_id'), '{"personal": true}');
        END IF;
        INSERT INTO audit (actor, action, entity, entity_id, owner_id, project_id, private, changes)
        VALUES (current_actor(), lower(TG_OP), TG_ARGV[0], latest ->> 'id',
                coalesce(subject ->> 'owner_id', current_owner()), latest ->> 'project_id',
                TG_TABLE_NAME = 'conversations' OR subject @> '{"personal": true}'
                    OR subject ? 'personal' AND NOT latest ? 'project_id', changes);
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is refused: %', TG_OP, TG_ARGV[0] USING ERRCODE = 'insufficient_privilege';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
    FOR EACH STATEMENT EXECUTE FUNCTION refuse('the audit is append-only');
ALTER TABLE audit ENABLE ALWAYS TRIGGER append_only;

CREATE TRIGGER audited AFTER UPDATE OF project_id ON conversations
    FOR EACH ROW WHEN (OLD.project_id IS DISTINCT FROM NEW.project_id)
    EXECUTE FUNCTION write_audit('conversation', '{project_id}', '{}');
CREATE TRIGGER audited_deletion AFTER DELETE ON conversations
    FOR EACH ROW EXECUTE FUNCTION write_audit('conversation', '{project_id,message_count}', '{}');
CREATE TRIGGER audited AFTER UPDATE OR DELETE ON projects
    FOR EACH ROW EXECUTE FUNCTION write_audit('project', '{excluded,merged_into,renamed}', '{name}');

ALTER TABLE audit ENABLE ROW LEVEL SECURITY;
CREATE POLICY in_scope ON audit USING (
    NOT (SELECT caller_is_agent()) AND (NOT private OR owner_id = (SELECT current_owner()))
    AND (project_id IN (SELECT id FROM visible_projects)
         OR (SELECT asked_projects() IS NULL) AND (
             (SELECT granted_projects() IS NULL) OR project_id IS NULL AND owner_id = (SELECT current_owner()))));
GRANT SELECT ON audit TO throughline_scoped;
