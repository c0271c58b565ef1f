"""Mistral Vibe 3 sessions: a chunked snapshot and a journal of later changes."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.blocks import Content, extract_content_text
from throughline_adapters.chat_completions import build_usage
from throughline_adapters.contract import Bookmark, Conversation, Message, Record, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.documents import MAX_DOCUMENT_BYTES, load_document
from throughline_adapters.jsonl import Lines
from throughline_adapters.times import parse_timestamp
from throughline_adapters.vibe.entries import IMPORTED_ID_PREFIX, Entry, convert_entry

POINTER_FILE, META_FILE = "CURRENT", "meta.json"


class _Environment(Struct):
    working_directory: str | None = None


class _Config(Struct):
    model_name: str | None = None
    active_model: str | None = None


class Meta(Struct):
    """Session metadata common to all format versions."""

    session_id: str | None = None
    parent_session_id: str | None = None
    start_time: Any = None
    end_time: Any = None
    title: str | None = None
    git_branch: str | None = None
    environment: _Environment | None = None
    config: _Config | None = None
    stats: dict[str, Any] | None = None

    @property
    def cwd(self) -> str | None:
        return self.environment.working_directory if self.environment else None

    @property
    def model(self) -> str | None:
        return self.config.model_name or self.config.active_model if self.config else None

    def build_conversation(self, default_id: str) -> Conversation:
        """Return the conversation header, with `default_id` if `session_id` is missing."""
        return Conversation(
            native_id=self.session_id or default_id,
            cwd=self.cwd,
            branch=self.git_branch,
            title=self.title,
            started_at=parse_timestamp(self.start_time),
            parent=self.parent_session_id,
        )


class _Pointer(Struct):
    generation: str | None = None


class _Part(Struct):
    path: str
    chunks: list[str] | None = None


class _Manifest(Struct):
    projection_state: _Part
    checkpoint: _Part
    runtime_state: _Part
    recovery_journal_segment: _Part


class _Link(Struct):
    kind: str | None = None
    backend: str | None = None
    session_id: str | None = None
    parent_session_id: str | None = None
    cwd: str | None = None


class _Provenance(Struct):
    source: _Link


class _Runtime(Struct):
    identity: _Link = field(default_factory=_Link)
    session_metadata: _Link = field(default_factory=_Link)
    import_provenance: _Provenance | None = None


class _Session(Struct, rename="camel"):
    created_at: Any = None
    updated_at: Any = None
    token_usage: dict[str, Any] | None = None


class _History(Struct):
    entries: list[dict[str, Any]] = []


class _State(Struct):
    session: _Session = field(default_factory=_Session)
    history: _History = field(default_factory=_History)


class _Change(Struct):
    op: str
    id: str | None = None
    entry: dict[str, Any] | None = None
    entries: list[dict[str, Any]] | None = None
    state: _State | None = None


class _Projection(Struct):
    snapshot: _State | None = None
    delta: list[_Change] = []


class _JournalRecord(Struct):
    type: str
    payload: msgspec.Raw


class _ContextMessage(Struct):
    content: Content = None


class _Context(Struct):
    message: _ContextMessage = field(default_factory=_ContextMessage)
    source: str | None = None


_META_DECODER = Decoder(Meta)
_POINTER_DECODER = Decoder(_Pointer)
_MANIFEST_DECODER = Decoder(_Manifest)
_RUNTIME_DECODER = Decoder(_Runtime)
_PROJECTION_DECODER = Decoder(_Projection)
_JOURNAL_DECODER = Decoder(_JournalRecord)
_CHUNK_DECODER = Decoder(list[dict[str, Any]])


def load_meta(directory: Path) -> Meta:
    """Load `meta.json` from `directory`, or return empty metadata if it is missing."""
    return load_document(directory / META_FILE, _META_DECODER) if (directory / META_FILE).is_file() else Meta()


def extract_summary(text: str) -> str:
    """Return the content of the <compaction_summary> element in `text`, or an empty string."""
    return text.partition("<compaction_summary>")[2].rpartition("</compaction_summary>")[0].strip()


def read_store(directory: Path, after: Bookmark | None) -> Iterator[Record]:
    """Yield the session's records. Loads the snapshot first, since the writer may prune its generation."""
    generation = load_document(directory / POINTER_FILE, _POINTER_DECODER).generation
    if not generation:
        raise InvalidJSONError("the session is stored in a newer layout than can be read: upgrade Throughline")
    generation_directory = _resolve_child(directory / "generations", generation)
    manifest = load_document(generation_directory / "manifest.json", _MANIFEST_DECODER)
    runtime = load_document(_resolve_child(generation_directory, manifest.runtime_state.path), _RUNTIME_DECODER)
    state = (
        load_document(
            _resolve_child(generation_directory, manifest.projection_state.path), _PROJECTION_DECODER
        ).snapshot
        or _State()
    )
    entries = _index_by_id([*_read_chunks(directory, manifest.projection_state), *state.history.entries])
    compactions = [key for key, entry in entries.items() if entry.get("kind") == "compaction"]
    summaries = {compactions[-1]: _read_latest_summary(directory, manifest.checkpoint)} if compactions else {}
    yield from _replay_journal(
        _resolve_child(directory / "journal", manifest.recovery_journal_segment.path), entries, state
    )
    if not entries:
        yield Bookmark(blank=True)
        return

    meta = load_meta(directory)
    conversation = meta.build_conversation(runtime.identity.session_id or directory.name)
    conversation.cwd = conversation.cwd or runtime.session_metadata.cwd
    conversation.started_at = conversation.started_at or parse_timestamp(state.session.created_at)
    origin = runtime.import_provenance.source if runtime.import_provenance else _Link()
    if is_subagent := runtime.identity.kind == "subagent":
        conversation.parent, conversation.relation = runtime.identity.parent_session_id, "subagent"
    elif (parent := origin.session_id or conversation.parent) and parent != conversation.native_id:
        conversation.parent, conversation.relation = (
            parent,
            "resume" if origin.backend == "legacy" else "fork",
        )
    # A fork gives copied turns new ids. Skip them if the parent exists or existed at an earlier read.
    skip_imported = bool(after and after.state) or bool(
        conversation.parent
        and (origin.backend == "legacy" or _resolve_child(directory.parent, conversation.parent).exists())
    )
    yield conversation
    for key, fields in entries.items():
        if summary := summaries.get(key):
            yield Message(key, "summary", summary, parse_timestamp(fields.get("createdAt")))
        elif not (skip_imported and key.startswith(IMPORTED_ID_PREFIX)):
            try:
                yield from convert_entry(msgspec.convert(fields, Entry), directory, conversation.cwd, is_subagent)
            except msgspec.ValidationError as error:
                yield Unreadable(directory / POINTER_FILE, f"an entry has an unexpected shape: {error}")
    tokens = state.session.token_usage or {}
    yield from build_usage(
        "session",
        meta.model,
        parse_timestamp(state.session.updated_at),
        prompt=tokens.get("inputTokens"),
        output=tokens.get("outputTokens"),
        cached=tokens.get("cachedInputTokens"),
    )
    yield Bookmark(state={"left_to_parent": True} if skip_imported else {})


