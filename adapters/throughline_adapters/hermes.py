"""Hermes Agent: one SQLite database per profile, with a row for each turn."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.json import Decoder

from throughline_adapters.blocks import Content, extract_content_text
from throughline_adapters.calls import format_as_text, tool_result
from throughline_adapters.chat_completions import ToolCall, Turn, convert_turn
from throughline_adapters.content_keys import OccurrenceCounter, compute_fingerprint
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Relation,
    Source,
    Unreadable,
    Usage,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.files import find
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import (
    Row,
    attach_wal_companions,
    list_columns,
    open_read_only,
    read_changed_chats,
    recognise_database,
    select_rows,
)
from throughline_adapters.times import parse_timestamp

_TOKEN_COLUMNS = "input_tokens cache_read_tokens cache_write_tokens output_tokens"
_SESSION_COLUMNS = f"""id source parent_session_id cwd git_branch title model model_config started_at end_reason
    message_count rewind_count {_TOKEN_COLUMNS}"""
_MESSAGE_COLUMNS = (
    "id role content tool_call_id tool_calls tool_name timestamp reasoning reasoning_content active compacted"
)
_JSON_CONTENT_PREFIX = "\0json:"
_INJECTED_PREFIXES = (
    "[System:", "[SYSTEM:", "[IMPORTANT:", "[ASYNC DELEGATION", "[Continuing toward ",
    "[Your active task list was preserved", "You've reached the maximum number of tool-calling iterations",
    "You just executed tool calls but returned an empty", "Continue from the compressed conversation context",
)  # fmt: skip
_NOTE = re.compile(r"\[(?:System note: |Note: model was just switched).*?\](?:\n\n|\s*\Z)", re.S)
_SKILL_INSTRUCTION_MARKER = "The user has provided the following instruction alongside the skill invocation: "
_SUMMARY_PREFIXES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")
# A compaction or branch writes its copied rows within this interval, faster than a user can reply.
_COPY_WINDOW_SECONDS = 1


_CALLS_DECODER: Decoder[list[ToolCall] | None] = Decoder(list[ToolCall] | None)
_CONTENT_DECODER: Decoder[Content] = Decoder(Content)
_OBJECT_DECODER = Decoder(dict[str, Any])


class Hermes:
    """Adapter for Hermes Agent databases."""

    tool = "hermes"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.folder("HERMES_HOME", machine.home / ".hermes")]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        (root,) = self.roots(machine)
        yield from attach_wal_companions(find(root, "state.db", depth=0))
        yield from attach_wal_companions(find(root / "profiles", "state.db", depth=1))

    def recognise(self, path: Path) -> Source | None:
        return recognise_database(path, sessions="source started_at", messages="session_id role tool_calls")

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with open_read_only(source.path, ("sessions", "messages", "session_model_usage")) as db:
            store = _Store(db, source.path)
            yield from read_changed_chats(store.compute_stamps(), after, store.read_chat)


class _Store:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db, self.path = db, path
        self.sessions = {row["id"]: row for row in select_rows(db, "sessions", _SESSION_COLUMNS, "ORDER BY started_at")}

    def compute_stamps(self) -> dict[str, object]:
        query = "SELECT session_id, count(*), max(id) FROM messages GROUP BY session_id"
        turns = {chat: stamp for chat, *stamp in self.db.execute(query)}
        # The source "tool" is how another program marks its own calls to the model.
        return {
            chat: (row, turns[chat]) for chat, row in self.sessions.items() if chat in turns and row["source"] != "tool"
        }

    def read_chat(self, chat: str) -> Iterator[Record]:
        session, lineage = self.sessions[chat], self._list_lineage(chat)
        relation = _classify_relation(session, self.sessions.get(session["parent_session_id"]))
        cwd = next(filter(None, (row["cwd"] for row in lineage)), None)
        yield Conversation(
            native_id=chat,
            cwd=cwd,
            branch=session["git_branch"] or None,
            title=session["title"] or None,
            started_at=parse_timestamp(session["started_at"]),
            parent=session["parent_session_id"],
            relation=relation,
        )
        human = relation != "subagent" and session["source"] not in ("subagent", "cron")
        occurrences = OccurrenceCounter()
        # Retrying and compressing write a session's rows again under new ids.
        for digest, turn in self._read_original_turns(session, lineage[1:] if relation != "subagent" else []):
            key = occurrences.next_key(digest)
            if turn["active"] == 0 and not turn["compacted"]:
                continue  # undone by the user
            try:
                yield from _convert_turn(key, turn, cwd, human)
            except InvalidJSONError as error:
                yield Unreadable(self.path, f"message {turn['id']}: {error}")
        yield from self._read_usage(session)

    def _list_lineage(self, chat: str) -> list[Row]:
        lineage: dict[str, Row] = {}
        while chat in self.sessions and chat not in lineage:
            lineage[chat] = self.sessions[chat]
            chat = lineage[chat]["parent_session_id"]
        return list(lineage.values())

    def _read_turns(self, session: Row) -> Iterator[tuple[str, Row]]:
        for turn in select_rows(
            self.db, "messages", _MESSAGE_COLUMNS, "WHERE session_id = ? ORDER BY id", session["id"]
        ):
            # Compaction truncates tool output, so a result is identified by its call id.
            identity = turn["tool_call_id"] or turn["content"]
            yield compute_fingerprint(turn["role"], identity, turn["tool_calls"]), turn

    def _read_original_turns(self, session: Row, ancestors: list[Row]) -> Iterator[tuple[str, Row]]:
        """Yield the session's turns, skipping copies made by a branch or compaction but keeping real repeats."""
        seen_timestamps = {digest: turn["timestamp"] for row in ancestors[:1] for digest, turn in self._read_turns(row)}
        turns = list(self._read_turns(session))
        summary_timestamps = [
            parse_timestamp(turn["timestamp"]) or 0 for _, turn in turns if _extract_summary(turn["content"])
        ]
        copied_at = parse_timestamp(session["started_at"]) or 0
        for digest, turn in turns:
            at = parse_timestamp(turn["timestamp"]) or 0
            if digest in seen_timestamps and (
                turn["timestamp"] == seen_timestamps[digest]
                or any(abs(at - copy_time) < _COPY_WINDOW_SECONDS for copy_time in (copied_at, *summary_timestamps))
            ):
                copied_at = at
                continue
            if turn["compacted"]:
                seen_timestamps[digest] = turn["timestamp"]
            yield digest, turn

    def _read_usage(self, session: Row) -> Iterator[Usage]:
        counts = [session]
        if list_columns(self.db, "session_model_usage"):
            by_model = select_rows(
                self.db, "session_model_usage", f"model {_TOKEN_COLUMNS}", "WHERE session_id = ?", session["id"]
            )
            counts = list(by_model) or counts
        for model in dict.fromkeys(row["model"] for row in counts):
            uncached, cached, cache_writes, output = (
                sum(row[name] or 0 for row in counts if row["model"] == model) for name in _TOKEN_COLUMNS.split()
            )
            if uncached or cached or output:
                yield Usage(
                    f"total:{model}",
                    model,
                    parse_timestamp(session["started_at"]),
                    uncached,
                    cached,
                    cache_writes,
                    output,
                )


