"""Finds the sub-agent that each delegation started."""

from throughline.db.session import Session

# The link is not stored. A call's result may name the sub-agent's id, and otherwise the
# sub-agent's input repeats the task. The start time breaks ties between identical tasks.
_DELEGATIONS_SQL = """
    WITH child AS MATERIALIZED (
        SELECT c.id, c.started_at, regexp_replace(c.native_id, '^.*[/:]|agent-', '', 'g') AS agent_id,
               (SELECT string_agg(left(text, 2000), '') FROM (
                    SELECT text FROM messages WHERE conversation_id = c.id AND kind IN ('prompt', 'injected')
                    ORDER BY position LIMIT 6) opening) AS input
        FROM conversations c WHERE c.parent_id = %(id)s AND c.relation = 'subagent')
    SELECT DISTINCT ON (child.id) call.id::text AS message_id, child.id::text AS conversation_id
    FROM messages call
    LEFT JOIN LATERAL (SELECT text FROM messages WHERE conversation_id = call.conversation_id AND call_id = call.call_id
                       AND position > call.position ORDER BY position LIMIT 1) result ON true,
    child, coalesce(length(child.agent_id) > 5 AND strpos(result.text, child.agent_id) > 0, false) AS is_named
    WHERE call.conversation_id = %(id)s AND call.kind = 'tool_call' AND call.action = 'delegate'
      AND (is_named OR call.text <> '' AND strpos(child.input, left(call.text, 1000)) > 0)
    ORDER BY child.id, is_named DESC, abs(extract(epoch FROM child.started_at - call.at))
"""


def find_delegated_conversations(db: Session, conversation_id: str) -> dict[str, str]:
    """Map the message id of each delegation in a conversation to the id of its sub-agent."""
    rows = db.fetch_named(_DELEGATIONS_SQL, {"id": conversation_id})
    return {row.message_id: row.conversation_id for row in rows}
