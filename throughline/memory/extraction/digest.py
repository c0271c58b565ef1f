"""Reduces a conversation to the messages that can hold a memory. The classifier and language models both read it."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from throughline.db.session import Session
from throughline.privacy.markers import EXTRACTION_PLACEHOLDER, EXTRACTION_REQUEST
from throughline.text.commit_messages import find_commit_message_spans

type Source = Literal["prompt", "answer", "plan", "reply", "commit"]

# Reading starts at the reply before the turn that contains `start`, which is that turn's context.
# A reply is final if the next prompt or reply is a prompt, or if there is none.
_CANDIDATES = """
    WITH turn AS (
        SELECT coalesce(max(position), 0) AS start FROM messages
        WHERE conversation_id = %(id)s AND position <= %(start)s AND kind = 'prompt' AND NOT rewound
    ), previous_turn AS (
        SELECT coalesce(max(position), 0) AS start FROM messages
        WHERE conversation_id = %(id)s AND position < (SELECT start FROM turn) AND kind = 'prompt' AND NOT rewound)
    SELECT m.id, m.position, m.at, m.kind, m.origin, m.text, coalesce(m.tool_name, '') AS tool_name, m.action,
           c.relation IS NOT DISTINCT FROM 'subagent' AS is_subagent
    FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE c.id = %(id)s AND m.position >= (SELECT start FROM previous_turn) AND m.position < %(stop)s AND NOT m.rewound
      AND CASE m.kind
          WHEN 'prompt' THEN true
          WHEN 'reply' THEN 'reply' IS DISTINCT FROM (
              SELECT kind FROM messages WHERE conversation_id = c.id AND position > m.position
                  AND kind IN ('prompt', 'reply') AND NOT rewound ORDER BY position LIMIT 1)
          WHEN 'tool_call' THEN m.tool_name LIKE '%%extract' OR m.text = %(placeholder)s
              OR m.action IN ('run', 'delegate') AND (m.text LIKE '%%commit%%' OR m.text LIKE '%%extract %%')
          WHEN 'tool_result' THEN m.tool_name ILIKE '%%plan%%' AND NOT m.failed
          WHEN 'injected' THEN left(m.text, 40) ILIKE '%%implement th%% plan:%%' END
    ORDER BY m.position
"""
_LAST_TURNS = """
    SELECT position, at, left(text, 2000) AS text FROM messages
    WHERE conversation_id = %s AND kind = 'prompt' AND origin = 'user' ORDER BY position DESC LIMIT 100
"""
_EXTRACTION_CANDIDATES = """
    SELECT coalesce(tool_name, '') AS tool_name, text FROM messages
    WHERE conversation_id = %(id)s AND position > %(start)s AND position < %(stop)s AND kind = 'tool_call'
      AND (tool_name LIKE '%%extract' OR text = %(placeholder)s OR action = 'run' AND text LIKE '%%extract %%')
