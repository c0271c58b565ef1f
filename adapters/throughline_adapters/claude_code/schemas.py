"""Schemas of Claude Code's records. The decoder skips undeclared fields, which are most of the bytes."""

from typing import Any

from msgspec import Raw, Struct

from throughline_adapters.blocks import Content


class CacheCreation(Struct, gc=False):
    """The cache writes of one API call, by lifetime."""

    ephemeral_1h_input_tokens: int | None = 0


class Tokens(Struct, gc=False):
    """The token counts of one API call, or of one of its `iterations`."""

    input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    output_tokens: int | None = 0
    cache_creation: CacheCreation | None = None
    speed: str | None = None
    iterations: list[Tokens] | None = None
    # Only for an iteration.
    type: str | None = None
    model: str | None = None


class Turn(Struct, gc=False):
    """The `message` field of a `user` or `assistant` row."""

    content: Content = None
    id: str | None = None
    model: str | None = None
    usage: Tokens | None = None


class ToolUseResult(Struct, gc=False, rename="camel"):
    """The `toolUseResult` field of a row."""

    return_code_interpretation: Any = None
    background_task_id: Any = None
    interrupted: Any = None
    questions: Any = None
    answers: Any = None
    annotations: Any = None


class RowOrigin(Struct, gc=False, rename="camel"):
    """The `origin` or `forkedFrom` field of a row."""

    kind: str | None = None
    session_id: str | None = None


class Attachment(Struct, gc=False, rename="camel"):
    """The `attachment` field of a row, such as a queued prompt."""

    type: str = ""
    prompt: Content = None
    command_mode: str | None = None
    is_meta: bool | None = None
    origin: RowOrigin | str | None = None


class Row(Struct, gc=False, rename="camel"):
    """One line of a transcript."""

    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    git_branch: str | None = None
    message: Turn | str | None = None
    tool_use_result: ToolUseResult | list[Raw] | str | float | bool | None = None
    attachment: Attachment | None = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    prompt_source: str | None = None
    origin: RowOrigin | str | None = None
    plan_content: str | None = None
    request_session_id: str | None = None
    forked_from: RowOrigin | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    entrypoint: str | None = None
    subtype: str | None = None
    operation: str | None = None
    reason: Any = None
    content: Any = None
