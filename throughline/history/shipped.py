"""Lists the branches, commits and pull requests of conversations.

They are parsed on demand from the tool calls in the partial index `git_calls`. Nothing is stored twice, so they follow
`forget`, redaction and scope.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from throughline.db.conversation_cache import ConversationCache
from throughline.db.session import Session
from throughline.history.git_commands import GitEvents, ParsedPullRequest, parse_git_events
from throughline.history.tool_calls import MAX_RESULT_DISTANCE

_TEMPORARY_PATH = re.compile(r"(?:/private)?/(?:tmp|var/folders)\b|\$\(mktemp\b")
_DIRECTORY_OR_ASSIGNMENT = re.compile(r"""(?:\b(?:cd|pushd|git -C) +|\b(?P<name>\w+)=)[\\"']*(?P<path>[^\s;&|]+)""")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_CONVERSATIONS_SQL = """
    SELECT id, revision, branch, CASE WHEN relation = 'subagent' THEN parent_id END AS parent_id
    FROM conversations
    WHERE id IN (SELECT unnest(%(ids)s::text[]))
       OR relation = 'subagent' AND parent_id IN (SELECT unnest(%(ids)s::text[]))
"""
_GIT_CALLS_SQL = r"""
    SELECT c.id AS conversation_id, c.cwd, m.id AS message_id, m.at, m.position, m.tool_name,
           left(m.text, 20000) AS text, r.failed,
           CASE WHEN octet_length(r.text) <= 16000 THEN r.text
                ELSE left(r.text, 8000) || E'\n' || right(r.text, 8000) END AS output
    FROM conversations c JOIN messages m ON m.conversation_id = c.id, LATERAL (
        SELECT text, failed FROM messages
        WHERE conversation_id = m.conversation_id AND position > m.position AND position <= m.position + %(distance)s
          AND call_id = m.call_id AND kind = 'tool_result' ORDER BY position LIMIT 1) r
    WHERE is_git_call(m.kind, m.action, m.tool_name, m.text) AND (%(ids)s::text[] IS NULL OR c.id = ANY (%(ids)s))
      AND (%(patterns)s::text[] IS NULL OR m.text LIKE ANY (%(patterns)s) OR r.text LIKE ANY (%(patterns)s))
    ORDER BY m.at, m.position
"""


@dataclass(frozen=True)
class Commit:
    """A commit that a tool call made."""

    # Abbreviated as git printed it. None if the recorded output lacks it, as after `--quiet` or a verbose hook.
    hash: str | None
    subject: str
    body: str
    branch: str | None
    message_id: str
    at: datetime


@dataclass(frozen=True)
class PullRequest:
    """A pull request that a conversation opened or merged."""

    number: int
    # These three are None if the conversation only merged it.
    url: str | None
    title: str | None
    branch: str | None
    is_merged: bool
    message_id: str
    at: datetime


@dataclass
class ShippedWork:
    """A conversation's branches, commits and pull requests, oldest first."""

    branches: list[str] = field(default_factory=list)
    commits: list[Commit] = field(default_factory=list)
    pull_requests: list[PullRequest] = field(default_factory=list)


@dataclass(frozen=True)
class _GitCall:
    message_id: str
    at: datetime
    position: int
    events: GitEvents


def load_shipped_work(db: Session, conversation_ids: Iterable[str]) -> dict[str, ShippedWork]:
    """Return the shipped work of each conversation, by id. An amended commit is listed once, as its last version.

    A sub-agent's work counts for its parent, unless `conversation_ids` has the sub-agent but not the parent.
    """
    ids = list(set(conversation_ids))
    shipped = {conversation_id: ShippedWork() for conversation_id in ids}
    conversations = db.fetch_named(_CONVERSATIONS_SQL, {"ids": ids})
    calls_by_id = _call_cache.load_items(db, {conversation.id: conversation.revision for conversation in conversations})
    calls = []
    for conversation in conversations:
        if conversation.id in shipped and conversation.branch not in (None, "", "HEAD"):
            shipped[conversation.id].branches.append(conversation.branch)
        work = shipped.get(conversation.parent_id) or shipped[conversation.id]
        calls += [(work, call) for call in calls_by_id[conversation.id]]
    for work, call in sorted(calls, key=lambda pair: (pair[1].at, pair[1].position)):
        _record_call(work, call, fold_amends=True)
    return shipped


