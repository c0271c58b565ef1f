"""Reads the transcripts that Entire commits to a repository, with the adapter of the tool that wrote each."""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from throughline_adapters import registry
from throughline_adapters.contract import Bookmark, Conversation, Machine, Record, Source, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.sqlite import read_changed_chats

# One branch for all checkpoints, or one ref for each.
_REF_PATTERNS = ("refs/heads/entire/checkpoints/v1", "refs/remotes/*/entire/checkpoints/v1", "refs/entire/checkpoints")
# A large transcript continues in `full.jsonl.001` and so on. `agent-*.jsonl` is a sub-agent's.
_TRANSCRIPT_PATH = re.compile(r"((?:.*/)?)(full|agent-[\w-]+)\.jsonl(?:\.\d+)?")
_SESSION_ID = re.compile(r"(?:\d{4}-\d\d-\d\d-)?([\w-]{1,200})")
_METADATA_FILE = "metadata.json"
_TRANSCRIPT_TOOLS = ("claude-code", "codex", "gemini", "copilot-cli", "cursor", "pi")


class _Metadata(Struct):
    session_id: str
    agent: str = "an unnamed agent"


class _Blob(NamedTuple):
    path: str
    id: str
    size: int


class _Transcript(NamedTuple):
    size: int
    blob_ids: list[str]
    agent: str


_METADATA_DECODER = Decoder(_Metadata)


class Entire:
    """The adapter for Entire's checkpoints. Its source is a repository's `.git`."""

    tool = "entire"
    version = 1
    copy_rank = 1

    def roots(self, machine: Machine) -> list[Path]:
        return []

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        """Yield the repository at `machine.home`, which is the directory given to `ingest PATH`."""
        if source := self.recognise(machine.home / ".git"):
            yield source

    def recognise(self, path: Path) -> Source | None:
        if path.match(".entire/settings.json"):
            path = path.parents[1] / ".git"
        if path.name != ".git" or not path.exists():
            return None
        try:
            refs = _list_refs(path)
            common_directory = Path(_run_git(path, "rev-parse", "--path-format=absolute", "--git-common-dir").strip())
        except OSError:
            return None
        ref_files = ("packed-refs", "reftable/tables.list", *refs)
        return Source(path, tuple(common_directory / name for name in ref_files)) if refs else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        transcripts, problems = _index_transcripts(source.path)
        yield from problems
        stamps = {name: transcript.blob_ids for name, transcript in transcripts.items()}
        yield from read_changed_chats(
            stamps, after, lambda name: _read_transcript(source.path, name, transcripts[name])
        )


def _run_git(git_path: Path, *arguments: str, stdin: str = "", output: IO[bytes] | None = None) -> str:
    """Run git without fetching. Return its output, or write that to `output`. Raise `OSError` if it fails."""
    process = subprocess.run(
        ["git", f"--git-dir={git_path}", *arguments],
        input=stdin.encode(),
        stdout=output or subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"GIT_NO_LAZY_FETCH": "1"},
        check=False,
    )
    if process.returncode:
        raise OSError(f"`git {arguments[0]}` failed: {process.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(process.stdout or b"")


def _list_refs(git_path: Path) -> list[str]:
    return _run_git(git_path, "for-each-ref", "--format=%(refname)", *_REF_PATTERNS).split()


def _list_blobs(git_path: Path, ref: str) -> Iterator[_Blob]:
    for entry in _run_git(git_path, "ls-tree", "-r", "-l", "-z", "--full-tree", ref).split("\0")[:-1]:
        fields, path = entry.split("\t", 1)
        _, kind, blob_id, size = fields.split()
        if kind == "blob":
            yield _Blob(path, blob_id, int(size))


def _read_small_blobs(git_path: Path, blob_ids: set[str]) -> dict[str, bytes]:
    with tempfile.TemporaryFile() as file:
        _run_git(git_path, "cat-file", "--batch=%(objectsize)", stdin="\n".join(blob_ids), output=file)
        file.seek(0)
        return {blob_id: file.read(int(file.readline()) + 1) for blob_id in blob_ids}


def _index_transcripts(git_path: Path) -> tuple[dict[str, _Transcript], list[Unreadable]]:
    """Map each session's id to its longest transcript. Every checkpoint holds the whole session until then."""
    chunks_by_location: dict[tuple[str, str, str], list[_Blob]] = defaultdict(list)
    metadata_ids: dict[tuple[str, str], str] = {}
    for ref in _list_refs(git_path):
        for blob in _list_blobs(git_path, ref):
            if match := _TRANSCRIPT_PATH.fullmatch(blob.path):
                chunks_by_location[ref, match[1], match[2]].append(blob)
            elif blob.path.endswith(_METADATA_FILE):
                metadata_ids[ref, blob.path.removesuffix(_METADATA_FILE)] = blob.id
    raw_metadata = _read_small_blobs(git_path, set(metadata_ids.values()))
    transcripts: dict[str, _Transcript] = {}
    problems = []
    for (ref, directory, stem), chunks in chunks_by_location.items():
        metadata = _Metadata(stem)
        if stem == "full":
            try:
                metadata = decode_json(raw_metadata.get(metadata_ids.get((ref, directory), ""), b""), _METADATA_DECODER)
            except InvalidJSONError as error:
                problems.append(Unreadable(git_path, f"{ref}:{directory}{_METADATA_FILE}: {error}"))
                continue
        # The name becomes a file name. Early versions prefixed the tool's id with a date.
        name = match[1] if (match := _SESSION_ID.fullmatch(metadata.session_id)) else chunks[0].id
        transcript = _Transcript(sum(chunk.size for chunk in chunks), [chunk.id for chunk in chunks], metadata.agent)
        transcripts[name] = max(transcript, transcripts.get(name, transcript))
    return transcripts, problems


def _read_transcript(git_path: Path, name: str, transcript: _Transcript) -> Iterator[Record]:
    if not transcript.size:
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"{name}.jsonl")
        with path.open("ab", buffering=0) as file:
            for blob_id in transcript.blob_ids:
                _run_git(git_path, "cat-file", "blob", blob_id, output=file)
                file.write(b"\n")
        adapters = (registry.adapter(tool) for tool in _TRANSCRIPT_TOOLS if tool in registry.list_tools())
        if not (adapter := next((candidate for candidate in adapters if candidate.recognise(path)), None)):
            yield Unreadable(git_path, f"session {name} of {transcript.agent} has an unknown format", "unknown_format")
            return
        for record in adapter.read(Source(path), None):
            if isinstance(record, Conversation):
                # The working directory may be on another member's machine.
                yield replace(record, tool=adapter.tool, project_folder=str(git_path.parent))
            elif isinstance(record, Unreadable):
                yield Unreadable(git_path, f"session {name}: {record.reason}", record.code)
            elif not isinstance(record, Bookmark):
                yield record
