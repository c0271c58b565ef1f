"""Loads recorded `run` and `edit` tool calls with their results."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from throughline.db.session import Session
from throughline.history.error_parser import extract_error_lines, has_failure
from throughline.history.shell_parser import ShellCommand, parse_shell_command
from throughline.privacy.sanitize import sanitize_unicode
from throughline.text.tokenizer import hash_term, tokenize_text

MessageRef = tuple[str, int]

# Maximum distance, in messages, between a call and its result when calls run in parallel.
MAX_RESULT_DISTANCE = 40
_MAX_TERM_COUNT = 24
_INCOMPLETE_RUN = re.compile(
    r"doesn't want to proceed|interrupted by user|rejected by user|aborted by user|requires approval"
    r"|Permission to use |running in (?:the )?background|Process running with session|is still running"
    r"|\A<tool_use_error>"
)
# Some tools reuse call ids, so a call is paired with the next result that has its `call_id`.
_CALLS_SQL = r"""
    SELECT c.conversation_id, c.position, c.id, c.at, c.action, left(c.text, 4000) AS text,
           coalesce(c.files, '{}') AS files, r.id AS result_id, r.position AS result_position, r.exit_code,
           coalesce(r.failed, false) AS is_marked_failed,
           CASE WHEN c.action = 'edit' OR r.id IS NULL THEN '' WHEN octet_length(r.text) <= 16000 THEN r.text
                ELSE left(r.text, 10000) || E'\n' || right(r.text, 6000) END AS output
    FROM unnest(%(ids)s::text[], %(firsts)s::int[], %(lasts)s::int[]) WITH ORDINALITY AS span (id, first, last, index)
    CROSS JOIN LATERAL (
        SELECT * FROM messages WHERE conversation_id = span.id AND position BETWEEN span.first AND span.last
          AND kind = 'tool_call' AND action IN ('run', 'edit') OFFSET 0) c
    LEFT JOIN LATERAL (
        SELECT * FROM messages r
        WHERE r.conversation_id = c.conversation_id AND r.position > c.position
          AND r.position <= c.position + %(distance)s AND r.call_id = c.call_id AND r.kind = 'tool_result'
        ORDER BY r.position LIMIT 1) r ON true
    ORDER BY span.index, c.position
"""
# SQL condition: tool call `m` failed. Some tools reuse call ids, so only the next matching result counts.
CALL_FAILED = t"""
    (m.failed OR coalesce((
        SELECT r.failed FROM messages r
        WHERE r.conversation_id = m.conversation_id AND r.call_id = m.call_id
          AND r.position BETWEEN m.position + 1 AND m.position + {MAX_RESULT_DISTANCE:l}
        ORDER BY r.position LIMIT 1), false))
"""
_RESULT_CALLS_SQL = """
    SELECT r.conversation_id, c.position
    FROM unnest(%s::text[], %s::int[]) WITH ORDINALITY AS ref (id, position, index),
    LATERAL (SELECT * FROM messages WHERE conversation_id = ref.id AND position = ref.position OFFSET 0) r,
    LATERAL (SELECT position, action FROM messages
             WHERE conversation_id = r.conversation_id AND position < r.position
               AND position >= r.position - %s AND call_id = r.call_id AND kind = 'tool_call'
             ORDER BY position DESC LIMIT 1) c
    WHERE c.action = 'run' ORDER BY index
