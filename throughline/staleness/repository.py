"""Reads a repository's commits to tell which references exist in each."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

from throughline.errors import UnavailableError
from throughline.insights.manifests import MANIFEST_NAMES, parse_dependency_names
from throughline.projects.git import run_git
from throughline.staleness.references import Reference, normalize_dependency

_GIT_TIMEOUT_SECONDS = 60
_SCRIPT_FILE_NAMES = ("package.json", "composer.json", "Makefile", "makefile", "GNUmakefile", "justfile", "Justfile")
_RECIPE = re.compile(r"^@?(\w[\w-]*)(?:[ \t][^:\n]*)?:(?!=)", re.MULTILINE)
_VENDORED_PATH = re.compile(r"(?:^|/)(?:node_modules|vendor)/")
# A changelog or a document may still mention a symbol that the code has lost.
_SOURCE_PATHSPECS = [f":(exclude)*.{suffix}" for suffix in ("md", "mdx", "mdc", "rst", "txt", "lock", "jsonl")]


@dataclass(frozen=True)
class Commit:
    """A commit's full id and its committer date."""

    id: str
    committed_at: datetime


class Repository:
    """The first-parent history of a checkout's HEAD, as it was when `head` was first read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._list_files = lru_cache(maxsize=4)(self._read_tree)
        self._manifest_references: dict[tuple[str, str], set[Reference]] = {}

    @cached_property
    def head(self) -> str | None:
        """The id of the checked-out commit, or None before the first commit."""
        return self._run_git("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--").strip() or None

    @cached_property
    def commits(self) -> list[Commit]:
        """Oldest first."""
        lines = self._run_git("rev-list", "--first-parent", "--timestamp", "--reverse", str(self.head), "--")
        return [
            Commit(commit_id, datetime.fromtimestamp(int(seconds), UTC))
            for seconds, commit_id in map(str.split, lines.splitlines())
        ]

    def find_index_at(self, timestamp: datetime) -> int | None:
        """Return the index in `commits` of the last commit made by `timestamp`."""
        count = bisect_right(self._monotonic_times, timestamp)
        return count - 1 if count else None

    def filter_existing(self, references: Collection[Reference], index: int) -> set[Reference]:
        """Return the `references` that exist in `commits[index]`."""
        commit_id, kinds = self.commits[index].id, {reference.kind for reference in references}
        existing: set[Reference] = set()
        if "symbol" in kinds:
            existing |= self._grep_symbols([item.name for item in references if item.kind == "symbol"], commit_id)
        if "path" in kinds:
            paths = "".join(f"/{path}/\0" for path in self._list_files(commit_id))
            existing |= {item for item in references if item.kind == "path" and f"/{item.name}/" in paths}
        if kinds & {"script", "dependency"}:
            existing |= self._read_manifests(commit_id)
        return existing.intersection(references)

    def find_removal(self, reference: Reference, index: int) -> Commit:
        """Bisect for the commit that removed `reference`, which exists at `index` and not at `head`."""
        return self.commits[
            bisect_left(
                range(len(self.commits)),
                True,
                index + 1,
                key=lambda probe: not self.filter_existing([reference], probe),
            )
        ]

    @cached_property
    def _monotonic_times(self) -> list[datetime]:
        return list(accumulate((commit.committed_at for commit in self.commits), max))

    def _read_tree(self, commit_id: str) -> dict[str, str]:
        """Map each path to its object id."""
        entries = (entry.partition("\t") for entry in self._run_git("ls-tree", "-r", "-z", commit_id).split("\0"))
        return {path: header.split()[2] for header, _, path in entries if path}

    def _grep_symbols(self, names: list[str], commit_id: str) -> set[Reference]:
        options = ["-I", "-h", "-o", "-w", "-F", "--no-textconv", "--no-color", "--no-line-number", "--no-column"]
        output = self._run_git("grep", *options, "-f", "-", commit_id, "--", *_SOURCE_PATHSPECS, stdin="\n".join(names))
        return {Reference("symbol", name) for name in set(output.split())}

    def _read_manifests(self, commit_id: str) -> set[Reference]:
        manifests = [
            (name, object_id)
            for path, object_id in self._list_files(commit_id).items()
            if ((name := path.rpartition("/")[2]) in MANIFEST_NAMES or name in _SCRIPT_FILE_NAMES)
            and not _VENDORED_PATH.search(path)
        ]
        for name, object_id in manifests:
            if (name, object_id) not in self._manifest_references:
                text = self._run_git("cat-file", "blob", object_id).removeprefix("\ufeff").replace("\r\n", "\n")
                self._manifest_references[name, object_id] = set(_parse_manifest(name, text))
        return set().union(*(self._manifest_references[manifest] for manifest in manifests))

    def _run_git(self, *arguments: str, stdin: str = "") -> str:
        process = run_git(self._root, *arguments, timeout=_GIT_TIMEOUT_SECONDS, stdin=stdin)
        # `grep` exits with 1 if nothing matches, and only prints an error for an object that it cannot read.
        if process.returncode > (arguments[0] == "grep") or (arguments[0] == "grep" and b"error:" in process.stderr):
            raise UnavailableError(
                f"git {arguments[0]} failed: {process.stderr.decode(errors='replace')[:200].strip()}"
            )
        return process.stdout.decode(errors="replace")


def _parse_manifest(name: str, text: str) -> Iterator[Reference]:
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        yield from (Reference("dependency", normalize_dependency(item)) for item in parse_dependency_names(name, text))
        if name in _SCRIPT_FILE_NAMES:
            scripts = json.loads(text).get("scripts", ()) if name.endswith(".json") else _RECIPE.findall(text)
            yield from (Reference("script", str(script)) for script in scripts)
