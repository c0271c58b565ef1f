"""Parses the lines of a Codex rollout into records.

A rollout contains each message twice: as a `response_item` (the model's view) and as an event (the user's view).
Events are more accurate, so each message kind is read from events once the file has had one of that kind.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from throughline_adapters.codex.schemas import Part, Payload, Row, Tokens, join_text_parts
from throughline_adapters.codex.tool_calls import ToolCallTracker
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Kind,
    Message,
    Record,
    Relation,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.files import strip_credentials
from throughline_adapters.jsonl import Lines
from throughline_adapters.speech import detect_origin, split_injected_text
from throughline_adapters.times import parse_timestamp

_CALL_TYPES = {"function_call", "custom_tool_call", "local_shell_call", "web_search_call", "tool_search_call"}
_FINISHED_CALL_TYPES = {"CommandExecution", "FileChange", "McpToolCall", "exec_command_end", "patch_apply_end"}
_BOOKKEEPING_TYPES = """
    world_state inter_agent_communication_metadata additional_tools ghost_snapshot tool_search_output
    compaction compaction_summary image_generation_call task_started task_complete turn_started turn_complete
    turn_aborted thread_goal_updated context_compacted error Extension context_compaction sub_agent_activity
    security_risk_score
    agent_reasoning agent_reasoning_raw_content web_search_end mcp_tool_call_end view_image_tool_call
    entered_review_mode exited_review_mode undo_completed image_generation_end guardian_assessment
    collab_agent_spawn_end collab_agent_interaction_end collab_waiting_end collab_close_end collab_resume_end
    dynamic_tool_call_request dynamic_tool_call_response SubAgentActivity CollabAgentToolCall HookPrompt
    ContextCompaction WebSearch ImageView ImageGeneration DynamicToolCall EnteredReviewMode ExitedReviewMode
