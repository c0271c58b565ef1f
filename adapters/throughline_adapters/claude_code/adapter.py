"""Reads Claude Code's transcripts: an append-only JSON Lines file for each session and each sub-agent."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from throughline_adapters.blocks import Content, convert_blocks, extract_content_text
from throughline_adapters.calls import classify_action, parse_exit_code
from throughline_adapters.claude_code.prompts import (
    classify_text,
    extract_recorded_answers,
    is_sdk_row,
    is_user_row,
    shows_front_end,
)
from throughline_adapters.claude_code.queue import Queue, get_typed_text
from throughline_adapters.claude_code.schemas import Row, Tokens, ToolUseResult, Turn
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Relation,
    Source,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.questions import extract_feedback
from throughline_adapters.rewinds import Role, TurnTree, select_rewound
from throughline_adapters.times import parse_timestamp
from throughline_adapters.truncation import TRUNCATION_REASON, read_truncated_text

_BOOKKEEPING_TYPES = """
    attachment system progress summary ai-title custom-title tag agent-name agent-color agent-setting pr-link
    queue-operation last-prompt mode permission-mode atis-latch tools-used call-started cost-state
    api-request api-request-blob api-request-shape api-request-route file-history-snapshot
    attribution-snapshot content-replacement worktree-state task-summary bridge-session
