-- Tables
ALTER TABLE project_folders RENAME TO project_directories;
ALTER TABLE unsettled_pools RENAME TO dirty_pools;
ALTER TABLE model_standings RENAME TO model_health;
ALTER TABLE model_agreements RENAME TO model_consents;
ALTER TABLE firings RENAME TO hook_invocations;

-- Columns
ALTER TABLE conversations RENAME COLUMN settled_position TO deduplicated_position;
ALTER TABLE copies RENAME COLUMN kept_in TO canonical_conversation_id;
ALTER TABLE visible_conversations RENAME COLUMN settled_position TO deduplicated_position;

-- Constraints
ALTER TABLE projects RENAME CONSTRAINT no_folder_passes_for_a_remote TO owned_identity_is_path;
ALTER TABLE project_directories RENAME CONSTRAINT project_folders_certainty_check TO project_directories_certainty_check;
ALTER TABLE project_directories RENAME CONSTRAINT project_folders_pkey TO project_directories_pkey;
ALTER TABLE project_directories RENAME CONSTRAINT project_folders_owner_id_fkey TO project_directories_owner_id_fkey;
ALTER TABLE project_directories RENAME CONSTRAINT project_folders_project_id_fkey TO project_directories_project_id_fkey;
ALTER TABLE copies RENAME CONSTRAINT copies_kept_in_fkey TO copies_canonical_conversation_id_fkey;
ALTER TABLE accounts RENAME CONSTRAINT local_is_an_admin TO local_account_is_admin;
ALTER TABLE memory_chunks RENAME CONSTRAINT only_retracted_with_another TO retracted_with_requires_retracted;
ALTER TABLE memory_chunks RENAME CONSTRAINT only_a_person_makes_rules TO active_rule_requires_user;
ALTER TABLE conflicts RENAME CONSTRAINT only_contradictions_ask_for_attention TO open_state_requires_contradiction;
ALTER TABLE model_health RENAME CONSTRAINT model_standings_pkey TO model_health_pkey;
ALTER TABLE model_consents RENAME CONSTRAINT model_agreements_pkey TO model_consents_pkey;
-- NOT NULL constraints have names only in Postgres 18 and later.
DO $$ BEGIN IF current_setting('server_version_num')::integer >= 180000 THEN
    ALTER TABLE project_directories RENAME CONSTRAINT project_folders_id_not_null TO project_directories_id_not_null;
    ALTER TABLE project_directories RENAME CONSTRAINT project_folders_owner_id_not_null TO project_directories_owner_id_not_null;
    ALTER TABLE project_directories RENAME CONSTRAINT project_folders_project_id_not_null TO project_directories_project_id_not_null;
    ALTER TABLE project_directories RENAME CONSTRAINT project_folders_path_not_null TO project_directories_path_not_null;
    ALTER TABLE project_directories RENAME CONSTRAINT project_folders_certainty_not_null TO project_directories_certainty_not_null;
    ALTER TABLE conversations RENAME CONSTRAINT conversations_settled_position_not_null TO conversations_deduplicated_position_not_null;
    ALTER TABLE copies RENAME CONSTRAINT copies_kept_in_not_null TO copies_canonical_conversation_id_not_null;
    ALTER TABLE dirty_pools RENAME CONSTRAINT unsettled_pools_pool_not_null TO dirty_pools_pool_not_null;
    ALTER TABLE model_health RENAME CONSTRAINT model_standings_purpose_not_null TO model_health_purpose_not_null;
    ALTER TABLE model_health RENAME CONSTRAINT model_standings_settings_not_null TO model_health_settings_not_null;
    ALTER TABLE model_health RENAME CONSTRAINT model_standings_failures_not_null TO model_health_failures_not_null;
    ALTER TABLE model_consents RENAME CONSTRAINT model_agreements_purpose_not_null TO model_consents_purpose_not_null;
    ALTER TABLE model_consents RENAME CONSTRAINT model_agreements_recipient_not_null TO model_consents_recipient_not_null;
    ALTER TABLE model_consents RENAME CONSTRAINT model_agreements_backlog_bytes_not_null TO model_consents_backlog_bytes_not_null;
    ALTER TABLE hook_invocations RENAME CONSTRAINT firings_owner_id_not_null TO hook_invocations_owner_id_not_null;
    ALTER TABLE hook_invocations RENAME CONSTRAINT firings_tool_not_null TO hook_invocations_tool_not_null;
    ALTER TABLE hook_invocations RENAME CONSTRAINT firings_event_not_null TO hook_invocations_event_not_null;
    ALTER TABLE hook_invocations RENAME CONSTRAINT firings_count_not_null TO hook_invocations_count_not_null;
    ALTER TABLE hook_invocations RENAME CONSTRAINT firings_last_at_not_null TO hook_invocations_last_at_not_null;
