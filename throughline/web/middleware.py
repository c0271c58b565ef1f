"""Security checks for every request. New routes are protected by default."""

import asyncio
from collections.abc import Sequence
from urllib.parse import parse_qs

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from throughline.auth.local_token import ENTER_PATH, LOOPBACK_HOSTS, PRIVATE_HOST_PATTERN, SIGN_IN_PATH, parse_host_name
from throughline.db.read_retry import RETRY_INTERVAL_SECONDS, RetryTimer
from throughline.errors import ForbiddenError, TransientDatabaseError
from throughline.sync.protocol import MAX_COMPRESSED_BYTES
from throughline.web.authentication import authenticate_request, compare_secrets
from throughline.web.errors import build_error_response

# These paths expose no workspace data and need no token.
PUBLIC_PATHS = ("/api/health", "/api/sign-in", ENTER_PATH, SIGN_IN_PATH)
STATIC_PREFIX = "/static/"
MAX_BODY_BYTES = 1_000_000
_MAX_BODY_BYTES_BY_PATH = {"/api/push": MAX_COMPRESSED_BYTES}

# The first matching path prefix applies. A font that had to be revalidated would flicker on every page.
_CACHE_CONTROL = ((f"{STATIC_PREFIX}fonts/", "max-age=604800"), (STATIC_PREFIX, "no-cache"), ("", "no-store"))
_SAFE_METHODS = ("GET", "HEAD")
# It calls a language model, and a browser sends Basic credentials with a link from any site.
_ASK_PATH = "/api/ask"
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; connect-src 'self';"
    b" form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    # With "no-referrer", browsers would send our own forms with `Origin: null`.
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class SecurityMiddleware:
    """ASGI middleware that checks Host, Origin, credentials, body size and CSRF token, and adds security headers.

    While the database restarts, it retries authentication and GET requests.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        bracketed = (f"[{host}]" if host.count(":") > 1 and "[" not in host else host for host in allowed_hosts)
        self._allowed_hosts = {*LOOPBACK_HOSTS, *map(parse_host_name, bracketed)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        request = Request(scope, receive)
        cache_control = next(value for prefix, value in _CACHE_CONTROL if scope["path"].startswith(prefix))
        response_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal response_started
            if message["type"] == "http.response.start":
                response_started = True
                message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", cache_control)
            await send(message)

        async def handle_request() -> None:
            timer = RetryTimer()
            while True:
                is_repeatable = True
                try:
                    validated_receive = await self._validate_request(request)
                    is_repeatable = request.method in _SAFE_METHODS and scope["path"] not in PUBLIC_PATHS
                    return await self._app(scope, validated_receive, send_with_headers)
                except TransientDatabaseError as error:
                    if response_started or not is_repeatable or not timer.allows_retry(error):
                        raise
                await asyncio.sleep(RETRY_INTERVAL_SECONDS)

        try:
            await handle_request()
        except ClientDisconnect:
            pass
        except Exception as error:
            response = await build_error_response(request, error)
            if not response_started:
                await response(scope, receive, send_with_headers)
        return None

    async def _validate_request(self, request: Request) -> Receive:
        host, origin, path = request.headers.get("host", ""), request.headers.get("origin"), request.scope["path"]
        host_name = parse_host_name(host)
        if host_name not in self._allowed_hosts and not PRIVATE_HOST_PATTERN.fullmatch(host_name):
            raise ForbiddenError("This server does not answer to that host name. Use localhost, or allow the name.")
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            raise ForbiddenError("Requests from other sites are refused.")
        csrf = ""
        if path not in PUBLIC_PATHS and not path.startswith(STATIC_PREFIX):
            workspace = request.app.state.workspace
            context = request.state.context = await run_in_threadpool(authenticate_request, workspace, request)
            # The MCP endpoint reads this, because it cannot import this package.
            request.state.caller = context.caller
            csrf = context.csrf
        if request.method in _SAFE_METHODS and not (csrf and path == _ASK_PATH):
            return request.receive
        body = await _read_body(request, _MAX_BODY_BYTES_BY_PATH.get(path, MAX_BODY_BYTES))
        if csrf and not compare_secrets(request.headers.get("x-csrf-token") or _parse_csrf_field(body), csrf):
            raise ForbiddenError("The form has expired, or came from another site. Reload the page, and try again.")
        return _create_replay_receiver(body, request.receive)


async def _read_body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"A request may have {max_bytes:,} bytes at most. Send less at a time.")
    content_length = request.headers.get("content-length", "")
    if content_length.isdecimal() and int(content_length) > max_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    return bytes(body)


def _parse_csrf_field(body: bytes) -> str:
    return parse_qs(body.decode("latin-1")).get("csrf", [""])[0]


def _create_replay_receiver(body: bytes, receive: Receive) -> Receive:
    pending_messages: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_message() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return receive_message
