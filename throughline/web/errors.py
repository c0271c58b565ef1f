"""Maps exceptions to HTTP responses, and logs unexpected ones without user content."""

import logging
import traceback
from urllib.parse import quote

import psycopg
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from throughline import errors
from throughline.auth.local_token import ENTER_PATH
from throughline.auth.login import WINDOW_MINUTES
from throughline.privacy.sanitize import sanitize_unicode
from throughline.web.authentication import SignInRequiredError, build_sign_in_url
from throughline.web.pages.errors import render_error_page, render_redirect_page

_log = logging.getLogger(__name__)
_STATUS_BY_ERROR_TYPE: dict[type, int] = {
    errors.InvalidInputError: 422,
    errors.TooLargeError: 413,
    errors.NotFoundError: 404,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.ThrottledError: 429,
    errors.UnavailableError: 503,
    errors.ThroughlineError: 409,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    413: {"Connection": "close"},
    429: {"Retry-After": str(WINDOW_MINUTES * 60)},
    503: {"Retry-After": "5"},
}
# These replace the framework's messages, which give no next step.
_MESSAGE_BY_STATUS = {
    400: "The body cannot be read. Send JSON in UTF-8, nested no deeper than the request needs.",
    404: "There is nothing at this address. /api/openapi.json lists the API's routes.",
    405: "This address does not take that method. /api/openapi.json lists the API's routes.",
}
_MAX_VALIDATION_ERROR_COUNT = 5
_MAX_FRAME_COUNT = 12


async def build_error_response(request: Request, error: Exception) -> Response:
    """Return the response for `error`: JSON for API and MCP paths, otherwise a page or a sign-in redirect."""
    status, message = _describe_error(error)
    message = sanitize_unicode(message)
    is_api_request = request.scope["path"].startswith(("/api/", "/mcp"))
    if is_api_request:
        response: Response = JSONResponse({"detail": message}, status)
    elif isinstance(error, errors.UnauthenticatedError) and _may_have_withheld_cookie(request):
        response = render_redirect_page(build_sign_in_url(_get_request_target(request)))
    elif isinstance(error, SignInRequiredError):
        return RedirectResponse(build_sign_in_url(_get_request_target(request)), 303)
    else:
        response = await run_in_threadpool(render_error_page, request, status, message)
    response.headers.update(_HEADERS_BY_STATUS.get(status, {}))
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _get_request_target(request: Request) -> str:
    """Return the page to open after sign-in. A form submission is not repeated."""
    query = request.scope["query_string"].decode("latin-1")
    return quote(request.scope["path"]) + (f"?{query}" if query else "") if request.method == "GET" else "/"


def _may_have_withheld_cookie(request: Request) -> bool:
    """Return whether this may be a link from another site, with which a browser sends no SameSite=Strict cookie.

    A browser sends `Sec-Fetch-Site` only over HTTPS and to localhost.
    """
    return (
        request.method == "GET"
        and request.scope["path"] != ENTER_PATH
        and "text/html" in request.headers.get("accept", "")
        and request.headers.get("sec-fetch-site", "cross-site") == "cross-site"
    )


def _describe_error(error: Exception) -> tuple[int, str]:
    if isinstance(error, errors.ThroughlineError):
        return next(
            _STATUS_BY_ERROR_TYPE[error_type]
            for error_type in type(error).__mro__
            if error_type in _STATUS_BY_ERROR_TYPE
        ), str(error)
    if isinstance(error, HTTPException):
        return error.status_code, _MESSAGE_BY_STATUS.get(error.status_code, error.detail)
    if isinstance(error, RequestValidationError) and isinstance(error.body, bytes):
        return 415, "Send the body as JSON, with the header `Content-Type: application/json`."
    if isinstance(error, RequestValidationError):
        descriptions = (
            f"{'.'.join(map(str, detail['loc']))[:80]}: {detail['msg']}"
            for detail in error.errors()[:_MAX_VALIDATION_ERROR_COUNT]
        )
        return 422, f"{'; '.join(descriptions)}. /api/openapi.json describes each request."
    # An exception message may contain a query or stored text, so log only its type and traceback.
    frames = traceback.format_tb(error.__traceback__, -_MAX_FRAME_COUNT)
    _log.error("A request failed: %s\n%s", type(error).__name__, "".join(frames))
    if isinstance(error, psycopg.OperationalError):
        return 503, "The database operation failed and its transaction was rolled back. Try again."
    return 500, "Internal server error. The service log has the traceback."
