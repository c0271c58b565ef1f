"""The HTTP client for the server. Error responses are raised as the matching `ThroughlineError` subclass."""

from functools import cache
from typing import Any

import httpx
import msgspec

from throughline import errors
from throughline.sync.client.config import ServerConfig, is_loopback, validate_server_url
from throughline.sync.protocol import StrictStruct, encode_request

_CONNECT_TIMEOUT_SECONDS, _RESPONSE_TIMEOUT_SECONDS = 5, 120
_MAX_DETAIL_LENGTH = 500
_ERROR_BY_STATUS: dict[int, type[errors.ThroughlineError]] = {
    401: errors.UnauthenticatedError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    422: errors.InvalidInputError,
    429: errors.ThrottledError,
}


class _ErrorResponse(msgspec.Struct):
    detail: str


def post_request[T](
    config: ServerConfig,
    path: str,
    request: StrictStruct,
    response_type: type[T],
    timeout_seconds: float = _RESPONSE_TIMEOUT_SECONDS,
) -> T:
    """POST `request` as zstd-compressed JSON, and decode the response as `response_type`."""
    headers = {"Content-Type": "application/json", "Content-Encoding": "zstd"}
    return send_request(config, "POST", path, response_type, timeout_seconds, headers, content=encode_request(request))


def send_request[T](
    config: ServerConfig,
    method: str,
    path: str,
    response_type: type[T],
    timeout_seconds: float = _RESPONSE_TIMEOUT_SECONDS,
    headers: dict[str, str] | None = None,
    **body: Any,
) -> T:
    """Send a request with the token of `config`, and decode the JSON response as `response_type`."""
    url = validate_server_url(config.url, insecure=config.insecure)
    try:
        response = _get_client(through_proxy=url.startswith("https:") and not is_loopback(url)).request(
            method,
            url + path,
            headers=(headers or {}) | ({"Authorization": f"Bearer {config.token}"} if config.token else {}),
            timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, _CONNECT_TIMEOUT_SECONDS)),
            **body,
        )
        if response.is_success:
            return msgspec.json.decode(response.content, type=response_type)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise errors.UnavailableError(
            f"{url} cannot be reached ({str(error) or type(error).__name__}). Nothing is lost: try again later."
        ) from None
    except msgspec.DecodeError:
        raise errors.UnavailableError(
            f"{url} does not answer as a Throughline server does. Check the address."
        ) from None
    raise _build_error(url, response, has_token=bool(config.token))


@cache
def _get_client(*, through_proxy: bool) -> httpx.Client:
    """Return a client that follows no redirects.

    Set `through_proxy` only for HTTPS, or a proxy could read the token.
    """
    return httpx.Client(verify=httpx.create_ssl_context(), trust_env=through_proxy)


def _build_error(url: str, response: httpx.Response, *, has_token: bool) -> errors.ThroughlineError:
    status = response.status_code
    if status == 401 and has_token:
        return errors.UnauthenticatedError(
            f"{url} does not accept the token. Sign in again: `throughline connect {url}`."
        )
    if response.is_redirect:
        return errors.UnavailableError(f"{url} redirects elsewhere. Connect to the server's own address.")
    try:
        detail = msgspec.json.decode(response.content, type=_ErrorResponse).detail[:_MAX_DETAIL_LENGTH]
    except msgspec.DecodeError:
        detail = f"HTTP {status}, which is not Throughline's own answer. Check the address, and any proxy's limits."
    return _ERROR_BY_STATUS.get(status, errors.UnavailableError)(f"{url} says: {detail}")
