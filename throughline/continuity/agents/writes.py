"""Attributes what an agent wrote through Throughline's tools to its conversation, so that `forget` can erase it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from throughline.db.session import Session
from throughline.memory.phrases import normalize_phrase

_TOOL_CALLS = """
    SELECT conversation_id, text FROM messages
    WHERE conversation_id = ANY (%s) AND kind = 'tool_call' AND (
        tool_name ~* '(remember|revise|tasks|handoff)$'
        OR action IN ('run', 'other') AND text ~ 'throughline' AND text ~ 'remember|revise|supersede|task|handoff')
"""
_UNSOURCED_WRITES = """
    WITH written (entity, entity_id, owner_id, project_id, texts) AS (
        SELECT 'memory', id, owner_id, project_id, ARRAY[text, body]::text[] FROM memory_chunks
        WHERE author = 'agent' AND message_id IS NULL
        UNION ALL SELECT 'task', id, owner_id, project_id, ARRAY[text]::text[] FROM tasks WHERE author = 'agent'
        UNION ALL SELECT 'task_result', id, coalesce(claim_owner_id, owner_id), project_id, ARRAY[result]::text[]
        FROM tasks WHERE result IS NOT NULL
        UNION ALL SELECT 'handoff', id, owner_id, project_id, ARRAY[summary]::text[] FROM handoffs
        WHERE author = 'agent' AND conversation_id IS NULL)
    SELECT entity, entity_id, array_remove(texts, NULL) AS texts, ARRAY(
        SELECT conversation_id::text FROM agent_writes a WHERE (a.entity, a.entity_id) = (w.entity, w.entity_id)
    ) AS writer_ids
    FROM written w WHERE owner_id IN (SELECT owner_id FROM conversations WHERE id = ANY (%s))
"""
_TAKE_RECORDED_WRITES = """
    DELETE FROM agent_writes a USING conversations c
    WHERE c.id = ANY (%s) AND (a.conversation_id, a.owner_id) = (c.id, c.owner_id) RETURNING a.entity, a.entity_id
"""
_ERASE_STATEMENTS = {
    "memory": "DELETE FROM memory_chunks WHERE id = ANY (%s)",
    "task": "DELETE FROM tasks WHERE id = ANY (%s)",
    "task_result": "UPDATE tasks SET result = NULL, result_attachments = '' WHERE id = ANY (%s)",
    "handoff": "DELETE FROM handoffs WHERE id = ANY (%s)",
    "handoff_note": "UPDATE handoffs SET note = NULL WHERE id = ANY (%s)",
    "verdict_note": "UPDATE verdicts SET note = NULL WHERE id = ANY (%s)",
}
# A stored MCP call has one `name: value` entry per argument. A shell command or nested JSON quotes its arguments.
_ARGUMENT_NAME = re.compile(
    r"^(?:action|attachments|category|decisions|files|full|handoff|id|keep|name|open_items|personal|project|quote"
    r"|summary|text|to): ",
    re.MULTILINE,
)
_QUOTED_STRING = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^']*+)'""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def set_writing_conversation(db: Session, conversation_id: str | None) -> None:
    """Make the triggers on `agent_writes` attribute the rest of this transaction's writes to `conversation_id`."""
    db.execute("SELECT set_config('throughline.conversation', %s, true)", [conversation_id or ""])


def erase_agent_writes(db: Session, conversation_ids: list[str]) -> None:
    """Erase the memories, tasks, results and notes that the agents of `conversation_ids` wrote. `db` is unscoped."""
    writes = _match_tool_calls(db, conversation_ids) + db.fetch_named(_TAKE_RECORDED_WRITES, [conversation_ids])
    for entity, statement in _ERASE_STATEMENTS.items():
        if entity_ids := [write.entity_id for write in writes if write.entity == entity]:
            db.execute(statement, [entity_ids])


def _match_tool_calls(db: Session, conversation_ids: list[str]) -> list[Any]:
    """Return each write whose text is a whole argument of a tool call in `conversation_ids`.

    Many clients do not identify their conversation, so `agent_writes` can lack a write or misattribute it.
    """
    arguments = set().union(*_load_arguments(db, conversation_ids).values())
    if not arguments:
        return []
    matches = [
        (row, keys, set(row.writer_ids).difference(conversation_ids))
        for row in db.fetch_named(_UNSOURCED_WRITES, [conversation_ids])
        if (keys := arguments.intersection(map(normalize_phrase, row.texts)))
    ]
    other_arguments = _load_arguments(db, [writer_id for *_, writer_ids in matches for writer_id in writer_ids])
    return [
        row
        for row, keys, writer_ids in matches
        if not any(keys & other_arguments[writer_id] for writer_id in writer_ids)
    ]


def _load_arguments(db: Session, conversation_ids: Sequence[str]) -> defaultdict[str, set[str]]:
    """Return the normalized arguments of each conversation's calls to Throughline."""
    arguments: defaultdict[str, set[str]] = defaultdict(set)
    for call in db.fetch_named(_TOOL_CALLS, [conversation_ids]):
        values = _ARGUMENT_NAME.split(call.text)[1:] or [
            single_quoted or _ESCAPE.sub(lambda escape: " " if escape[1] in "nrt" else escape[1], double_quoted)
            for double_quoted, single_quoted in _QUOTED_STRING.findall(call.text)
        ]
        arguments[call.conversation_id].update(normalize_phrase(value) for value in values if value.strip())
    return arguments
