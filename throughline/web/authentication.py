"""Authenticates requests by bearer token, browser cookie or HTTP Basic credentials."""

import hmac
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from throughline.auth.accounts import has_accounts
from throughline.auth.local_token import (
    SIGN_IN_PATH,
    derive_private_host,
    derive_secret,
    get_local_token,
    parse_host_name,
)
from throughline.auth.tokens import BROWSER_TOKEN_LIFETIME, find_token_owner
from throughline.db.caller import Caller, create_system_caller
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.errors import TransientDatabaseError, UnauthenticatedError, UnavailableError
from throughline.web.dependencies import RequestContext

# A browser reads `//host` and `/\host` as another site, and ignores whitespace between the slashes.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")
_UNAVAILABLE_MESSAGE = "The database cannot be reached. `throughline doctor` says why."
_LOCAL_SIGN_IN_MESSAGE = (
    "You are not signed in. `throughline up` opens the dashboard, or sign in at /sign-in. A program sends the header"
    " `Authorization: Bearer TOKEN`, with the token that `throughline token` prints."
)
_MEMBER_SIGN_IN_MESSAGE = (
    "This server has accounts, and takes neither the local token nor a revoked one. Sign in at /sign-in; a program"
    " sends the header `Authorization: Bearer TOKEN`, with a token from your account's page."
)


class SignInRequiredError(UnauthenticatedError):
    """An authentication failure that redirects a browser to the sign-in page."""


def authenticate_request(workspace: Workspace, request: Request) -> RequestContext:
    """Return the context of an authenticated request.

    Once an account exists, the local token and its cookie are rejected.
    """
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    is_browser = scheme.lower() != "bearer"
    secret = request.cookies.get(get_cookie_name(request), "") if is_browser else bearer.strip()
    interface, csrf = ("dashboard", compute_csrf_token(secret)) if is_browser else ("api", "")
    with open_anonymous_transaction(workspace) as db:
        requires_account = has_accounts(db)
        member = find_token_owner(db, secret) if requires_account else None
    if not requires_account:
        token = get_local_token(workspace.home)
        if has_basic_password(request, token):
            return RequestContext(workspace, Caller(interface), compute_csrf_token(token))
        expected = compute_local_cookie(workspace) if is_browser else token
        if compare_secrets(secret, expected) and (not is_browser or is_on_private_host(request, token)):
            return RequestContext(workspace, Caller(interface), csrf)
        raise UnauthenticatedError(_LOCAL_SIGN_IN_MESSAGE)
    if not member or (member.kind == "browser") != is_browser:
        raise SignInRequiredError(_MEMBER_SIGN_IN_MESSAGE)
    is_agent = member.kind == "agent"
    caller = Caller(f"{'agent' if is_agent else interface}:{member.name}", member.owner, agent=is_agent)
    return RequestContext(workspace, caller, csrf, member.name, member.level, member.token_id)


@contextmanager
def open_anonymous_transaction(workspace: Workspace) -> Iterator[UnscopedSession]:
    """Open a transaction for an unauthenticated request. Connection errors omit the database address."""
    try:
        with workspace.transaction(create_system_caller("api")) as db:
            yield db
    except TransientDatabaseError as error:
        raise TransientDatabaseError(_UNAVAILABLE_MESSAGE, error.retry_timeout_seconds) from None
    except UnavailableError:
        raise UnavailableError(_UNAVAILABLE_MESSAGE) from None


def get_client_address(request: Request) -> str:
    """Return the client's IP address, or an empty string if it is unknown."""
    return request.client.host if request.client else ""


def has_basic_password(request: Request, password: str) -> bool:
    """Return whether the request has HTTP Basic credentials with `password`. The user name is ignored."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return scheme.lower() == "basic" and compare_secrets(b64decode(encoded).decode().partition(":")[2], password)
    except ValueError:
        return False


def is_on_private_host(request: Request, token: str) -> bool:
    """Return whether the request's Host is the private host name derived from the local token."""
    return compare_secrets(parse_host_name(request.headers["host"]), derive_private_host(token))


def compute_local_cookie(workspace: Workspace) -> str:
    """Return the local owner's cookie value, which is valid only on the workspace's private host name."""
    return derive_secret(get_local_token(workspace.home), "private host cookie")


def compute_csrf_token(cookie: str) -> str:
    """Derive the CSRF token for `cookie`."""
    return derive_secret(cookie, "csrf")


def get_cookie_name(request: Request) -> str:
    """Return the cookie name, which includes the port so that workspaces on one host do not share a cookie."""
    port = request.headers["host"].rpartition(":")[2]
    return f"throughline_{port}" if port.isdecimal() else "throughline"


def get_sign_in_target(request: Request) -> str:
    """Return the path in the `next` parameter, or the home page if that is missing or could name another site."""
    target = request.query_params.get("next", "")
    return target if _LOCAL_PATH.fullmatch(target) else "/"


def build_sign_in_url(target: str) -> str:
    """Return the path of the sign-in page that continues to `target`."""
    return SIGN_IN_PATH if target == "/" else f"{SIGN_IN_PATH}?{urlencode({'next': target})}"


def build_sign_in_response(request: Request, cookie: str) -> Response:
    """Return a redirect to the sign-in target that sets the authentication cookie."""
    response = RedirectResponse(get_sign_in_target(request), 303)
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    max_age = int(BROWSER_TOKEN_LIFETIME.total_seconds())
    response.set_cookie(get_cookie_name(request), cookie, max_age, secure=is_secure, httponly=True, samesite="strict")
    return response


def compare_secrets(actual: str, expected: str) -> bool:
    """Compare two secrets in constant time. An empty `expected` never matches."""
    return bool(expected) and hmac.compare_digest(actual.encode(), expected.encode())
