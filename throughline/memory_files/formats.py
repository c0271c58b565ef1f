"""Selects the statements that are memories, for each file format."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from throughline.memory_files.markdown import Document, Span, Statement, is_injected_text
from throughline.text.sentences import strip_markdown

_MAX_BODY_LENGTH = 4000
_MAX_PLAIN_LIST_LENGTH = 8
_MIN_DETAILED_DESCRIPTION_LENGTH = 80
# A note of type "feedback" records a correction. One of type "reference" is needed only on demand.
_IMPORTANCE_BY_TYPE = {"feedback": 3, "reference": 1}
_INDEX_ENTRY = re.compile(r"\[[^\]\n]*\]\((?:\./)?(?P<target>[^()\s]+\.md)\)\s*(?:[—–:-]+\s*(?P<summary>.+))?", re.S)
_PATH_PATTERN = re.compile(r"""(?!-\s)(?:[^\s,"'\[\]{}]|\{[^{}]*\})+""")
_CODEX_SECTION = re.compile(r"(?i)preference|knowledge|failure|general tips|learning|decision")
_CODEX_DIRECTORY = re.compile(r"applies_to:.*?\bcwd=`?([^;`]+)|cwd:\s*(.+)")
_CODEX_THREAD = re.compile(r"thread_id:\s*(\S+)")
_CODEX_TASK_LABELS = re.compile(r"(?: ?\[Tasks? \d[\d, ]*\])+$")


@dataclass(frozen=True)
class Entry:
    """One memory in a file."""

    text: str
    span: Span
    body: str | None = None
    category: str | None = None
    importance: int = 2
    # The directory that it applies to, if the file names one.
    directory: str | None = None
    # The client's id of the conversation that it was learned in.
    origin_native_id: str | None = None
    modified_at: datetime | None = None
    path_patterns: list[str] = field(default_factory=list)
    # Other lines that summarize it: its description, and its line in the index.
    summaries: list[tuple[Path, Span]] = field(default_factory=list)


# Receives a file's path, and every parsed file of its store.
type EntryParser = Callable[[Path, Mapping[Path, Document]], Iterator[Entry]]


def parse_instructions(path: Path, documents: Mapping[Path, Document]) -> Iterator[Entry]:
    """Yield every statement, with the `globs` of a Cursor or Windsurf rule, or the `paths` of a Claude Code rule."""
    document = documents[path]
    patterns = _PATH_PATTERN.findall(document.get_field("globs") or document.get_field("paths"))
    for statement in document.statements:
        yield Entry(statement.text, statement.span, path_patterns=patterns)


def parse_notes(path: Path, documents: Mapping[Path, Document]) -> Iterator[Entry]:
    """Yield one entry for a file with front matter, and every statement of any other. Index lines are omitted."""
    document = documents[path]
    statements = [
        statement
        for statement in document.statements
        if not ((link := _INDEX_ENTRY.match(statement.span.quote)) and path.parent / link["target"] != path)
    ]
    origin = document.get_field("originSessionId") or None
    modified_at = _parse_timestamp(document.get_field("modified"))
    if "description" not in document.front_matter or _is_plain_list(statements):
        for statement in statements:
            yield Entry(statement.text, statement.span, origin_native_id=origin, modified_at=modified_at)
        return
    description = document.front_matter["description"]
    summaries = list(_find_index_lines(path, documents))
    first_line = next((number for number, line in enumerate(document.lines, 1) if line.strip()), None)
    if statements and statements[0].span.line == first_line and not _is_preamble(statements[0], document):
        text, span = statements[0].text, statements[0].span
        summaries.append((path, description))
    elif statements and " " in document.get_field("description"):
        text, span = strip_markdown(document.get_field("description")), description
    else:
        return
    body = "\n".join(line for line in document.lines if not is_injected_text(line)).strip()
    yield Entry(
        text,
        span,
        body=body[:_MAX_BODY_LENGTH] if body != span.quote else None,
        category="reference" if document.get_field("type") == "reference" else None,
        importance=_IMPORTANCE_BY_TYPE.get(document.get_field("type"), 2),
        origin_native_id=origin,
        modified_at=modified_at,
        summaries=summaries,
    )


def parse_codex_memory(path: Path, documents: Mapping[Path, Document]) -> Iterator[Entry]:
    """Yield the preferences and lessons in a Codex file, each with the directory of its task group or thread."""
    document = documents[path]
    statements_by_line = {statement.span.line: statement for statement in document.statements}
    directory = thread_id = None
    for number, line in enumerate(document.lines, 1):
        if line.startswith("# Task Group"):
            directory = ""
        elif match := _CODEX_DIRECTORY.match(line):
            directory = (match[1] or match[2]).strip()
        elif match := _CODEX_THREAD.match(line):
            thread_id = match[1]
        elif (statement := statements_by_line.get(number)) and _is_codex_lesson(statement):
            text = _CODEX_TASK_LABELS.sub("", strip_markdown(statement.span.quote))
            yield Entry(text, statement.span, directory=directory, origin_native_id=thread_id)


def _is_plain_list(statements: list[Statement]) -> bool:
    """Return whether a note is only a short list. In any other, the items depend on the text around them."""
    return len(statements) <= _MAX_PLAIN_LIST_LENGTH and all(
        statement.is_list_item and len(statement.context) <= 1 for statement in statements
    )


def _is_preamble(statement: Statement, document: Document) -> bool:
    """Return whether a note's first sentence says less than its description. A correction states its rule first."""
    description = document.get_field("description")
    is_detailed = len(description) > max(len(statement.text), _MIN_DETAILED_DESCRIPTION_LENGTH)
    return is_detailed and document.get_field("type") not in ("feedback", "user")


def _is_codex_lesson(statement: Statement) -> bool:
    return statement.is_list_item and any(map(_CODEX_SECTION.search, statement.context[-1:]))


def _find_index_lines(path: Path, documents: Mapping[Path, Document]) -> Iterator[tuple[Path, Span]]:
    for index_path in (path.parent / "MEMORY.md", path.parent.parent / "MEMORY.md"):
        for statement in documents[index_path].statements if index_path in documents else ():
            link = _INDEX_ENTRY.match(statement.span.quote)
            if link and link["summary"] and index_path.parent / link["target"] == path:
                yield index_path, Span(statement.span.line, statement.span.line_text, link["summary"])


def _parse_timestamp(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        timestamp = datetime.fromisoformat(text)
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC)
    return None