def _classify_relation(session: Row, parent: Row | None) -> Relation | None:
    settings = session["model_config"] or ""
    if not session["parent_session_id"]:
        return None
    if session["source"] == "subagent" or '"_delegate_from"' in settings:
        return "subagent"
    branched = '"_branched_from"' in settings or (parent and parent["end_reason"] == "branched")
    return "fork" if branched else "resume"


def _extract_summary(content: Any) -> str:
    """Return the summary in `content`, without any adjacent turn that Hermes merged into it."""
    if not isinstance(content, str) or not content.startswith(_SUMMARY_PREFIXES):
        return ""
    return content.rpartition("COMPACTION SUMMARY BELOW]")[2].partition("--- END OF CONTEXT SUMMARY")[0].strip()


def _convert_turn(key: str, turn: Row, cwd: str | None, human: bool) -> Iterator[Record]:
    at, role, text = parse_timestamp(turn["timestamp"]), turn["role"], str(turn["content"] or "")
    if text.startswith(_JSON_CONTENT_PREFIX):
        text = extract_content_text(decode_json(text.removeprefix(_JSON_CONTENT_PREFIX).encode(), _CONTENT_DECODER))
    if role == "tool":
        yield _convert_result(key, turn, text, at)
    elif summary := _extract_summary(text):
        yield Message(key, "summary", summary, at)
    elif role == "user":
        prompt, injected = _split_user_text(text) if human else ("", text)
        yield from user_messages(key, prompt, at)
        yield from user_messages(f"{key}:note", injected, at, human=False)
    elif role not in ("system", "session_meta"):
        calls = decode_json((turn["tool_calls"] or "[]").encode(), _CALLS_DECODER)
        thinking = turn["reasoning"] or turn["reasoning_content"]
        yield from convert_turn(
            key, Turn(role=role, content=text, reasoning_content=thinking, tool_calls=calls), at, cwd=cwd
        )


def _split_user_text(text: str) -> tuple[str, str]:
    """Split `text` into `(prompt, injected)`."""
    if text.startswith(_INJECTED_PREFIXES):
        injected, _, prompt = text.partition(_SKILL_INSTRUCTION_MARKER)
        return prompt, injected
    note = _NOTE.match(text)
    return (text[note.end() :], note[0]) if note else (text, "")


def _convert_result(key: str, turn: Row, text: str, at: float | None) -> Message:
    fields: dict[str, Any] = {}
    if text.startswith("{"):
        # Hints may follow the JSON, after an empty line.
        with suppress(InvalidJSONError):
            document, separator, hints = text.partition("\n\n")
            fields = decode_json(document.encode(), _OBJECT_DECODER)
            values = [fields[name] for name in ("output", "content", "diff", "error") if fields.get(name)]
            text = (
                "\n".join(map(format_as_text, values if values or "output" in fields else [fields])) + separator + hints
            )
    exit_code = fields.get("exit_code")
    return tool_result(
        key,
        text,
        call_id=turn["tool_call_id"],
        at=at,
        name=turn["tool_name"],
        exit_code=exit_code if isinstance(exit_code, int) else None,
        failed=bool(fields.get("error")) or fields.get("success") is False,
    )
