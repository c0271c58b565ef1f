"""Reconstructs a handoff from a conversation's messages, without a language model."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string.templatelib import Template

from throughline.continuity.agents.prompts import ALL_PROMPTS
from throughline.continuity.codebase.checkouts import Checkout, find_checkout, hash_file
from throughline.continuity.handoffs.progress import (
    TaskEvent,
    describe_failure,
    describe_last_test,
    extract_next_steps,
    list_unfinished_items,
)
from throughline.continuity.handoffs.requests import Prompt, extract_request, summarize_requests
from throughline.continuity.schemas import Handoff, HandoffFile
from throughline.db.session import Session
from throughline.history.fix_detection import MAX_FIX_DISTANCE
from throughline.history.shipped import format_commit, format_pull_request, load_shipped_work
from throughline.history.tool_calls import CALL_FAILED, MAX_RESULT_DISTANCE, load_calls_at, load_calls_between
from throughline.memory.extraction.digest import find_final_extraction
from throughline.projects.identity import identify_project
from throughline.text.formatting import truncate_sentences
from throughline.text.sentences import split_sentences, strip_markdown
from throughline.text.validation import MAX_ITEM_COUNT

_MAX_FIELD_LENGTH = 600
_MAX_QUOTE_LENGTH = 100
_MAX_TEST_CANDIDATE_COUNT = 20
_ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:")
# An edit is recorded just before it reaches the disk, and a formatter may follow it.
_EDIT_GRACE_PERIOD = timedelta(seconds=30)
# An unanswered prompt this recent may be the calling agent's own, if its conversation is unknown.
_LIVE_PROMPT_AGE = timedelta(minutes=2)

_CONVERSATIONS = """
    SELECT c.id, c.tool, c.title, c.cwd, c.ended_at, c.project_id, p.name AS project, c.next_position
    FROM conversations c LEFT JOIN projects p ON p.id = c.project_id
    WHERE c.id = %(id)s OR %(id)s::text IS NULL AND c.relation IS DISTINCT FROM 'subagent'
      AND c.id IS DISTINCT FROM %(excluded_id)s AND c.project_id IS NOT NULL
    ORDER BY c.ended_at DESC, c.id LIMIT 10
"""
# A fork stores only its own messages, so its work includes its ancestors' messages up to the fork's start.
_FAMILY = """
    WITH RECURSIVE lineage AS (
        SELECT id, parent_id, relation, started_at, NULL::timestamptz AS until, 0 AS depth
        FROM conversations WHERE id = %s
        UNION ALL
        SELECT c.id, c.parent_id, c.relation, c.started_at, lineage.started_at, depth + 1
        FROM conversations c JOIN lineage ON c.id = lineage.parent_id AND lineage.relation <> 'subagent' AND depth < 20)
    SELECT id, until, depth, false AS is_subagent FROM lineage
    UNION ALL SELECT c.id, until, depth, true FROM conversations c JOIN lineage ON c.parent_id = lineage.id
    WHERE c.relation = 'subagent'
    ORDER BY depth DESC
"""
_DECISIONS = """
    SELECT text FROM memory_chunks WHERE conversation_id = ANY (%s) AND category = 'decision' AND status = 'active'
    ORDER BY said_at DESC, id LIMIT 10