END IF; END $$;
ALTER TABLE hook_invocations RENAME CONSTRAINT firings_pkey TO hook_invocations_pkey;
ALTER TABLE hook_invocations RENAME CONSTRAINT firings_owner_id_fkey TO hook_invocations_owner_id_fkey;
ALTER TABLE tasks RENAME CONSTRAINT a_claim_has_a_lease TO claim_requires_lease;
ALTER TABLE tasks RENAME CONSTRAINT finished_says_when TO finished_requires_timestamp;
ALTER TABLE assignments RENAME CONSTRAINT to_a_tool_or_a_member TO assignee_is_tool_or_member;

-- Indexes
ALTER INDEX copies_by_keeper RENAME TO copies_by_canonical_conversation;

-- Triggers
ALTER TRIGGER rows_follow_conversations ON conversations RENAME TO cascade_delete_rows;
ALTER TRIGGER passages_follow_messages ON messages RENAME TO cascade_delete_passages;
ALTER TRIGGER sums_follow_vectors ON passage_vectors RENAME TO delete_conversation_vectors;
ALTER TRIGGER dependants_are_released ON memory_chunks RENAME TO release_dependent_memories;
ALTER TRIGGER later_is_reflected_again ON judgements RENAME TO reset_reflection;
ALTER TRIGGER pool_is_unsettled ON verdicts RENAME TO mark_pool_dirty;
ALTER TRIGGER never_truncated ON memory_chunks RENAME TO reject_truncate;
ALTER TRIGGER never_truncated ON conflicts RENAME TO reject_truncate;
ALTER TRIGGER never_truncated ON verdicts RENAME TO reject_truncate;
ALTER TRIGGER models_title_is_dropped ON tombstones RENAME TO clear_model_title;
ALTER TRIGGER injections_follow_conversations ON conversations RENAME TO cascade_delete_injections;
ALTER TRIGGER finished_for_good ON tasks RENAME TO reject_finished_update;
ALTER TRIGGER handoffs_follow_conversations ON conversations RENAME TO cascade_delete_handoffs;
ALTER TRIGGER an_admin_stays ON accounts RENAME TO require_remaining_admin;
ALTER TRIGGER grants_end ON projects RENAME TO delete_merged_grants;
ALTER TRIGGER never_truncated ON accounts RENAME TO reject_truncate;
ALTER TRIGGER never_truncated ON memberships RENAME TO reject_truncate;
ALTER TRIGGER never_truncated ON grants RENAME TO reject_truncate;
ALTER TRIGGER never_truncated ON tokens RENAME TO reject_truncate;

-- Policies
ALTER POLICY names_are_known ON owners RENAME TO readable_by_all;
ALTER POLICY known_to_all ON common_terms RENAME TO readable_by_all;
ALTER POLICY known_to_all ON workspace_state RENAME TO readable_by_all;
ALTER POLICY known_to_all ON roles RENAME TO readable_by_all;
ALTER POLICY known_to_all ON template_roles RENAME TO readable_by_all;

-- Functions
ALTER FUNCTION asked_projects RENAME TO requested_projects;
ALTER FUNCTION searched_conversations RENAME TO filter_conversations;
ALTER FUNCTION search_extent RENAME TO measure_search_corpus;
ALTER FUNCTION messages_holding RENAME TO find_messages_with_terms;
ALTER FUNCTION refuse RENAME TO reject_change;
ALTER FUNCTION guard_memory RENAME TO validate_memory_change;
ALTER FUNCTION follow_memory_change RENAME TO record_memory_change;
ALTER FUNCTION release_dependants RENAME TO release_dependent_memories;
ALTER FUNCTION reflect_again RENAME TO reset_reflection;
ALTER FUNCTION unsettle_verdicts_pool RENAME TO mark_verdict_pool_dirty;
ALTER FUNCTION move_copys_evidence RENAME TO move_duplicate_evidence;
ALTER FUNCTION next_try RENAME TO compute_retry_time;
ALTER FUNCTION drop_models_title RENAME TO clear_model_title;
ALTER FUNCTION keep_an_admin RENAME TO require_remaining_admin;
ALTER FUNCTION end_merged_grants RENAME TO delete_merged_grants;
ALTER FUNCTION is_callers_write RENAME TO is_caller_write;
ALTER FUNCTION push_messages_again RENAME TO mark_messages_unpushed;
ALTER FUNCTION push_usage_again RENAME TO mark_usage_unpushed;
ALTER FUNCTION push_header_again RENAME TO mark_header_unpushed;
ALTER FUNCTION memories_quoting RENAME TO find_memories_quoting;
ALTER FUNCTION answers_to RENAME TO list_agent_addressees;