"""
_APPROVED_PLAN = re.compile(
    r"(?:\A(?:Implement the following plan|PLEASE IMPLEMENT THIS PLAN)|^## Approved Plan[^\n:]*):\s*", re.MULTILINE
)
_EXTRACTION_COMMAND = re.compile(r"throughline\S*(?: --demo)? extract (?:next|submit)\b")
_EXTRACTION_SKILL = re.compile(r"\s*[/$]\S*throughline[\s:_]+extract\b")
_EXTRACTION_TOOL = re.compile(r"(?:.*throughline\W*_*)?extract", re.IGNORECASE)


@dataclass(frozen=True)
class DigestEntry:
    """One message of a digest."""

    conversation_id: str
    message_id: str
    position: int
    at: datetime
    source: Source
    # The whole prompt or reply; of a commit, its message; of a plan, its body.
    text: str
    # `messages.origin`, from which `text.provenance` derives the spans that the user typed.
    origin: str
    # For a prompt or an answer, the final reply that it follows.
    previous: DigestEntry | None = None

    @property
    def is_from_user(self) -> bool:
        return self.source in ("prompt", "answer")


@dataclass(frozen=True)
class FinalExtraction:
    """The extraction turns at the end of a conversation, which are not work on its project."""

    started_at: datetime
    is_whole_conversation: bool


@dataclass(frozen=True)
class _Message:
    id: str
    position: int
    at: datetime
    kind: str
    origin: str
    text: str
    tool_name: str
    action: str | None
    is_subagent: bool


def load_digest(db: Session, conversation_id: str, start: int, stop: int) -> list[DigestEntry]:
    """Return the prompts, answers, approved plans, final replies and commit messages at positions `start:stop`.

    A sub-agent contributes only its commits. The reply of a turn that ran `extract` is omitted, because it repeats
    memories that were drawn from other conversations.
    """
    entries = []
    previous_reply: DigestEntry | None = None
    is_extraction_turn = False
    parameters = {"id": conversation_id, "start": start, "stop": stop, "placeholder": EXTRACTION_PLACEHOLDER}
    for message in db.fetch_rows(_Message, _CANDIDATES, parameters):
        if message.kind == "prompt" and message.origin != "answer":
            is_extraction_turn = _is_extraction_request(message.text)
        is_extraction_turn |= message.kind == "tool_call" and _is_extraction_call(message.tool_name, message.text)
        is_extraction_turn |= message.text == EXTRACTION_PLACEHOLDER
        source, text = _get_content(message)
        is_omitted = source != "commit" and (message.is_subagent or is_extraction_turn)
        entry = None
        if text and not is_omitted:
            previous = previous_reply if source in ("prompt", "answer") else None
            entry = DigestEntry(
                conversation_id, message.id, message.position, message.at, source, text, message.origin, previous
            )
            entries.append(entry)
        if message.kind in ("prompt", "reply"):
            previous_reply = entry if source == "reply" else None
    return [entry for entry in entries if entry.position >= start]


def find_final_extraction(db: Session, conversation_id: str, stop: int) -> FinalExtraction | None:
    """Return the run of `extract` turns with which the conversation ends at position `stop`, if there is one."""
    started_at = None
    for prompt in db.fetch_named(_LAST_TURNS, [conversation_id]):
        parameters = {"id": conversation_id, "start": prompt.position, "stop": stop}
        calls = db.fetch_named(_EXTRACTION_CANDIDATES, parameters | {"placeholder": EXTRACTION_PLACEHOLDER})
        if not (
            _is_extraction_request(prompt.text) or any(_is_extraction_call(call.tool_name, call.text) for call in calls)
        ):
            return FinalExtraction(started_at, is_whole_conversation=False) if started_at else None
        started_at, stop = prompt.at, prompt.position
    return FinalExtraction(started_at, is_whole_conversation=True) if started_at else None


def _get_content(message: _Message) -> tuple[Source, str]:
    """Return the source that `message` belongs to and its text, which is empty if it adds nothing to a digest."""
    if message.kind == "reply":
        return "reply", message.text
    if message.kind == "tool_call":
        spans = find_commit_message_spans(message.text) if message.action == "run" else []
        return "commit", "\n\n".join(message.text[start:stop] for start, stop in spans)
    plan = _APPROVED_PLAN.search(message.text)
    if message.kind != "prompt" or (plan and plan.start() == 0):
        return "plan", message.text[plan.end() :] if plan else ""
    return "answer" if message.origin == "answer" else "prompt", "" if message.origin == "program" else message.text


def _is_extraction_request(prompt: str) -> bool:
    return EXTRACTION_REQUEST in prompt or bool(_EXTRACTION_SKILL.match(prompt))


def _is_extraction_call(tool_name: str, text: str) -> bool:
    return text == EXTRACTION_PLACEHOLDER or bool(
        _EXTRACTION_TOOL.fullmatch(tool_name) or _EXTRACTION_COMMAND.search(text)
    )
