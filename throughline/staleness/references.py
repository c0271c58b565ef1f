"""Extracts the names in a memory's text that may refer to something in the repository."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_SCRIPT = re.compile(r"\b(?:(?:npm|pnpm|yarn|bun|composer)(?: run(?:-script)?)?|make|just) (?P<name>\w[\w:-]*\w)")
_URL = re.compile(r"\w+://\S+")
_TOKEN = re.compile(r"[\w@./-]+(?P<call>\()?")
_FILE_NAME = re.compile(r"[\w.-]*\.[A-Za-z]\w{0,9}|[A-Z][a-z]+file")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w{3,}", re.ASCII)
_COMPOUND_IDENTIFIER = re.compile(r"[a-z0-9][A-Z][a-z]|[A-Za-z0-9]_[A-Za-z0-9]")
_CLAUSE_BOUNDARY = re.compile(r"[;:,.!?](?:\s|$)|\s[—–-]\s|\b(?:but|because|so|in favou?r of)\b")
# A memory that records a removal or a rejection is confirmed by the absence of what it names.
_REJECTED_BEFORE = re.compile(
    r"""(?ix)(?:\b(?:remov|delet|drop|abandon|deprecat|retir|reject|ditch|replac|renam|avoid)\w*
    |\b(?:instead\sof|rather\sthan|over|no\slonger|no\smore|stop\susing|former(?:ly)?|previously|old|legacy)
    |\b(?:mov|migrat|switch)\w*\s(?:\S+\s){0,3}(?:from|off)
    |(?:\bnot|\bnever|n['’]t)\s(?:us|add|install|import|call|run|need|reintroduc|recreat|restor|bring)\w*
    |(?:^|\(|\band)\W*(?:not|never|no)(?=\W*$))
    (?!.*\b(?:with|to|by|for|in|from|use)\s)"""
)
_REJECTED_AFTER = re.compile(
    r"(?i)\W*(?:\w+\s){0,4}?(?:removed|deleted|dropped|deprecated|gone|obsolete|replaced|renamed|moved|no longer)\b"
)


@dataclass(frozen=True, order=True)
class Reference:
    """A name, and its `kind`: path, symbol, script or dependency."""

    kind: str
    name: str


def extract_references(text: str, root: str) -> set[Reference]:
    """Return the candidate references in `text`. Only the repository can tell which of them exist.

    Paths are made relative to `root`. Names that `text` rejects or reports as removed are omitted.
    """
    text = _URL.sub("", text).replace(f"{root}/", "")
    references: set[Reference] = set()
    rejected: set[Reference] = set()
    for clause in _CLAUSE_BOUNDARY.split(text):
        for reference, start, end in _iterate_candidates(clause):
            is_rejected = _REJECTED_BEFORE.search(clause[:start]) or _REJECTED_AFTER.match(clause, end)
            (rejected if is_rejected else references).add(reference)
    return references - rejected


def _iterate_candidates(clause: str) -> Iterator[tuple[Reference, int, int]]:
    for match in _SCRIPT.finditer(clause):
        # "make" and "just" are also English words.
        if (
            not match[0].startswith(("make", "just"))
            or _is_code(clause, match)
            or "run" in clause[: match.start()].lower()
        ):
            yield Reference("script", match["name"]), *match.span()
    for match in _TOKEN.finditer(clause):
        token = match[0].rstrip("(.").removeprefix("./")
        is_path = "/" in token or bool(_FILE_NAME.fullmatch(token))
        if is_path and not token.startswith("/"):
            yield Reference("path", token.rstrip("/")), *match.span()
        if token:
            yield Reference("dependency", normalize_dependency(token)), *match.span()
        for name in [] if "/" in token else token.split("."):
            is_symbol = (
                _COMPOUND_IDENTIFIER.search(name) or match["call"] or (_is_code(clause, match) and name.istitle())
            )
            if is_symbol and _IDENTIFIER.fullmatch(name):
                yield Reference("symbol", name), *match.span()


def normalize_dependency(name: str) -> str:
    """Return the spelling of `name` under which manifests and memories are compared."""
    return name.lower().replace("_", "-")


def _is_code(clause: str, match: re.Match[str]) -> bool:
    return clause.count("`", 0, match.start()) % 2 == 1