-- Function bodies are stored as text, so those that use a renamed object are replaced.
CREATE OR REPLACE FUNCTION measure_search_corpus(f search_filter, space text, OUT sizes bytea, OUT has_vectors boolean)
 RETURNS record
 LANGUAGE plpgsql
 STABLE SECURITY DEFINER
 SET search_path FROM CURRENT
 SET plan_cache_mode TO 'force_generic_plan'
AS $function$
BEGIN
    SELECT coalesce(string_agg(textsend(id) || int4send(passage_count) || int8send(term_count), ''), '')
    INTO sizes FROM filter_conversations(f);
    has_vectors := EXISTS (
        SELECT FROM conversation_vectors v
        WHERE v.model = space AND EXISTS (SELECT FROM visible_conversations c WHERE c.id = v.conversation_id));
END $function$;

CREATE OR REPLACE FUNCTION keyword_candidates(f search_filter, wanted integer[], also integer[], phrases text[], counted integer[], most integer, all_kinds text[], besides text[], OUT heads bytea, OUT counts bytea)
 RETURNS record
 LANGUAGE plpgsql
 STABLE SECURITY DEFINER
 SET search_path FROM CURRENT
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_seqscan TO 'off'
AS $function$
DECLARE
    -- A short list narrows the scan through the primary key. A long one is quicker as a filter.
    narrow text[] := ARRAY(SELECT id FROM filter_conversations(f) LIMIT 101);
    -- A passage's terms are in order, so `width_bucket` finds one by bisection: ten times as quick as sending them all.
    counting text := (
        SELECT string_agg(format(
            $count$ || CASE WHEN terms[width_bucket(%1$s, terms)] = %1$s
                            THEN substr(frequencies, width_bucket(%1$s, terms), 1) ELSE '\x00' END $count$, term),
            '' ORDER BY place)
        FROM unnest(counted) WITH ORDINALITY AS asked (term, place));
BEGIN
    EXECUTE format($query$
        SELECT coalesce(string_agg(
                   textsend(conversation_id) || int4send(position) || int4send(piece) || timestamptz_send(at)
                   || int4send(array_position($7, kind)) || int4send(term_count), ''), ''),
               coalesce(string_agg(''::bytea %s, ''), '')
        FROM (
            SELECT * FROM passages p
            WHERE ($2 IS NULL OR p.terms && $2) AND ($3 IS NULL OR p.terms && $3)
              AND CASE WHEN $5 IS NULL THEN p.conversation_id IN (SELECT id FROM filter_conversations($1)) ELSE true END
              AND ($5 IS NULL OR p.conversation_id = ANY ($5)) AND ($8 IS NULL OR p.conversation_id <> ALL ($8))
              AND (($1).kinds IS NULL OR p.kind = ANY (($1).kinds))
              AND (($1).since IS NULL OR p.at >= ($1).since) AND (($1).until IS NULL OR p.at < ($1).until)
              AND ($4 IS NULL OR (
                  SELECT m.text ~* ALL ($4) FROM messages m
                  WHERE (m.conversation_id, m.position) = (p.conversation_id, p.position)))
            LIMIT $6
        ) found $query$, counting)
    INTO heads, counts
    USING f, wanted, also, phrases, CASE WHEN cardinality(narrow) <= 100 THEN narrow END, most, all_kinds, besides;
END $function$;

