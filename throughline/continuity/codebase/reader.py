"""`read_file`: returns the smallest view of a file that gives the context window what it lacks."""

import re
from dataclasses import dataclass, replace

from throughline.continuity.codebase.checkouts import Checkout
from throughline.continuity.codebase.files import open_file
from throughline.continuity.codebase.read_cache import CachedRead, ReaderIdentity, load_cached_read, record_read
from throughline.continuity.codebase.views import (
    build_outline,
    extract_readable_lines,
    find_matching_fragments,
    format_diff,
    format_excerpts,
    format_numbered_lines,
    split_source_lines,
)
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.text.validation import CHARACTERS_PER_TOKEN, estimate_tokens

# Up to this size a file costs little more than a notice about it, so it is always returned in full.
_ALWAYS_WHOLE_TOKENS = 300
_SMALL_FILE_TOKENS = 2000
_MAX_RESPONSE_TOKENS = 20_000
_OUTLINE_CHARACTERS, _REMINDER_CHARACTERS = 2400, 260
_MAX_FRAGMENT_COUNT = 4
_LINE_RANGE = re.compile(r"(\d{1,9})(?: ?([-:,]) ?(\d{1,9})?)?")
_READ_MORE_HINT = "Get text with question, lines or whole."


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `read_file`."""

    path: str
    question: str | None = None
    # A 1-based range such as "120-180".
    lines: str | None = None
    whole: bool = False


def read_file(db: Session, checkout: Checkout, request: ReadRequest, reader: ReaderIdentity, overhead: int = 0) -> str:
    """Return a view of the requested file, and record the read in the cache.

    `overhead` is the number of tokens that the interface adds to the response; it is subtracted from the savings.
    """
    real_path, text = open_file(checkout, request.path)
    path, digest = checkout.to_relative_path(real_path), compute_public_id(text)
    cached = load_cached_read(db, reader, real_path, text)
    if cached.hash != digest:
        cached = replace(cached, hash=digest, answer=None, credited=False)
    view, body = _read_line_range(text, request.lines) if request.lines else _select_view(path, text, request, cached)
    reply = f"{path} ({len(split_source_lines(text)):,} lines): {body}"
    updated = replace(
        cached,
        answer=(cached.answer or view) if view == "lines" else view,
        known_text=text if view in ("whole", "diff", "unchanged") else cached.known_text,
        credited=view in ("fragments", "diff", "unchanged") or (cached.credited and view != "whole"),
    )
    record_read(
        db,
        checkout.project_id,
        reader,
        real_path,
        updated,
        _estimate_baseline_tokens(view, cached, text, body),
        estimate_tokens(reply) + overhead,
    )
    return reply


def _select_view(path: str, text: str, request: ReadRequest, cached: CachedRead) -> tuple[str, str]:
    """Return the name and the text of the smallest view that satisfies `request`."""
    lines, known_text = extract_readable_lines(path, text), cached.known_text
    full_text = "\n".join(line for _, line in lines)
    token_count = estimate_tokens(full_text)
    if request.whole and token_count > _MAX_RESPONSE_TOKENS:
        raise InvalidInputError(
            f"{path} has about {token_count:,} tokens; the maximum is {_MAX_RESPONSE_TOKENS:,}. Use `lines`."
        )
    if known_text is not None and token_count > _ALWAYS_WHOLE_TOKENS and not (request.whole or request.question):
        reminder = build_outline(path, lines, _REMINDER_CHARACTERS, names_only=True)
        changes = "" if known_text == text else format_diff(extract_readable_lines(path, known_text), lines)
        if known_text == text:
            return "unchanged", f"unchanged since you read it. If you do not have its text, set whole.\n{reminder}"
        if changes and estimate_tokens(changes + reminder) < min(token_count * 0.7, _SMALL_FILE_TOKENS):
            return "diff", f"changed since you read it. If you lack its earlier text, set whole.\n{changes}\n{reminder}"
    if request.whole or token_count <= _SMALL_FILE_TOKENS:
        is_html = lines != split_source_lines(text)
        return "whole", f"{'its text; lines gives the markup' if is_html else 'whole'}\n{full_text}"
    if request.question and (chunks := find_matching_fragments(lines, request.question, _MAX_FRAGMENT_COUNT)):
        return "fragments", f"only the parts that match\n{format_excerpts(chunks)}"
    if cached.answer == "outline" and not request.question:
        reminder = build_outline(path, lines, _REMINDER_CHARACTERS, names_only=True)
        return "outline", f"unchanged since its outline, which is not its text. {_READ_MORE_HINT}\n{reminder}"
    note = (
        "nothing matches the question" if request.question else f"about {token_count:,} tokens, so this is not its text"
    )
    return "outline", f"{note}. {_READ_MORE_HINT}\n{build_outline(path, lines, _OUTLINE_CHARACTERS)}"


def _read_line_range(text: str, line_range: str) -> tuple[str, str]:
    lines = split_source_lines(text)
    match = _LINE_RANGE.fullmatch(line_range.strip())
    first, last = (int(match[1]), int(match[3] or (len(lines) if match[2] else match[1]))) if match else (0, 0)
    if not 0 < first <= min(last, len(lines)):
        raise InvalidInputError(
            f"`lines` {line_range[:40]!r} is not a line range within 1-{len(lines)}. Example: 10-40."
        )
    output = format_numbered_lines(lines[first - 1 : last])
    if estimate_tokens(output) > _MAX_RESPONSE_TOKENS:
        output = output[: _MAX_RESPONSE_TOKENS * CHARACTERS_PER_TOKEN] + "\n… cut off here. Ask for the rest."
    return "lines", f"lines {first}-{min(last, len(lines))}\n{output}"


def _estimate_baseline_tokens(view: str, cached: CachedRead, text: str, body: str) -> int:
    """Estimate the tokens of the ordinary read that this response replaces.

    The result is 0 for an outline, and for text requested after a saving was already credited.
    """
    if view == "outline" or (cached.credited and view not in ("unchanged", "diff")):
        return 0
    return estimate_tokens(body) if view == "lines" else min(estimate_tokens(text), _MAX_RESPONSE_TOKENS)