"""


@dataclass(frozen=True)
class ToolCall:
    """A `run` or `edit` tool call joined with its result."""

    conversation_id: str
    position: int
    id: str
    at: datetime
    action: str
    text: str
    files: list[str]
    result_id: str | None
    result_position: int | None
    exit_code: int | None
    is_marked_failed: bool
    output: str

    @property
    def command(self) -> ShellCommand:
        """The parsed shell command; empty for an edit."""
        return parse_shell_command(self.text if self.action == "run" else "")

    @cached_property
    def outcome(self) -> str | None:
        """`passed` or `failed`; None for an edit, a read-only command, or a declined or unfinished run."""
        return self.exit_status if self.command.work_steps else None

    @property
    def exit_status(self) -> str | None:
        """Like `outcome`, but also defined for read-only commands."""
        if not self.result_id or _INCOMPLETE_RUN.search(self.output, 0, 400):
            return None
        if self.is_marked_failed:
            return "failed"
        # Errors in a read-only command's output come from the files that it prints.
        is_exit_code_unreliable = self.command.work_steps and (self.exit_code is None or self.command.hides_exit_code)
        return "failed" if is_exit_code_unreliable and has_failure(self.output) else "passed"

    @cached_property
    def errors(self) -> list[str]:
        """The error lines of a failed run, most specific first."""
        return extract_error_lines(self.output) if self.outcome == "failed" else []


@dataclass(frozen=True)
class CallContext:
    """The conversation, project and working directory of a tool call."""

    conversation_id: str
    tool: str
    project: str | None
    title: str
    cwd: str | None

    def to_relative_path(self, path: str) -> str:
        """Return `path` relative to `cwd`, or unchanged if it is outside `cwd`."""
        return path[len(self.cwd) + 1 :] if self.cwd and path.startswith((f"{self.cwd}/", f"{self.cwd}\\")) else path


def load_calls_between(db: Session, conversation_id: str, first: int, last: int) -> list[ToolCall]:
    """Load a conversation's calls from position `first` to `last`, inclusive."""
    return load_calls_in_ranges(db, [(conversation_id, first, last)])


def load_calls_at(db: Session, refs: list[MessageRef]) -> list[ToolCall]:
    """Load the calls at `refs`, in the same order."""
    return load_calls_in_ranges(db, [(conversation_id, position, position) for conversation_id, position in refs])


def load_calls_in_ranges(db: Session, ranges: list[tuple[str, int, int]]) -> list[ToolCall]:
    """Load the calls in each (conversation id, first position, last position) of `ranges`, in the same order."""
    if not ranges:
        return []
    ids, firsts, lasts = map(list, zip(*ranges, strict=True))
    params = {"ids": ids, "firsts": firsts, "lasts": lasts, "distance": MAX_RESULT_DISTANCE}
    return db.fetch_rows(ToolCall, _CALLS_SQL, params)


def load_runs_by_result(db: Session, result_refs: list[MessageRef]) -> list[ToolCall]:
    """Load the `run` calls whose results are at `result_refs`, in the same order."""
    if not result_refs:
        return []
    columns = map(list, zip(*result_refs, strict=True))
    return load_calls_at(db, db.execute(_RESULT_CALLS_SQL, [*columns, MAX_RESULT_DISTANCE]).fetchall())


def load_call_contexts(db: Session, conversation_ids: Iterable[str]) -> dict[str, CallContext]:
    """Load the context of each conversation, keyed by conversation id."""
    query = """
        SELECT c.id AS conversation_id, c.tool, p.name AS project, c.title, c.cwd
        FROM unnest(%s::text[]) AS requested (id),
        LATERAL (SELECT * FROM conversations WHERE id = requested.id OFFSET 0) c
        LEFT JOIN projects p ON p.id = c.project_id
    """
    contexts = db.fetch_with_generic_plan(CallContext, query, [list(set(conversation_ids))])
    return {context.conversation_id: context for context in contexts}


def compute_term_ids(text: str) -> list[int]:
    """Hash the first `_MAX_TERM_COUNT` distinct query terms of `text`."""
    return [hash_term(term) for term in dict.fromkeys(tokenize_text(sanitize_unicode(text[:2000]), as_query=True))][
        :_MAX_TERM_COUNT
    ]


def find_messages_with_terms(
    db: Session, terms: list[int], kinds: list[str], limit: int, min_match_count: int | None = None
) -> list[MessageRef]:
    """Find the newest `limit` messages that contain `min_match_count` of `terms` (default: all)."""
    if not terms:
        return []
    query = "SELECT * FROM find_messages_with_terms(%s::int[], %s::int, %s, %s::int)"
    return db.execute(query, [terms, min_match_count or len(terms), kinds, limit]).fetchall()