CREATE OR REPLACE FUNCTION conversation_cosines(f search_filter, space text, asked halfvec)
 RETURNS bytea
 LANGUAGE plpgsql
 STABLE SECURITY DEFINER
 SET search_path FROM CURRENT
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_nestloop TO 'off'
AS $function$
BEGIN
    RETURN (
        SELECT coalesce(string_agg(
                   textsend(c.id) || int4send(v.vector_count) || boolsend(c.is_embedded) || float8send(
                       CASE WHEN vector_dims(v.vector) = vector_dims(asked) THEN -(v.vector <#> asked) ELSE 0 END),
                   ''), '')
        FROM filter_conversations(f) c JOIN conversation_vectors v ON v.conversation_id = c.id
        WHERE v.model = space);
END $function$;

CREATE OR REPLACE FUNCTION passage_cosines(f search_filter, space text, asked halfvec, wanted text[])
 RETURNS bytea
 LANGUAGE plpgsql
 STABLE SECURITY DEFINER
 SET search_path FROM CURRENT
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_seqscan TO 'off'
AS $function$
BEGIN
    RETURN (
        SELECT coalesce(string_agg(p.packed, ''), '')
        FROM (SELECT id FROM filter_conversations(f) WHERE id = ANY (wanted) OFFSET 0) c, LATERAL (
            SELECT textsend(conversation_id) || int4send(position) || int4send(piece) || timestamptz_send(at)
                   || float8send(-(vector <#> asked)) AS packed
            FROM passage_vectors
            WHERE conversation_id = c.id AND model = space AND vector_dims(vector) = vector_dims(asked)
              AND (f.kinds IS NULL OR kind = ANY (f.kinds))
              AND (f.since IS NULL OR at >= f.since) AND (f.until IS NULL OR at < f.until)
            ORDER BY position, piece) p);
END $function$;

CREATE OR REPLACE FUNCTION record_memory_change()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
DECLARE
    was jsonb;
BEGIN
    SELECT jsonb_object_agg(key, value) INTO was FROM jsonb_each(to_jsonb(OLD))
    WHERE key NOT IN ('pool', 'reflected_in', 'project_id', 'conversation_id') AND value <> to_jsonb(NEW) -> key;
    IF was IS NOT NULL THEN
        INSERT INTO memory_versions (memory_id, was) VALUES (OLD.id, was);
    END IF;
    IF NEW.pool <> OLD.pool OR NEW.status = 'proposed' AND OLD.status <> 'proposed' THEN
        UPDATE memory_chunks SET reflected_in = NULL
        WHERE reflected_in IS NOT NULL AND id IN (SELECT later_id FROM judgements WHERE earlier_id = OLD.id);
    END IF;
    IF NEW.text <> OLD.text THEN
        DELETE FROM memory_vectors WHERE memory_id = OLD.id;
        DELETE FROM judgements WHERE later_id = OLD.id OR earlier_id = OLD.id;
    END IF;
    IF NEW.pool <> OLD.pool OR was ?| '{text,category,approved,pinned,expires_at,retracted_at,said_at}'
        OR (NEW.status = 'proposed') <> (OLD.status = 'proposed') THEN
        INSERT INTO dirty_pools VALUES (OLD.pool), (NEW.pool);
    END IF;
    RETURN NULL;
END $function$;

CREATE OR REPLACE FUNCTION release_dependent_memories()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    IF EXISTS (SELECT FROM deleted) THEN
        UPDATE memory_chunks
        SET status = 'active', superseded_by = NULL, merged_into = NULL, ended_at = NULL
        WHERE superseded_by IN (SELECT id FROM deleted) OR merged_into IN (SELECT id FROM deleted);
        -- Forgetting a retracted memory must not bring its claim back.
        UPDATE memory_chunks m SET retracted_with = NULL, retracted_at = d.retracted_at
        FROM deleted d WHERE m.retracted_with = d.id;
        INSERT INTO dirty_pools SELECT DISTINCT pool FROM deleted;
    END IF;
    RETURN NULL;
END $function$;

CREATE OR REPLACE FUNCTION mark_verdict_pool_dirty()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    INSERT INTO dirty_pools SELECT pool FROM memory_chunks WHERE id = coalesce(NEW.later_id, OLD.later_id);
    RETURN NULL;
END $function$;

CREATE OR REPLACE FUNCTION move_duplicate_evidence()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    UPDATE evidence e SET conversation_id = c.canonical_conversation_id FROM added c
    WHERE (e.conversation_id, e.message_id) = (c.conversation_id, c.message_id);
    UPDATE memory_chunks m SET conversation_id = keeper.id, project_id = keeper.project_id
    FROM added c JOIN conversations keeper ON keeper.id = c.canonical_conversation_id
    WHERE (m.conversation_id, m.message_id) = (c.conversation_id, c.message_id);
    RETURN NULL;
END $function$;
