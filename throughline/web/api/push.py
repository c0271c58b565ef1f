"""Routes for sync clients. Bodies are JSON, optionally zstd-compressed; `sync/protocol.py` defines the schemas."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

import anyio
from fastapi import Depends, Request

from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.schemas import Task
from throughline.hooks.remote_handlers import handle_remote_hook
from throughline.mcp.remote_dispatch import dispatch_remote_tool_call
from throughline.memory.retrieval import RecallResult
from throughline.sync.protocol import (
    MAX_DECOMPRESSED_BYTES,
    HelloRequest,
    HelloResponse,
    HookRequest,
    RecallRequest,
    Receipt,
    TaskRequest,
    ToolCall,
    Upload,
    decode_request,
)
from throughline.sync.server import uploads as server_uploads
from throughline.sync.server.queries import handle_remote_recall, handle_remote_tasks
from throughline.web.api.routing import create_router, describe_request_body
from throughline.web.dependencies import RequestDependency
from throughline.web.middleware import MAX_BODY_BYTES

router = create_router("push")
# Storing holds the GIL, so more concurrency would only slow searches. Queued uploads use no thread.
_UPLOAD_SEMAPHORE = anyio.Semaphore(2)


@dataclass(frozen=True)
class _EncodedBody:
    body: bytes
    encoding: str | None

    def decode[T](self, schema: type[T], max_bytes: int = MAX_BODY_BYTES) -> T:
        """Decompress at most `max_bytes` and decode them as `schema`."""
        return decode_request(self.body, self.encoding, schema, max_bytes)


async def _read_encoded_body(request: Request) -> _EncodedBody:
    return _EncodedBody(await request.body(), request.headers.get("content-encoding"))


async def _limit_concurrent_uploads() -> AsyncIterator[None]:
    async with _UPLOAD_SEMAPHORE:
        yield


EncodedBody = Annotated[_EncodedBody, Depends(_read_encoded_body)]


@router.post("/push/hello", openapi_extra=describe_request_body(HelloRequest), operation_id="greet_laptop")
def handle_client_hello(context: RequestDependency, request_body: EncodedBody) -> HelloResponse:
    """Return the projects that a client may push, and the number of its stored uploads."""
    hello = request_body.decode(HelloRequest)
    with context.open_transaction() as db:
        return server_uploads.handle_hello(db, hello)


@router.post(
    "/push",
    openapi_extra=describe_request_body(Upload),
    dependencies=[Depends(_limit_concurrent_uploads, scope="function")],
)
def receive_upload(context: RequestDependency, request_body: EncodedBody) -> Receipt:
    """Store tombstones, conversations, memories and verdicts. Atomic and idempotent."""
    return server_uploads.receive_upload(
        context.workspace, context.caller, request_body.decode(Upload, MAX_DECOMPRESSED_BYTES)
    )


@router.post("/push/hook", openapi_extra=describe_request_body(HookRequest), operation_id="answer_laptops_hook")
def handle_client_hook(context: RequestDependency, request_body: EncodedBody) -> dict[str, list[ContextItem]]:
    """Return the context items for a client's hook, by section."""
    return handle_remote_hook(context.workspace, context.caller, request_body.decode(HookRequest))


@router.post("/push/tool", openapi_extra=describe_request_body(ToolCall), operation_id="answer_laptops_tool")
def handle_client_tool_call(context: RequestDependency, request_body: EncodedBody) -> list[ContextItem]:
    """Run an MCP tool for a client's agent."""
    return dispatch_remote_tool_call(context.workspace, context.caller, request_body.decode(ToolCall))


@router.post("/push/recall", openapi_extra=describe_request_body(RecallRequest))
def handle_client_recall(context: RequestDependency, request_body: EncodedBody) -> RecallResult:
    """Answer a client's `recall` command."""
    return handle_remote_recall(context.workspace, context.caller, request_body.decode(RecallRequest))


@router.post("/push/tasks", openapi_extra=describe_request_body(TaskRequest))
def handle_client_tasks(context: RequestDependency, request_body: EncodedBody) -> list[Task]:
    """Answer a client's `task` command."""
    return handle_remote_tasks(context.workspace, context.caller, request_body.decode(TaskRequest))