"""


@dataclass(frozen=True)
class _Conversation:
    id: str
    tool: str
    title: str
    cwd: str | None
    ended_at: datetime
    project_id: str | None
    project: str | None
    next_position: int


@dataclass(frozen=True)
class _FamilyMember:
    id: str
    until: datetime | None
    depth: int
    is_subagent: bool


@dataclass(frozen=True)
class _LastMessage:
    kind: str
    action: str | None
    text: str
    files: list[str] | None


def reconstruct_handoff(
    db: Session,
    conversation_id: str | None = None,
    *,
    excluded_conversation_id: str | None = None,
    cwd: Path | None = None,
) -> Handoff | None:
    """Build a handoff from `conversation_id`, else from the latest conversation with a goal or agent activity.

    The conversation `excluded_conversation_id` is skipped, and so is a final run of `extract`. Return None if none in
    scope qualifies.
    """
    params = {"id": conversation_id, "excluded_id": excluded_conversation_id}
    for conversation in db.fetch_rows(_Conversation, _CONVERSATIONS, params):
        family = db.fetch_rows(_FamilyMember, _FAMILY, [conversation.id])
        if not conversation_id and (
            extraction := find_final_extraction(db, conversation.id, conversation.next_position)
        ):
            if extraction.is_whole_conversation:
                continue
            until = extraction.started_at - timedelta.resolution
            family = [replace(member, until=member.until or until) for member in family]
        prompts = _load_prompts(db, family)
        may_be_caller = (
            db.caller.agent
            and not excluded_conversation_id
            and datetime.now(UTC) - conversation.ended_at < _LIVE_PROMPT_AGE
        )
        has_goal = not may_be_caller and any(prompt.states_goal for prompt in prompts)
        handoff, has_activity = _build_handoff(db, conversation, family, prompts, cwd)
        if has_activity or has_goal or (conversation_id and handoff.summary):
            return handoff
    return None


def _build_handoff(
    db: Session, conversation: _Conversation, family: list[_FamilyMember], prompts: list[Prompt], cwd: Path | None
) -> tuple[Handoff, bool]:
    """Return the handoff, and whether the agent replied, planned, edited or ran anything that it records."""
    lineage = [member for member in family if not member.is_subagent]
    last_message = _load_last_message(db, lineage, ["prompt", "reply", "tool_call"])
    last_reply = _load_last_message(db, lineage, ["reply"])
    plan_items = list_unfinished_items(_load_task_events(db, lineage))[:MAX_ITEM_COUNT]
    open_items = [item.text for item in plan_items]
    if last_message and last_message.kind == "reply":
        open_items += extract_next_steps(last_message.text)
    end = conversation.next_position
    failure = describe_failure(load_calls_between(db, conversation.id, end - MAX_FIX_DISTANCE, end))
    identity = identify_project(conversation.cwd)
    roots = identity.directory if identity else None, conversation.cwd
    paths = [_strip_root(path, *roots) for path in _load_edited_paths(db, family)]
    checkout = (
        find_checkout(db, conversation.project_id, cwd, conversation.cwd) if paths and conversation.project_id else None
    )
    summary = summarize_requests(prompts, conversation.title) | {
        "Last reply": last_reply and _extract_prose(last_reply.text),
        "Stopped": last_message and _describe_interruption(last_message, prompts),
    }
    in_progress = [item.text for item in plan_items if item.is_started]
    if not in_progress and last_message and last_message.kind == "tool_call":
        in_progress = _describe_action(last_message, roots)
    branch, commits, pull_requests = _load_shipped_lines(db, lineage)
    handoff = Handoff(
        id=None,
        name=None,
        project=conversation.project,
        project_id=conversation.project_id,
        summary="\n".join(f"{label}: {_shorten_field(text)}" for label, text in summary.items() if text),
        decisions=db.fetch_column(_DECISIONS, [[member.id for member in lineage]]),
        open_items=list(map(_shorten_field, open_items[:MAX_ITEM_COUNT])),
        failing_command=failure,
        files=[
            _inspect_edited_file(path, checkout, conversation.ended_at)
            for path in sorted(paths, key=lambda path: bool(_ABSOLUTE_PATH.match(path)))
        ],
        folder=str(checkout.root) if checkout else roots[0],
        author="agent",
        tool=conversation.tool,
        reconstructed=True,
        conversation_id=conversation.id,
        saved_at=conversation.ended_at,
        branch=branch,
        commits=commits,
        pull_requests=pull_requests,
        last_test=_load_last_test(db, family),
        in_progress=list(map(_shorten_field, in_progress)),
    )
    return handoff, bool(last_reply or plan_items or paths or failure or commits or handoff.last_test)


def _select_messages(family: list[_FamilyMember]) -> Template:
    """Return a FROM item `m` with the messages of `family`, and `f.depth`."""
    ids, cutoffs = [member.id for member in family], [member.until for member in family]
    return t"""
        unnest({ids}::text[], {cutoffs}::timestamptz[], {[member.depth for member in family]}::int[])
            AS f (id, until, depth)
        JOIN messages m ON m.conversation_id = f.id COLLATE "C" AND (m.at > f.until) IS NOT TRUE
    """


def _load_prompts(db: Session, family: list[_FamilyMember]) -> list[Prompt]:
    messages = _select_messages([member for member in family if not member.is_subagent])
    query = t"""
        SELECT left(text, 16000) AS text, names_task(text) FROM {messages:q}
        WHERE kind = 'prompt' AND origin = 'user' AND NOT gone AND NOT text ^@ ANY ({list(ALL_PROMPTS)}::text[])
        ORDER BY depth DESC, position
    """
    return db.fetch_rows(Prompt, query)


def _load_last_message(db: Session, lineage: list[_FamilyMember], kinds: list[str]) -> _LastMessage | None:
    query = t"""
        SELECT kind, action, left(text, 16000) AS text, files FROM {_select_messages(lineage):q}
        WHERE kind = ANY ({kinds}::text[]) ORDER BY gone, depth, position DESC LIMIT 1
    """
    return next(iter(db.fetch_rows(_LastMessage, query)), None)


def _load_task_events(db: Session, lineage: list[_FamilyMember]) -> list[TaskEvent]:
    query = t"""
        SELECT tool_name, text, CASE WHEN tool_name = 'TaskCreate' THEN (
            SELECT r.text FROM messages r WHERE r.conversation_id = m.conversation_id AND r.call_id = m.call_id
              AND r.position BETWEEN m.position + 1 AND m.position + {MAX_RESULT_DISTANCE:l} LIMIT 1) END AS result
        FROM {_select_messages(lineage):q}
        WHERE kind = 'tool_call' AND (action = 'plan' OR tool_name IN ('TaskCreate', 'TaskUpdate')) AND NOT rewound
        ORDER BY depth DESC, position
    """
    return db.fetch_rows(TaskEvent, query)


def _load_edited_paths(db: Session, family: list[_FamilyMember]) -> list[str]:
    return db.fetch_column(t"""
        SELECT path FROM {_select_messages(family):q}, unnest(files) AS path
        WHERE kind = 'tool_call' AND action = 'edit' AND NOT {CALL_FAILED:q}
        GROUP BY path ORDER BY max(at) DESC, path LIMIT {MAX_ITEM_COUNT:l}
    """)


def _load_last_test(db: Session, family: list[_FamilyMember]) -> str | None:
    messages = _select_messages(family)
    references = db.execute(t"""
        SELECT conversation_id, position FROM {messages:q}
        WHERE kind = 'tool_call' AND action = 'run' AND left(text, 4000) ~ 'test|jest|mocha|rspec|phpunit|[tn]ox|bats'
        ORDER BY at DESC, position DESC LIMIT {_MAX_TEST_CANDIDATE_COUNT:l}
    """).fetchall()
    if not references:
        return None
    last_edit_at = db.fetch_value(t"SELECT max(at) FROM {messages:q} WHERE kind = 'tool_call' AND action = 'edit'")
    return describe_last_test(load_calls_at(db, references[::-1]), last_edit_at)


def _load_shipped_lines(db: Session, lineage: list[_FamilyMember]) -> tuple[str | None, list[str], list[str]]:
    """Return the current branch, the commits and the pull requests, oldest first."""
    shipped = load_shipped_work(db, [member.id for member in lineage])
    commits, pull_requests = [], []
    for member in lineage:
        until = member.until or datetime.max.replace(tzinfo=UTC)
        commits += [format_commit(commit) for commit in shipped[member.id].commits if commit.at <= until]
        pull_requests += [format_pull_request(pull) for pull in shipped[member.id].pull_requests if pull.at <= until]
    branches = [branch for member in lineage for branch in shipped[member.id].branches]
    return (
        branches[-1] if branches else None,
        list(map(_shorten_field, commits[-MAX_ITEM_COUNT:])),
        list(map(_shorten_field, pull_requests[-MAX_ITEM_COUNT:])),
    )


def _shorten_field(text: str) -> str:
    return truncate_sentences(text, _MAX_FIELD_LENGTH)


def _extract_prose(reply: str) -> str:
    """Return the sentences of `reply` on one line, without headings, tables and code blocks."""
    sentences = [sentence.text for sentence in split_sentences(reply)]
    terminated = (text if text.endswith((*".!?:。！？",)) else f"{text};" for text in sentences[:-1])
    return " ".join([*terminated, *sentences[-1:]]) or strip_markdown(reply)


def _describe_interruption(last_message: _LastMessage, prompts: list[Prompt]) -> str | None:
    if last_message.kind == "prompt" and len(prompts) > 1:
        return f"before answering “{truncate_sentences(extract_request(prompts[-1]), _MAX_QUOTE_LENGTH)}”"
    if last_message.kind == "prompt":
        return "before the first reply"
    return "in mid-work, with no closing reply" if last_message.kind == "tool_call" else None


def _describe_action(call: _LastMessage, roots: tuple[str | None, ...]) -> list[str]:
    if call.action == "run":
        return [f"Running `{truncate_sentences(call.text, _MAX_QUOTE_LENGTH)}`"]
    verb = {"edit": "Editing", "read": "Reading"}.get(call.action or "")
    return [f"{verb} {_strip_root(path, *roots)}" for path in (call.files or [])[:3] if verb]


def _strip_root(path: str, *roots: str | None) -> str:
    for root in filter(None, roots):
        if path.startswith((f"{root}/", f"{root}\\")):
            return path[len(root) + 1 :].replace("\\", "/")
    return path


def _inspect_edited_file(path: str, checkout: Checkout | None, ended_at: datetime) -> HandoffFile:
    """Return the file's state, judged by mtime because transcripts contain no hashes."""
    real_path = replace(checkout, cwd=checkout.root).resolve_path(path) if checkout else None
    if not real_path:
        return HandoffFile(path, None)
    if not (digest := hash_file(real_path)):
        return HandoffFile(path, None, "missing")
    is_newer = real_path.stat().st_mtime > (ended_at + _EDIT_GRACE_PERIOD).timestamp()
    return HandoffFile(path, digest, "changed" if is_newer else "unchanged")
