"""Finds the conversations that edited or mentioned a path, with the rationale for each."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.history.rationale import Rationale, Utterance, load_nearby_replies, select_rationale
from throughline.history.shipped import Commit, PullRequest
from throughline.history.tool_calls import (
    MAX_RESULT_DISTANCE,
    CallContext,
    compute_term_ids,
    find_messages_with_terms,
    load_call_contexts,
)
from throughline.privacy.sanitize import sanitize_unicode
from throughline.text.formatting import truncate_text

_MAX_MESSAGE_COUNT = 1500
_MENTIONS_SQL = """
    SELECT m.conversation_id, m.position, m.id, m.kind, m.at, coalesce(m.files, '{}') AS files,
           CASE WHEN m.action = 'edit' THEN left(m.text, 600)
                ELSE substr(m.text, greatest(strpos(m.text, %(name)s) - 400, 1), 1200) END AS text
    FROM unnest(%(ids)s::text[], %(positions)s::int[]) AS asked (id, position),
    LATERAL (SELECT * FROM messages WHERE conversation_id = asked.id AND position = asked.position OFFSET 0) m
    WHERE CASE WHEN m.kind <> 'tool_call' THEN strpos(m.text, %(name)s) > 0
               WHEN m.action = 'edit' THEN NOT coalesce((
                   SELECT failed FROM messages r WHERE r.conversation_id = m.conversation_id AND r.position > m.position
                   AND r.position <= m.position + %(distance)s AND r.call_id = m.call_id
                   ORDER BY position LIMIT 1
               ), false) END
    ORDER BY m.position
"""
_REQUEST_SQL = """
    SELECT left(text, 400) FROM messages WHERE conversation_id = %s AND position <= %s AND kind = 'prompt'
    ORDER BY origin <> 'answer' AND names_task(text) DESC, length(left(text, 20)) DESC, position DESC LIMIT 1
"""


@dataclass(frozen=True)
class BlameEntry:
    """One conversation's part in a path, commit, pull request or line."""

    conversation_id: str
    tool: str
    project: str | None
    title: str
    # The commit or pull request, else the last edit, else the last mention.
    message_id: str
    at: datetime
    files: list[str]
    edits: int
    mentions: int
    # The user's prompt, and the rationale given for the change.
    request: str | None
    reason: Rationale | None
    # The evidence: "path", "hash", "subject", "pull_request", "branch" (of a pull request), "patch" or "line".
    matched_by: str = "path"
    commit: Commit | None = None
    pull_request: PullRequest | None = None


@dataclass(frozen=True)
class _Mention:
    conversation_id: str
    position: int
    id: str
    kind: str
    at: datetime
    files: list[str]
    text: str


def blame_path(db: Session, path: str, limit: int = 10) -> list[BlameEntry]:
    """List the conversations that edited or mentioned `path`: those with edits first, then newest first.

    `path` is an absolute path, or a path suffix, which matches in any checkout.
    """
    path = sanitize_unicode(path).replace("\\", "/").removeprefix("./").rstrip("/")
    name = path.rpartition("/")[2]
    if not (terms := compute_term_ids(name)):
        raise InvalidInputError("`path` has no searchable term; expected a file name or path.")
    refs = find_messages_with_terms(
        db, compute_term_ids("/".join(path.split("/")[-2:])), ["tool_call"], _MAX_MESSAGE_COUNT
    )
    refs += find_messages_with_terms(db, terms, ["prompt", "reply"], _MAX_MESSAGE_COUNT)
    params = {"name": name, "ids": [id_ for id_, _ in refs], "positions": [position for _, position in refs]}
    mentions = db.fetch_rows(_Mention, _MENTIONS_SQL, params | {"distance": MAX_RESULT_DISTANCE})
    contexts = load_call_contexts(db, (mention.conversation_id for mention in mentions))
    path_pattern = re.compile(rf"(?<![\w./-])[\w./-]*?(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)")
    mentions = _drop_same_name_files(path, mentions, contexts)
    mentions_by_conversation: dict[str, list[_Mention]] = defaultdict(list)
    for mention in mentions:
        if mention.kind == "tool_call":
            is_match = any(is_within_path(other_path, path) for other_path in mention.files)
        else:
            is_match = any(_refers_to_path(other_path, path) for other_path in path_pattern.findall(mention.text))
        if is_match:
            mentions_by_conversation[mention.conversation_id].append(mention)
    ranked = sorted(
        mentions_by_conversation.values(),
        key=lambda group: (bool(_filter_edits(group)), _get_last_mention(group).at),
        reverse=True,
    )
    return [_build_entry(db, path, group, contexts[group[0].conversation_id]) for group in ranked[:limit]]