def _resolve_child(directory: Path, name: str) -> Path:
    """Join `directory` and the last component of `name`, to prevent path traversal."""
    return directory / Path(name).name


def _index_by_id(entries: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {str(entry.get("id", index)): entry for index, entry in enumerate(entries)}


def _read_chunks(directory: Path, part: _Part) -> Iterator[dict[str, Any]]:
    for digest in part.chunks or ():
        path = _resolve_child(directory / "chunks", f"{digest}.json")
        if not path.exists() and (gzip_path := path.with_suffix(".json.gz")).is_file():
            with gzip.open(gzip_path) as file:
                yield from decode_json(file.read(MAX_DOCUMENT_BYTES), _CHUNK_DECODER)
        else:
            yield from load_document(path, _CHUNK_DECODER)


def _read_latest_summary(directory: Path, checkpoint: _Part) -> str:
    """Return the latest summary, which is stored only in the model context until the next compaction."""
    context = msgspec.convert(list(_read_chunks(directory, checkpoint)), list[_Context])
    summaries = (
        extract_summary(extract_content_text(item.message.content)) for item in context if item.source == "injection"
    )
    return next(filter(None, summaries), "")


def _replay_journal(journal: Path, entries: dict[str, dict[str, Any]], state: _State) -> Iterator[Unreadable | Unknown]:
    if not journal.is_file():
        return
    with Lines(journal, _JOURNAL_DECODER) as records:
        for record in records:
            if isinstance(record, Unreadable):
                yield record
            elif record.type in ("projection_delta", "projection_advanced"):
                try:
                    payload = decode_json(bytes(record.payload), _PROJECTION_DECODER)
                except InvalidJSONError as error:
                    yield records.build_problem(str(error))
                    continue
                if snapshot := payload.snapshot:
                    payload.delta = [_Change("advance", entries=snapshot.history.entries, state=snapshot)]
                for change in payload.delta:
                    yield from _apply_change(change, entries, state)


def _apply_change(change: _Change, entries: dict[str, dict[str, Any]], state: _State) -> Iterator[Unknown]:
    if change.state:
        state.session = change.state.session
    if change.entries is not None:
        entries.clear()
        entries.update(_index_by_id(change.entries))
    elif change.entry:
        entries[change.id or str(change.entry.get("id"))] = change.entry
    elif change.op == "remove_entry":
        entries.pop(change.id or "", None)
    elif not change.state:
        yield Unknown(f"change/{change.op}")