"""
_BOOKKEEPING = frozenset(_BOOKKEEPING_TYPES.split())
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Gateways use sequential reply ids, so a shorter id may recur in an unrelated conversation.
_MIN_UNIQUE_ID_LENGTH = 16
_RECENT_SIDECHAIN_ROWS = 64
_SEPARATELY_BILLED_ITERATIONS = ("advisor_message", "compaction")
_SAVED_OUTPUT = re.compile(r"saved to: .*[/\\]([\w-]+)[/\\]tool-results[/\\]([\w-]+\.\w+)\s")
_BACKGROUND_PREFIX = "Command running in background"


class _AgentMetadata(Struct):
    description: str | None = None


class _State(Struct):
    native_id: str = ""
    cwd: str | None = None
    parent: str | None = None
    is_agent: bool = False
    named: bool = False
    copying: bool = False
    calls: dict[str, str] = {}  # the tool of each call that awaits its result
    sidechain_rows: list[tuple[str, str]] = []
    recent_ids: list[str] = []
    has_front_end: bool = False
    queue: Queue = field(default_factory=Queue)


_ROW_DECODER = msgspec.json.Decoder(Row, strict=False)
_AGENT_DECODER = msgspec.json.Decoder(_AgentMetadata)


class ClaudeCode:
    """The adapter for Claude Code."""

    tool = "claude-code"
    version = 3

    def roots(self, machine: Machine) -> list[Path]:
        # Some releases of version 1 used the XDG directory.
        defaults = (machine.home / ".claude", machine.folder("XDG_CONFIG_HOME", machine.home / ".config") / "claude")
        return list(dict.fromkeys(machine.folder("CLAUDE_CONFIG_DIR", default) / "projects" for default in defaults))

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        # One root may be a symbolic link to the other.
        for root in {os.path.realpath(root): root for root in reversed(self.roots(machine))}.values():
            yield from find(root, ".jsonl", skip=("tool-results", "memory"))

    def recognise(self, path: Path) -> Source | None:
        if path.parent.name == "model-calls":  # the client's own calls, such as compaction, in the same format
            return None
        for row in opening_records(path, _ROW_DECODER):
            has_content = row.type in ("user", "assistant") and isinstance(row.message, Turn) and row.message.content
            if (row.session_id and (has_content or row.attachment)) or row.type == "file-history-snapshot":
                return Source(path)
        return None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with Lines(source.path, _ROW_DECODER, after) as lines:
            yield from _SessionParser(lines).parse_records()


def _convert_usage(call_id: str, model: str | None, at: float | None, call: Tokens) -> Iterator[Usage]:
    """Yield the usage of `call`, and of each iteration that its totals omit."""
    tokens_by_key = {call_id: call}
    for index, iteration in enumerate(call.iterations or ()):
        if iteration.type in _SEPARATELY_BILLED_ITERATIONS:
            tokens_by_key[f"{call_id}:{index}"] = iteration
    for key, tokens in tokens_by_key.items():
        yield Usage(
            key,
            tokens.model or model,
            at,
            tokens.input_tokens or 0,
            tokens.cache_read_input_tokens or 0,
            tokens.cache_creation_input_tokens or 0,
            tokens.output_tokens or 0,
            len(call_id) >= _MIN_UNIQUE_ID_LENGTH,
            (tokens.cache_creation.ephemeral_1h_input_tokens or 0) if tokens.cache_creation else 0,
            "fast" if tokens.speed == "fast" else None,
        )


def _build_turn_tree(path: Path) -> TurnTree:
    with Lines(path, _ROW_DECODER) as lines:
        session = _SessionParser(lines)
        deque(session.read_rows(), maxlen=0)
    return session.tree


class _SessionParser:
    def __init__(self, lines: Lines[Row]) -> None:
        self.lines = lines
        self.state = msgspec.convert(lines.state, _State)
        self.current_id = ""
        self.title: str | None = None
        self.started_at: float | None = None
        self.last_usage: object = None
        self.tree = TurnTree(self.state.recent_ids)
        self.queued_rows: dict[int, Row] = {}
        self.has_problems = False

    def parse_records(self) -> Iterator[Record]:
        state, path = self.state, self.lines.path
        if state.native_id:
            yield self._build_conversation()
        yield from self.read_rows()
        if not state.native_id:
            yield Bookmark(blank=not self.has_problems)
            return
        if self.title:
            yield self._build_conversation(title=self.title)
        if self.lines.resumed and self.tree.has_unresolved_parent:
            self.tree = _build_turn_tree(path)
        if rewound_lines := self.tree.get_rewound_lines():
            yield self._build_conversation()
            with Lines(path, _ROW_DECODER) as lines:
                yield from select_rewound(_SessionParser(lines).read_rows(), lines, rewound_lines)
        state.recent_ids = self.tree.get_recent_ids()
        self.lines.state = msgspec.to_builtins(state)
        yield self.lines.bookmark()

    def read_rows(self) -> Iterator[Record]:
        state = self.state
        for row in self.lines:
            if isinstance(row, Unreadable):
                self.has_problems = True
                yield row
                continue
            if not state.native_id:
                self.started_at = self.started_at or parse_timestamp(row.timestamp)
            if row.type == "assistant" or row.type == "user":
                if isinstance(row.message, Turn) and row.message.content is not None:
                    if state.queue.absorbed and not row.is_sidechain:
                        if row.type == "assistant":
                            yield from self._recover_absorbed(row)
                        else:
                            state.queue.mark_delivered(extract_content_text(row.message.content), is_queued=False)
                    records = self._convert_turn(row, row.message)
                    self._track_branch(row, records)
                    yield from records
                else:
                    self.has_problems = True
                    yield self.lines.build_problem("a turn has no content")
                continue
            self._track_branch(row)
            if row.type == "queue-operation":
                state.queue.apply_operation(row, self.lines.number)
                if state.queue.waiting and state.queue.waiting[-1].line == self.lines.number:
                    self.queued_rows[self.lines.number] = row
            elif (queued := row.attachment) and queued.type == "queued_command":
                row.is_meta = queued.is_meta or queued.command_mode not in (None, "prompt")
                row.type, row.origin = "user", queued.origin
                if not row.is_meta:
                    state.queue.mark_delivered(extract_content_text(queued.prompt), is_queued=True)
                yield from self._convert_turn(row, Turn(queued.prompt))
            elif row.custom_title or (row.ai_title and not state.named):
                state.named, self.title = bool(row.custom_title), row.custom_title or row.ai_title
            elif row.type not in _BOOKKEEPING:
                self.has_problems = True
                yield Unknown(row.type)

    def _build_conversation(self, **fields: Any) -> Conversation:
        self.current_id = self.state.native_id
        return Conversation(native_id=self.current_id, cwd=self.state.cwd, whole=not self.lines.resumed, **fields)

    def _convert_turn(self, row: Row, turn: Turn) -> list[Record]:
        """Return the records of `turn`, with the row's working directory if it is not the conversation's."""
        records = self._parse_turn(row, turn)
        if row.cwd != self.state.cwd:
            for record in records:
                if isinstance(record, Message):
                    record.cwd = row.cwd
        return records

    def _parse_turn(self, row: Row, turn: Turn) -> list[Record]:
        state = self.state
        records: list[Record] = []
        at = parse_timestamp(row.timestamp)
        if not state.native_id:
            records.append(self._start_conversation(row))
        if row.is_sidechain and not state.is_agent:
            records += self._track_sidechain(row, at)
        elif not state.is_agent:
            records += self._track_lineage(row, at)
        key = row.uuid or f"line-{self.lines.number}"
        shared = len(key) >= _MIN_UNIQUE_ID_LENGTH
        if row.type == "user":
            return records + self._parse_user_content(row, turn.content, key, at, shared)
        if turn.model == "<synthetic>":  # an error or a filler that the client wrote in the model's role
            text = extract_content_text(turn.content).strip()
            return [*records, Message(key, "injected", text, at, shared)] if text else records
        for message in convert_blocks(key, "assistant", turn.content, at, cwd=row.cwd, shared=shared):
            records.append(message)
            if isinstance(message, Message) and message.call_id and message.kind == "tool_call":
                state.calls[message.call_id] = message.tool_name or ""
        if (tokens := turn.usage) and (usage := (turn.id or key, tokens)) != self.last_usage:
            self.last_usage = usage
            records += _convert_usage(usage[0], turn.model, at, tokens)
        return records

    def _start_conversation(self, row: Row) -> Conversation:
        state, path = self.state, self.lines.path
        state.cwd = row.cwd
        state.is_agent = bool(row.is_sidechain and (row.agent_id or path.stem.startswith("agent-")))
        fields = {"branch": row.git_branch or None, "started_at": self.started_at}
        if not state.is_agent:
            # A resumed session may open with rows that still name the one before it.
            state.native_id = path.stem if _UUID.fullmatch(path.stem) else row.session_id or path.stem
            return self._build_conversation(**fields)
        state.native_id = f"agent-{row.agent_id}" if row.agent_id else path.stem
        if (metadata_path := path.with_suffix(".meta.json")).is_file():
            with suppress(OSError, InvalidJSONError):
                self.title = decode_json(metadata_path.read_bytes(), _AGENT_DECODER).description
        return self._build_conversation(parent=row.session_id, relation="subagent", **fields)

    def _track_lineage(self, row: Row, at: float | None) -> list[Record]:
        """Detect a fork or resume. Only copied rows name their source session, and the last one names the parent."""
        state = self.state
        forked_from_id = row.forked_from.session_id if row.forked_from else row.request_session_id
        source_id = forked_from_id or row.session_id or state.native_id
        if source_id != state.native_id:
            state.copying = True
            if source_id != state.parent:
                state.parent = source_id
                relation: Relation = "fork" if forked_from_id else "resume"
                return [self._build_conversation(parent=source_id, relation=relation)]
        elif state.copying and row.type == "assistant":
            state.copying = False
            return [self._build_conversation(started_at=at)]
        if row.cwd and not state.cwd:
            state.cwd = row.cwd
            return [self._build_conversation()]
        return [] if self.current_id == state.native_id else [self._build_conversation()]

    def _track_sidechain(self, row: Row, at: float | None) -> list[Record]:
        """Version 1 wrote sub-agents into their parent's file, interleaved when they ran in parallel."""
        recent = self.state.sidechain_rows
        agent_id = next((agent_id for uuid, agent_id in reversed(recent) if uuid == row.parent_uuid), None)
        agent_id = agent_id or (recent[-1][1] if recent and row.parent_uuid else None)
        started_at = None if agent_id else at
        agent_id = agent_id or f"agent-{row.agent_id or row.uuid}"
        recent.append((row.uuid or "", agent_id))
        del recent[:-_RECENT_SIDECHAIN_ROWS]
        if agent_id == self.current_id:
            return []
        conversation = self._build_conversation(parent=self.state.native_id, relation="subagent", started_at=started_at)
        conversation.native_id = self.current_id = agent_id
        return [conversation]

    def _parse_user_content(self, row: Row, content: Content, key: str, at: float | None, shared: bool) -> list[Record]:
        state, is_user = self.state, is_user_row(row)
        records: list[Record] = []
        for message in convert_blocks(key, "user", content, at, shared=shared, human=is_user):
            if not isinstance(message, Message):
                records.append(message)
            elif message.kind == "tool_result":
                records += [message, *self._complete_result(message, row)]
                if isinstance(row.tool_use_result, ToolUseResult) and message.tool_name == "AskUserQuestion":
                    records += extract_recorded_answers(message, row.tool_use_result)
                records += extract_feedback(message)
            else:
                state.has_front_end = state.has_front_end or shows_front_end(row, message)
                records += classify_text(message, row)
        if not state.has_front_end and is_sdk_row(row):
            for record in records:
                if isinstance(record, Message) and record.kind == "prompt" and not row.tool_use_result:
                    record.origin = "program"
        return records

    def _track_branch(self, row: Row, records: Sequence[Record] = ()) -> None:
        if row.subtype == "compact_boundary":
            self.tree.add_compaction()
        elif row.uuid and not row.is_sidechain:
            kinds = {record.kind for record in records if isinstance(record, Message)}
            role: Role = "response" if row.type == "assistant" else "other"
            if "prompt" in kinds and "tool_result" not in kinds:
                role = "prompt"
            self.tree.add_row(self.lines.number, row.uuid, row.parent_uuid, role)

    def _recover_absorbed(self, response: Row) -> Iterator[Record]:
        """Yield the queued prompts that the model received before `response` and that have no row."""
        entries = self.state.queue.take_absorbed(parse_timestamp(response.timestamp))
        if missing := {entry.line for entry in entries} - self.queued_rows.keys():  # before the bookmark
            with Lines(self.lines.path, _ROW_DECODER) as lines:
                for earlier in lines:
                    if lines.number in missing and isinstance(earlier, Row):
                        self.queued_rows[lines.number] = earlier
        for entry in entries:
            if queued := self.queued_rows.pop(entry.line, None):
                key = f"queued:{queued.timestamp}:{entry.digest}"
                row = msgspec.structs.replace(response, type="user", uuid=key, timestamp=queued.timestamp)
                yield from self._convert_turn(row, Turn(get_typed_text(queued)))

    def _complete_result(self, result: Message, row: Row) -> list[Record]:
        result.tool_name = name = self.state.calls.pop(result.call_id or "", None)
        if name and classify_action(name) == "run":
            outcome = row.tool_use_result if isinstance(row.tool_use_result, ToolUseResult) else ToolUseResult()
            if result.failed:
                result.exit_code = parse_exit_code(result.text)
            elif not (outcome.background_task_id or outcome.interrupted or result.text.startswith(_BACKGROUND_PREFIX)):
                # The client replaces a non-error exit code of 1, such as grep's, with an interpretation.
                result.exit_code = 1 if outcome.return_code_interpretation else 0
        if result.text.startswith("<persisted-output>") and (match := _SAVED_OUTPUT.search(result.text, 0, 2000)):
            for project in self.lines.path.parents[:3]:
                if os.path.isfile(output := project / match[1] / "tool-results" / match[2]):
                    with suppress(OSError):
                        result.text, is_truncated = read_truncated_text(output)
                        return [Unreadable(output, TRUNCATION_REASON, "truncated")] if is_truncated else []
        return []
