"""Reads commits and line history from a local git checkout."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from throughline.errors import InvalidInputError
from throughline.projects.git import run_git

_GIT_TIMEOUT_SECONDS = 20
_MAX_FILE_BYTES = 16 << 20
_REVISION = re.compile(r"\w[\w./~^-]*")


@dataclass(frozen=True)
class LocalCommit:
    """A commit in a checkout."""

    hash: str
    subject: str
    body: str
    authored_at: datetime
    committed_at: datetime
    # The lines that it adds to its first parent, without indentation, by path.
    added_lines: dict[str, list[str]]


@dataclass(frozen=True)
class LocalLine:
    """A line of a file in a checkout."""

    text: str
    # The commit that last changed it. None if it is not committed.
    commit: LocalCommit | None
    # The file's path in that commit.
    original_path: str


def read_commit(root: Path, revision: str) -> LocalCommit | None:
    """Return the commit that `revision` names in the checkout at `root`, or None."""
    resolved = _REVISION.fullmatch(revision) and _run_git(root, "rev-parse", "--verify", "-q", f"{revision}^{{commit}}")
    if not resolved:
        return None
    commit_hash = resolved.strip()
    headers, _, message = (_run_git(root, "cat-file", "commit", commit_hash) or "").partition("\n\n")
    subject, _, body = message.partition("\n")
    patch = _run_git(root, "diff-tree", "-p", "-U0", "-M", "--root", "--diff-merges=first-parent", commit_hash)
    authored_at, committed_at = _parse_time(headers, "author"), _parse_time(headers, "committer")
    added_lines = _parse_added_lines(patch or "")
    return LocalCommit(commit_hash, subject.strip(), body.strip(), authored_at, committed_at, added_lines)


def read_line(root: Path, path: str, line_number: int) -> LocalLine:
    """Return line `line_number` of the working file `root / path`, with the commit that last changed it."""
    with (root / path).open("rb") as file:
        lines = _split_lines(file.read(_MAX_FILE_BYTES).decode(errors="replace"))
    if not 1 <= line_number <= len(lines):
        raise InvalidInputError(f"{path} has no line {line_number}; expected 1 to {len(lines)}.")
    text = lines[line_number - 1]
    # Blaming the working file would run the repository's configured filters, so the line is located in HEAD.
    committed_lines = _split_lines(_run_git(root, "cat-file", "blob", f"HEAD:{path}") or "")
    if numbers := [number for number, other in enumerate(committed_lines, 1) if other == text]:
        nearest = min(numbers, key=lambda number: abs(number - line_number))
        options = ["--porcelain", "--no-textconv", "--no-ignore-revs-file", "-w", "-M", f"-L{nearest},{nearest}"]
        if output := _run_git(root, "blame", *options, "HEAD", "--", path):
            original_path = re.search(r"^filename (.+)", output, re.M)
            return LocalLine(text, read_commit(root, output.split()[0]), original_path[1] if original_path else path)
    return LocalLine(text, None, path)


def _run_git(root: Path, *arguments: str) -> str | None:
    """Return the output of a git command, or None if it fails, as for an unknown revision."""
    options = ["--literal-pathspecs", "-c", "core.quotePath=false"]
    process = run_git(root, *options, *arguments, timeout=_GIT_TIMEOUT_SECONDS)
    return None if process.returncode else process.stdout[:_MAX_FILE_BYTES].decode(errors="replace").replace("\0", "")


def _parse_time(headers: str, name: str) -> datetime:
    match = re.search(rf"^{name} .* (\d{{1,11}}) [+-]\d{{4}}$", headers, re.M)
    return datetime.fromtimestamp(int(match[1]) if match else 0, UTC)


def _split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.removesuffix("\n").split("\n")]


def _parse_added_lines(patch: str) -> dict[str, list[str]]:
    added_lines: dict[str, list[str]] = {}
    current: list[str] = []
    for line in patch.split("\n"):
        if line.startswith("+++ b/"):
            current = added_lines.setdefault(line[6:].rstrip("\t"), [])
        elif line.startswith("+"):
            current.append(line[1:].strip())
    return added_lines