def load_request(db: Session, conversation_id: str, position: int) -> str | None:
    """Return the start of the last prompt up to `position`, preferring one that names a task."""
    request = db.fetch_value(_REQUEST_SQL, [conversation_id, position])
    return truncate_text(request, 200) if request else None


def to_repository_path(path: str, cwd: Path) -> str:
    """Make `path` relative to its local repository root, if it has one, so that it matches in other checkouts."""
    file = Path(os.path.normpath(cwd / os.path.expanduser(sanitize_unicode(path))))
    if not os.path.isabs(path) and not path.startswith(("..", "~")) and not os.path.exists(file):
        return path
    root = next((directory for directory in file.parents if os.path.exists(directory / ".git")), None)
    return file.relative_to(root).as_posix() if root else str(file)


def _drop_same_name_files(path: str, mentions: list[_Mention], contexts: dict[str, CallContext]) -> list[_Mention]:
    """Drop suffix matches if `path` has an exact match, so that README.md does not also match docs/README.md."""

    def list_relative_paths(mention: _Mention) -> list[str]:
        return [contexts[mention.conversation_id].to_relative_path(file) for file in mention.files]

    if not any(path in list_relative_paths(mention) for mention in mentions):
        return mentions
    return [
        replace(
            mention,
            files=[
                file
                for file, relative_path in zip(mention.files, list_relative_paths(mention), strict=True)
                if relative_path in (path, file)
            ],
        )
        for mention in mentions
    ]


def _has_path_suffix(path: str, suffix: str) -> bool:
    return path == suffix or f"/{path}".endswith("/" + suffix.removeprefix("./"))


def _refers_to_path(mentioned_path: str, path: str) -> bool:
    """Return whether `mentioned_path` refers to `path`.

    It may omit parent directories, but a bare word such as `cli` does not match `src/cli`.
    """
    return is_within_path(mentioned_path, path) or (
        _has_path_suffix(path, mentioned_path) and not mentioned_path.isalnum()
    )


def is_within_path(recorded_path: str, path: str) -> bool:
    """Return whether `recorded_path` is the file `path` or is inside the directory `path`."""
    return f"/{path.removeprefix('/')}/" in "/" + recorded_path.replace("\\", "/") + "/"


def _filter_edits(mentions: list[_Mention]) -> list[_Mention]:
    return [mention for mention in mentions if mention.kind == "tool_call"]


def _get_last_mention(mentions: list[_Mention]) -> _Mention:
    return (_filter_edits(mentions) or mentions)[-1]


def _build_entry(db: Session, path: str, mentions: list[_Mention], context: CallContext) -> BlameEntry:
    edits, last, name = _filter_edits(mentions), _get_last_mention(mentions), path.rpartition("/")[2]
    lines = [
        Utterance(mention.id, mention.position, mention.kind, line)
        for mention in mentions
        if mention.kind != "tool_call"
        for line in mention.text.splitlines()
        if name in line
    ]
    replies = load_nearby_replies(db, context.conversation_id, last.position) if edits else []
    return BlameEntry(
        context.conversation_id,
        context.tool,
        context.project,
        context.title,
        last.id,
        last.at,
        sorted({context.to_relative_path(file) for edit in edits for file in edit.files if is_within_path(file, path)}),
        len(edits),
        len(mentions) - len(edits),
        load_request(db, context.conversation_id, last.position),
        select_rationale(replies + lines, f"{name} {last.text if edits else ''}", needs_cause=False),
    )
