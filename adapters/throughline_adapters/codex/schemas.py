"""Schemas of Codex's records. The decoder skips undeclared fields, which are most of the bytes."""

from typing import Any

from msgspec import Struct, field


class Part(Struct, gc=False):
    """One part of a message's content."""

    text: str | None = None
    encrypted_content: str | None = None


Parts = str | list[Part | str] | None


class Tokens(Struct, gc=False):
    """The token counts of one or more API calls."""

    input_tokens: int | None = 0
    cached_input_tokens: int | None = 0
    cache_write_input_tokens: int | None = 0
    output_tokens: int | None = 0


class TokenCount(Struct, gc=False):
    """The `info` field of a `token_count` event."""

    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None


class Git(Struct, gc=False):
    """The repository fields of a `session_meta` record."""

    branch: str | None = None
    repository_url: str | None = None


class Provenance(Struct, gc=False):
    """Labels the origin of each content part."""

    content_item_kinds: list[str | None] | None = None


class Output(Struct, gc=False):
    """A tool's output in object form."""

    content: Parts = None


class HistoryBase(Struct, gc=False):
    """The part of an earlier rollout that a rollout continues."""

    rollout_id: str = field(default="", name="thread_id")
    end_ordinal_exclusive: int = 0


class ThreadSettings(Struct, gc=False):
    """The settings of a `thread_settings_applied` event."""

    service_tier: str | None = None


class Payload(Struct, gc=False):
    """The payload of any record, or the item of an event. Their fields do not conflict."""

    type: str = ""
    id: str | None = None
    cwd: str | None = None
    model: str | None = None
    turn_id: str | None = None
    item: Payload | None = None

    timestamp: str | float | None = None
    git: Git | None = None
    source: Any = None
    originator: str | None = None
    num_turns: int | None = None
    history_mode: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    thread_name: str | None = None
    history_base: HistoryBase | None = None
    thread_settings: ThreadSettings | None = None

    role: str | None = None
    content: Parts = None
    encrypted_content: str | None = None
    message: Parts = None
    text: str | None = None
    summary: Parts = None
    summary_text: Parts = None
    raw_content: Parts = None
    provenance: Provenance | None = field(default=None, name="internal_chat_message_metadata_passthrough")

    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    server: str | None = None
    tool: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    command: Any = None
    changes: Any = None
    status: Any = None
    output: Parts | Output = None
    result: Parts | Output = None
    error: Any = None
    aggregated_output: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    exit_code: int | None = None

    response_id: str | None = None
    usage: Tokens | None = None
    info: TokenCount | None = None


class Row(Struct, gc=False):
    """One line of a rollout."""

    type: str = ""
    timestamp: str | float | None = None
    ordinal: int | None = None
    payload: Payload | None = None


def join_text_parts(parts: Parts | Output, separator: str = "\n") -> str:
    """Join the non-empty texts of `parts` with `separator`."""
    if isinstance(parts, list):
        return separator.join([text for part in parts if (text := part if isinstance(part, str) else part.text)])
    return join_text_parts(parts.content) if isinstance(parts, Output) else parts or ""
