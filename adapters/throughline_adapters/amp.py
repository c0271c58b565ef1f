"""Reads Amp's threads: one JSON document each, from its local store or from `amp threads export`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from throughline_adapters.blocks import Block, convert_blocks
from throughline_adapters.calls import format_as_text, tool_result
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.documents import decode_records, get_nested, has_keys, load_document, read_header
from throughline_adapters.editors import uri_to_path
from throughline_adapters.files import find
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_THREAD_ID = re.compile(rb'[{,]\s*"id"\s*:\s*"T-[\w-]+"')
# A model writes the first message of a thread that was created by a handoff.
_HANDOFF = re.compile(r"Continuing work from thread (T-[\w-]+)")
_FAILED_STATUSES = ("error", "cancelled", "rejected-by-user")


class _Run(Struct, gc=False):
    status: str = ""
    result: Any = None
    error: Any = None
    reason: Any = None


class _Block(Block, gc=False):
    call_id: str | None = field(default=None, name="toolUseID")
    run: _Run | None = None
    summary: Any = None
    args: Any = None


class _Tokens(Struct, gc=False, rename="camel"):
    model: str | None = None
    timestamp: str | None = None
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0


class _Message(Struct, gc=False, rename="camel"):
    role: str
    message_id: int | str | None = None
    content: list[_Block] = []
    meta: Any = None
    usage: _Tokens | None = None


class _Thread(Struct):
    id: str
    messages: list[Raw]
    created: float | str | None = None
    title: str | None = None
    env: Any = None
    main_thread_id: str | None = field(default=None, name="mainThreadID")


_THREAD_DECODER = Decoder(_Thread)
_MESSAGE_DECODER = Decoder(_Message, strict=False)


class Amp:
    """The adapter for Amp."""

    tool = "amp"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.xdg_data / "amp" / "threads"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        return find(self.roots(machine)[0], ".json", depth=0)

    def recognise(self, path: Path) -> Source | None:
        header = read_header(path)
        is_thread = _THREAD_ID.search(header) and has_keys(header, "created", "messages")
        return Source(path) if is_thread else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        thread = load_document(source.path, _THREAD_DECODER)
        if not thread.messages:
            yield Bookmark(blank=True)
            return
        header = _build_conversation(thread)
        yield header
        sent_at = None
        for index, message in enumerate(decode_records(thread.messages, _MESSAGE_DECODER, source.path)):
            if isinstance(message, Unreadable):
                yield message
                continue
            at = parse_timestamp(get_nested(message.meta, "sentAt"))
            sent_at = at or sent_at
            # Message ids are per thread and are reused after an edit, so the key includes the time of the prompt.
            key = f"{index if message.message_id is None else message.message_id}@{sent_at}"
            is_user = message.role == "user" and not thread.main_thread_id
            is_user = is_user and not get_nested(message.meta, "fromExecutorThreadID")
            if (
                index == 0
                and is_user
                and message.content
                and (handoff := _HANDOFF.match(message.content[0].text or ""))
            ):
                is_user = False
                yield Conversation(native_id=thread.id, parent=handoff[1], relation="resume")
            for record in _convert_message(message, key, at, header.cwd, is_user=is_user):
                if isinstance(record, Message | Usage):
                    record.shared = sent_at is not None
                yield record


def _build_conversation(thread: _Thread) -> Conversation:
    trees = get_nested(thread.env, "initial", "trees")
    tree = trees[0] if isinstance(trees, list) and trees else None
    return Conversation(
        native_id=thread.id,
        cwd=uri_to_path(get_nested(tree, "uri")),
        remote=format_as_text(get_nested(tree, "repository", "url")) or None,
        branch=format_as_text(get_nested(tree, "repository", "ref")).removeprefix("refs/heads/") or None,
        title=thread.title,
        started_at=parse_timestamp(thread.created),
        parent=thread.main_thread_id,
        relation="subagent" if thread.main_thread_id else None,
    )


def _convert_message(
    message: _Message, key: str, at: float | None, cwd: str | None, *, is_user: bool
) -> Iterator[Message | Usage | Unknown]:
    tokens = message.usage
    at = at or parse_timestamp(tokens and tokens.timestamp)
    for index, block in enumerate(message.content):
        block_key = f"{key}:{index}"
        if block.run:
            yield _convert_run(block_key, block.run, block.call_id)
        elif block.type == "summary":
            if summary := format_as_text(get_nested(block.summary, "summary")).strip():
                yield Message(block_key, "summary", summary, at)
        elif block.type == "manual_bash_invocation":
            yield from user_messages(block_key, f"$ {get_nested(block.args, 'cmd')}", at, human=False)
        else:
            yield from convert_blocks(block_key, message.role, block, at, cwd=cwd, human=is_user)
    if tokens:
        yield Usage(
            key,
            tokens.model,
            at,
            input_tokens=tokens.input_tokens or 0,
            cached_tokens=tokens.cache_read_input_tokens or 0,
            cache_write_tokens=tokens.cache_creation_input_tokens or 0,
            output_tokens=tokens.output_tokens or 0,
        )


def _convert_run(key: str, run: _Run, call_id: str | None) -> Message:
    exit_code = get_nested(run.result, "exitCode")
    output = run.result if exit_code is None else get_nested(run.result, "output")
    return tool_result(
        key,
        format_as_text(output or get_nested(run.error, "message") or run.error or run.reason),
        call_id=call_id,
        exit_code=exit_code if isinstance(exit_code, int) else None,
        failed=run.status in _FAILED_STATUSES,
    )