"""
_BOOKKEEPING = frozenset(_BOOKKEEPING_TYPES.split())
THREAD_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_IDE_CONTEXT = ("# Context from my IDE setup", "# Files mentioned by the user", "# In app browser", "# Review findings")
_IDE_REQUEST = "## My request for Codex:"
_CIPHERTEXT = re.compile(r"[\w+/=-]{60,}")
# A fork copies its parent's history within milliseconds.
_MAX_COPY_SECONDS = 2
_PROGRAM_SOURCES = ("exec", "mcp")
_PROGRAM_ORIGINATORS = ("codex_exec", "codex_sdk")
_MAX_REWOUND_TURNS = 500
_RESPONSE_CHANNEL, _EVENT_CHANNEL, _ITEM_CHANNEL = 1, 2, 4


class _State(Struct):
    native_id: str = ""
    cwd: str | None = None
    remote: str | None = None
    model: str | None = None
    service_tier: str | None = None
    is_agent: bool = False
    is_headless: bool = False
    turn_lines: list[int] = []  # the first line of each turn that is not rolled back
    first_ordinal: int = 0
    written_at: float = 0
    copying: bool = False
    has_events: list[str] = []  # message kinds
    last_said: dict[str, tuple[str, int]] = {}  # by kind: a digest, and a bitmask of the channels seen
    moment: str | float | None = None
    in_moment: int = 0
    answered: bool = False
    metered: bool = False
    total: tuple[int | None, int | None] = (0, 0)
    calls: ToolCallTracker = field(default_factory=ToolCallTracker)


class RolloutParser:
    """Parses a rollout, resuming from the state in the bookmark of `lines`."""

    def __init__(self, lines: Lines[Row] | Lines[Payload], titles: Mapping[str, str]) -> None:
        self.lines = lines
        self.titles = titles
        self.state = msgspec.convert(lines.state, _State)
        self.header = self._build_conversation()
        self.is_header_emitted = False
        self.rewound_lines: set[int] = set()
        self.ordinal = 0  # of the current row

    def parse_records(self) -> Iterator[Record]:
        """Yield the rollout's records, followed by a bookmark."""
        state, has_problems = self.state, False
        if self.lines.resumed:
            yield self._emit_header()
        for row in self.lines:
            if isinstance(row, Payload):
                row = Row("response_item" if row.type else "session_meta", payload=row)
            for record in (row,) if isinstance(row, Unreadable) else self._parse_row(row):
                if not self.is_header_emitted:
                    if isinstance(record, Message | Usage):
                        yield self._emit_header()
                    has_problems = True
                if isinstance(record, Message) and state.calls.cwd != state.cwd:
                    record.cwd = state.calls.cwd
                yield record
        if not self.is_header_emitted:
            yield Bookmark(blank=not has_problems)
            return
        self.lines.state = msgspec.to_builtins(state)
        yield self.lines.bookmark()

    def _build_conversation(self) -> Conversation:
        state, whole = self.state, not self.lines.resumed
        return Conversation(native_id=state.native_id, cwd=state.cwd, remote=state.remote, whole=whole)

    def _emit_header(self) -> Conversation:
        state, path = self.state, self.lines.path
        if not state.native_id:  # the first line is damaged
            state.native_id = match[0] if (match := THREAD_ID.search(path.name)) else path.stem
            state.cwd = state.calls.cwd
            self.header = self._build_conversation()
        self.is_header_emitted = True
        self.header.title = self.titles.get(state.native_id) or self.header.title
        return self.header

    def _parse_row(self, row: Row) -> Sequence[Record]:
        state, payload, kind = self.state, row.payload, row.type
        self.ordinal = row.ordinal or 0
        if payload is None:
            return () if kind in _BOOKKEEPING else (Unknown(kind),)
        if self.ordinal < state.first_ordinal or (state.copying and self._is_copy(row, payload)):
            return ()
        if kind == "response_item":
            return self._parse_response_item(row, payload)
        if kind == "event_msg":
            return self._parse_event(row, payload.item or payload) if payload.type != "item_started" else ()
        if kind == "turn_context":
            state.model, state.calls.cwd = payload.model or state.model, payload.cwd or state.calls.cwd
        elif kind == "token_usage_record" and payload.usage:
            state.metered = True
            key = payload.response_id or self._compute_key(row, "usage")
            return (self._build_usage(key, row, payload.usage, payload.model),)
        elif kind == "compacted":
            return self._build_messages(row, "summary", join_text_parts(payload.message))
        elif kind == "inter_agent_communication":
            return self._parse_agent_message(row, payload)
        elif kind == "session_meta":
            self._apply_session_meta(row, payload)
        elif kind not in _BOOKKEEPING:
            return (Unknown(kind),)
        return ()

    def _apply_session_meta(self, row: Row, meta: Payload) -> None:
        state = self.state
        if state.native_id:
            if meta.id and meta.id != state.native_id and not self.is_header_emitted:
                state.copying = True
                if not self.header.parent:
                    self.header.parent, self.header.relation = meta.id, "fork"
            return
        state.native_id, state.cwd = meta.id or "", meta.cwd
        state.remote = strip_credentials(meta.git.repository_url) if meta.git else None
        state.written_at = parse_timestamp(row.timestamp) or 0
        state.first_ordinal = meta.subagent_history_start_ordinal or 0
        state.calls = ToolCallTracker(meta.cwd, has_items=meta.history_mode == "paginated")
        if state.calls.has_items:
            state.has_events = ["prompt", "reply", "thinking"]
        parent = meta.parent_thread_id
        match meta.source:
            case {"subagent": {"thread_spawn": {"parent_thread_id": str(spawner_id)}}}:
                parent = parent or spawner_id
        state.is_agent = bool(parent) or (isinstance(meta.source, dict) and "subagent" in meta.source)
        originator = meta.originator or ""
        state.is_headless = meta.source in _PROGRAM_SOURCES or originator.startswith(_PROGRAM_ORIGINATORS)
        self.header = header = self._build_conversation()
        relation: Relation = "subagent" if state.is_agent else "fork"
        header.parent = parent or meta.forked_from_id
        header.relation = relation if header.parent else None
        header.branch = meta.git.branch if meta.git else None
        header.started_at = parse_timestamp(meta.timestamp) or state.written_at or None

    def _is_copy(self, row: Row, payload: Payload) -> bool:
        """Return whether `row` was copied from the parent. Old forks mark no end, but UUIDv7 ids sort by time."""
        state, turn = self.state, payload.turn_id or ""
        is_own_turn = turn[14:15] == "7" and turn[:13] >= state.native_id[:13]
        state.copying = not is_own_turn and (parse_timestamp(row.timestamp) or 0) < state.written_at + _MAX_COPY_SECONDS
        return state.copying

    def _parse_response_item(self, row: Row, item: Payload) -> Sequence[Record]:
        state, kind = self.state, item.type
        if kind in _CALL_TYPES:
            state.answered = True
            return state.calls.parse_call(
                item, item.call_id or self._compute_key(row, kind), parse_timestamp(row.timestamp)
            )
        if kind.endswith("_call_output"):
            return state.calls.parse_output(
                item, item.call_id or self._compute_key(row, kind), parse_timestamp(row.timestamp)
            )
        if kind == "reasoning":
            return self._parse_text_once(
                row,
                "thinking",
                join_text_parts(item.summary, "\n\n") or join_text_parts(item.content),
                _RESPONSE_CHANNEL,
            )
        if kind == "message":
            if item.role == "assistant":
                return self._parse_text_once(row, "reply", join_text_parts(item.content), _RESPONSE_CHANNEL)
            return self._parse_user_message(row, item) if item.role == "user" else ()
        if kind == "agent_message":
            return self._parse_agent_message(row, item)
        return () if kind in _BOOKKEEPING else (Unknown(f"response_item/{kind}"),)

    def _parse_agent_message(self, row: Row, item: Payload) -> list[Message]:
        """Convert a message from another agent. Its `encrypted_content` is often plain text."""
        parts = [item, *item.content] if isinstance(item.content, list) else [item]
        encrypted_parts = [part.encrypted_content or "" for part in parts if isinstance(part, Part | Payload)]
        plaintext = "".join(text for text in encrypted_parts if not _CIPHERTEXT.fullmatch(text))
        return self._build_messages(row, "injected", join_text_parts(item.content) + plaintext)

    def _parse_user_message(self, row: Row, item: Payload) -> list[Message]:
        state = self.state
        labels = item.provenance.content_item_kinds or [] if item.provenance else []
        typed_parts, injected_parts = list[str](), list[str]()
        for index, part in enumerate(item.content if isinstance(item.content, list) else [item.content or ""]):
            text = join_text_parts([part]).strip()
            if not text or text.startswith(("<image", "</image")):
                continue
            label = labels[index] if index < len(labels) else None
            is_tagged = (text[0] == "<" and text[-1] == ">") or text.startswith("# AGENTS.md instructions")
            is_typed = label.startswith("user.") if label and label != "unknown" else not is_tagged
            (typed_parts if is_typed else injected_parts).append(text)
        if (
            not state.cwd
            and not self.is_header_emitted
            and (cwd := re.search("<cwd>(.+)</cwd>", "\n".join(injected_parts)))
        ):
            state.cwd = state.calls.cwd = self.header.cwd = cwd[1]
        messages = self._build_messages(row, "injected", "\n".join(injected_parts))
        return messages + self._parse_text_once(row, "prompt", "\n".join(typed_parts), _RESPONSE_CHANNEL)

    def _parse_event(self, row: Row, event: Payload) -> Sequence[Record]:
        state, kind = self.state, event.type
        if kind == "token_count":
            return self._parse_token_count(row, event)
        if kind in _FINISHED_CALL_TYPES:
            return state.calls.parse_event(
                event, event.call_id or event.id or self._compute_key(row, kind), parse_timestamp(row.timestamp)
            )
        if kind == "user_message" or kind == "agent_message":
            return self._parse_text_once(
                row, "prompt" if kind[0] == "u" else "reply", join_text_parts(event.message), _EVENT_CHANNEL
            )
        if kind == "UserMessage" or kind == "AgentMessage":
            return self._parse_text_once(
                row, "prompt" if kind[0] == "U" else "reply", join_text_parts(event.content), _ITEM_CHANNEL
            )
        if kind == "Reasoning":
            return self._parse_text_once(
                row,
                "thinking",
                join_text_parts(event.summary_text, "\n\n") or join_text_parts(event.raw_content),
                _ITEM_CHANNEL,
            )
        if kind == "Plan":
            return self._build_messages(row, "reply", event.text or "")
        if kind == "thread_rolled_back":
            if (turn_count := event.num_turns or 0) > 0 and (rolled_back := state.turn_lines[-turn_count:]):
                self.rewound_lines.update(range(rolled_back[0], self.lines.number))
                del state.turn_lines[-turn_count:]
                state.last_said = {}
            return ()
        if kind == "thread_settings_applied":
            tier = event.thread_settings.service_tier if event.thread_settings else None
            state.service_tier = None if tier in ("default", "auto") else tier
            return ()
        if kind == "thread_name_updated":
            self.header = msgspec.structs.replace(self.header, title=event.thread_name)
            return (self._emit_header(),) if self.is_header_emitted else ()
        return () if kind in _BOOKKEEPING else (Unknown(f"event_msg/{kind}"),)

    def _parse_token_count(self, row: Row, event: Payload) -> Sequence[Record]:
        """Convert a `token_count` event, skipping repeated counts and those that a fork inherited."""
        state, info = self.state, event.info
        if state.metered or not info or not (last := info.last_token_usage):
            return ()
        total = info.total_token_usage or last
        previous, state.total = state.total, (total.input_tokens, total.output_tokens)
        is_inherited = state.calls.has_items and not state.answered
        if previous == state.total or is_inherited or not (last.input_tokens or last.output_tokens):
            return ()
        return (self._build_usage(f"{total.input_tokens}:{total.output_tokens}", row, last),)

    def _parse_text_once(self, row: Row, kind: Kind, text: str, channel: int) -> list[Message]:
        """Convert `text` to messages, unless another channel already reported it."""
        state = self.state
        if kind not in state.has_events:
            if channel != _RESPONSE_CHANNEL:
                state.has_events.append(kind)
        elif channel == _RESPONSE_CHANNEL:
            return []
        if not (text := text.strip()):
            return []
        digest = xxh3_64_hexdigest(text.encode())
        last_digest, seen_channels = state.last_said.get(kind, ("", 0))
        if digest == last_digest and not seen_channels & channel:
            state.last_said[kind] = (digest, seen_channels | channel)
            return []
        state.last_said = {kind: (digest, channel)}
        if kind != "prompt":
            state.answered = True
            return [Message(self._compute_key(row, digest), kind, text, parse_timestamp(row.timestamp))]
        if state.is_agent:
            typed_text, injected_text = "", text
        elif text.startswith(_IDE_CONTEXT) and _IDE_REQUEST in text:
            injected_text, _, typed_text = text.partition(_IDE_REQUEST)
        else:
            typed_text, injected_text = split_injected_text(text)
        if typed_text or not injected_text.startswith("<"):  # context in tags is not a turn
            state.turn_lines = [*state.turn_lines[1 - _MAX_REWOUND_TURNS :], self.lines.number]
        prompts = self._build_messages(row, "prompt", typed_text)
        for prompt in prompts:
            prompt.origin = "program" if state.is_headless else detect_origin(prompt.text)
        return prompts + self._build_messages(row, "injected", injected_text)

    def _build_messages(self, row: Row, kind: Kind, text: str) -> list[Message]:
        if not (text := text.strip()):
            return []
        return [
            Message(
                self._compute_key(row, xxh3_64_hexdigest(text.encode())), kind, text, parse_timestamp(row.timestamp)
            )
        ]

    def _compute_key(self, row: Row, digest: str) -> str:
        """Compute a position-independent key from the timestamp and `digest`, as most versions give messages no id."""
        state = self.state
        state.in_moment = state.in_moment + 1 if row.timestamp == state.moment else 0
        state.moment = row.timestamp
        return f"{row.timestamp}:{state.in_moment}:{digest}"

    def _build_usage(self, key: str, row: Row, tokens: Tokens, model: str | None = None) -> Usage:
        state, at = self.state, parse_timestamp(row.timestamp)
        cached, written = tokens.cached_input_tokens or 0, tokens.cache_write_input_tokens or 0
        counts = (max(0, (tokens.input_tokens or 0) - cached - written), cached, written, tokens.output_tokens or 0)
        return Usage(key, model or state.model, at, *counts, service_tier=state.service_tier)
