"""Browser sign-in by one-time link, local token or member password."""

import re
import secrets
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from throughline.auth.accounts import has_accounts
from throughline.auth.local_token import (
    ENTER_PATH,
    LOOPBACK_HOSTS,
    SIGN_IN_PATH,
    derive_private_host,
    get_local_token,
    parse_host_name,
    redeem_link,
)
from throughline.auth.login import sign_in
from throughline.auth.tokens import BROWSER_TOKEN_LIFETIME
from throughline.errors import ThrottledError, UnauthenticatedError
from throughline.web.authentication import (
    authenticate_request,
    build_sign_in_response,
    build_sign_in_url,
    compute_local_cookie,
    get_client_address,
    get_sign_in_target,
    is_on_private_host,
    open_anonymous_transaction,
)
from throughline.web.pages.dependencies import FormField
from throughline.web.pages.templating import render_template

router = APIRouter(include_in_schema=False)
# These resolve subdomains of localhost themselves. Safari uses the system's resolver, which may not.
_LOCALHOST_RESOLVING_BROWSER = re.compile(r"Chrome/|Firefox/")


@router.get(ENTER_PATH)
def sign_in_with_link(request: Request, code: str = "") -> Response:
    """Redeem the one-time link `code` and set the local owner's cookie."""
    workspace = request.app.state.workspace
    if not is_on_private_host(request, get_local_token(workspace.home)):
        raise UnauthenticatedError(
            "This link is valid only with its original host name. `throughline up` prints a new one."
        )
    if not redeem_link(workspace.home, code):
        raise UnauthenticatedError("This link was used already, or has expired. `throughline up` makes a new one.")
    return build_sign_in_response(request, compute_local_cookie(workspace))


@router.get(SIGN_IN_PATH)
def show_sign_in_form(request: Request) -> Response:
    """Render the sign-in form, or redirect an authenticated browser to its target."""
    workspace = request.app.state.workspace
    with suppress(UnauthenticatedError):
        authenticate_request(workspace, request)
        return RedirectResponse(get_sign_in_target(request), 303)
    with open_anonymous_transaction(workspace) as db:
        requires_account = has_accounts(db)
    if not requires_account:
        return _request_local_token(request)
    is_on_loopback = parse_host_name(request.headers["host"]) in LOOPBACK_HOSTS
    if is_on_loopback and _LOCALHOST_RESOLVING_BROWSER.search(request.headers.get("user-agent", "")):
        return _redirect_to_random_host(request)
    return _render_sign_in_form(request)


@router.post(SIGN_IN_PATH)
def sign_in_member(request: Request, name: FormField = "", password: FormField = "") -> Response:
    """Verify a member's password and set their cookie."""
    address = get_client_address(request)
    try:
        issued = sign_in(request.app.state.workspace, name, password, address, "browser", f"from {address}")
    except (UnauthenticatedError, ThrottledError) as error:
        return _render_sign_in_form(request, name, str(error), 429 if isinstance(error, ThrottledError) else 401)
    return build_sign_in_response(request, issued.token)


def _render_sign_in_form(request: Request, name: str = "", error: str | None = None, status: int = 200) -> Response:
    action = build_sign_in_url(get_sign_in_target(request))
    return render_template("sign_in.html", {"name": name, "error": error, "action": action}, status)


def _request_local_token(request: Request) -> Response:
    """Use HTTP Basic authentication, whose credentials a browser sends to one port only, unlike a cookie."""
    response = render_template("token_sign_in.html", {"target": get_sign_in_target(request)}, 401)
    # The browser's dialog hides the page, so the instructions come first and link to the challenge.
    if "prompt" in request.query_params:
        response.headers["WWW-Authenticate"] = 'Basic realm="Throughline"'
    return response


def _redirect_to_random_host(request: Request) -> Response:
    """Redirect to a new private host name. Anyone can request this, so a fixed name would not stay secret.

    The browser caches the redirect, and so returns to the host name that has its cookie.
    """
    url = request.url.replace(hostname=derive_private_host(secrets.token_hex()))
    return RedirectResponse(
        url, 307, {"Cache-Control": f"private, max-age={int(BROWSER_TOKEN_LIFETIME.total_seconds())}"}
    )