def search_shipped_work(db: Session, substrings: Sequence[str]) -> dict[str, ShippedWork]:
    """Return, by conversation id, the work of the calls whose command or output contains one of `substrings`."""
    # Quoting and escaping change how punctuation appears in a command, so it matches anything.
    patterns = ["%" + re.sub(r"[\\%_\"'`$!]", "%", substring) + "%" for substring in substrings]
    shipped: dict[str, ShippedWork] = {}
    for conversation_id, call in _load_git_calls(db, None, patterns):
        _record_call(shipped.setdefault(conversation_id, ShippedWork()), call, fold_amends=False)
    return shipped


def format_commit(commit: Commit) -> str:
    """Format `commit` like `git log --oneline`."""
    return f"{commit.hash[:7]} {commit.subject}" if commit.hash else commit.subject


def format_pull_request(pull_request: PullRequest) -> str:
    """Format `pull_request` as, for example, "#96 Add retries (merged)"."""
    parts = [f"#{pull_request.number}", pull_request.title, "(merged)" if pull_request.is_merged else None]
    return " ".join(filter(None, parts))


def _load_git_calls(
    db: Session, ids: list[str] | None, patterns: list[str] | None = None
) -> Iterator[tuple[str, _GitCall]]:
    for row in db.fetch_named(_GIT_CALLS_SQL, {"ids": ids, "patterns": patterns, "distance": MAX_RESULT_DISTANCE}):
        # An agent's experiments in a temporary repository are not the project's history.
        if not _ends_in_temporary_directory(row.text.partition("git commit")[0]) or _TEMPORARY_PATH.match(
            row.cwd or ""
        ):
            events = parse_git_events(row.tool_name, row.text, row.output, failed=row.failed)
            yield row.conversation_id, _GitCall(row.message_id, row.at, row.position, events)


_call_cache = ConversationCache(_load_git_calls)


def _ends_in_temporary_directory(script: str) -> bool:
    """Return whether the last directory that `script` enters is temporary, following its variable assignments."""
    temporary_variables, is_temporary = {"TMPDIR"}, False
    for match in _DIRECTORY_OR_ASSIGNMENT.finditer(script):
        variable = _VARIABLE.match(match["path"])
        is_temporary_path = variable[1] in temporary_variables if variable else _TEMPORARY_PATH.match(match["path"])
        if match["name"]:
            temporary_variables.update([match["name"]] if is_temporary_path else [])
        elif match["path"][0] in "/~$-":
            is_temporary = bool(is_temporary_path)
    return is_temporary


def _record_call(work: ShippedWork, call: _GitCall, *, fold_amends: bool) -> None:
    events = call.events
    for branch in events.branches:
        work.branches = [*(other for other in work.branches if other != branch), branch]
    for parsed in events.commits:
        subject, _, body = parsed.message.partition("\n")
        commit = Commit(parsed.hash, subject.strip(), body.strip(), parsed.branch, call.message_id, call.at)
        previous = work.commits[-1] if fold_amends and work.commits else None
        # The same subject after a commit without a hash is a retry: a hook had rejected the first attempt.
        if previous and (parsed.is_amend or (previous.subject == commit.subject and not previous.hash)):
            work.commits.pop()
            commit = replace(commit, body=commit.body or (previous.body if previous.subject == commit.subject else ""))
        work.commits.append(commit)
    for pull_request in events.pull_requests:
        _record_pull_request(work, pull_request, call)


def _record_pull_request(work: ShippedWork, parsed: ParsedPullRequest, call: _GitCall) -> None:
    pull_requests = work.pull_requests
    for index, existing in reversed(list(enumerate(pull_requests))):
        if parsed.is_merge and parsed.number in (None, existing.number):
            pull_requests[index] = replace(existing, is_merged=True)
            return
    if parsed.number:
        branch = parsed.branch or (work.branches[-1] if work.branches and not parsed.is_merge else None)
        pull_requests.append(
            PullRequest(parsed.number, parsed.url, parsed.title, branch, parsed.is_merge, call.message_id, call.at)
        )
