"""A member's own page: tokens, password and signing out."""

from fastapi import APIRouter, Response

from throughline.auth import login, tokens
from throughline.auth.local_token import PRIVATE_HOST_PATTERN, SIGN_IN_PATH
from throughline.web.authentication import get_client_address, get_cookie_name
from throughline.web.pages.dependencies import FormField, PageDependency

router = APIRouter()
# Carries a new token across the redirect, so that a reload does not issue another one.
_NEW_TOKEN_COOKIE = "throughline_new_token"
_NEW_TOKEN_LIFETIME_SECONDS = 30


@router.get("/account")
def show_account(page_context: PageDependency) -> Response:
    """Render the member's account page, with the token that was just issued, if any."""
    with page_context.context.open_transaction() as db:
        own_tokens = [token for token in tokens.list_tokens(db) if token.member == page_context.context.name]
    new_token = page_context.request.cookies.get(_NEW_TOKEN_COOKIE)
    server_url = page_context.request.base_url
    if PRIVATE_HOST_PATTERN.fullmatch(server_url.hostname or ""):
        server_url = server_url.replace(hostname="localhost")
    # A TLS proxy forwards plain HTTP, so only the browser's previous page shows the public scheme.
    if page_context.request.headers.get("referer", "").startswith("https:"):
        server_url = server_url.replace(scheme="https")
    response = page_context.render(
        "account.html", tokens=own_tokens, new_token=new_token, server_url=str(server_url).rstrip("/")
    )
    if new_token:
        response.delete_cookie(_NEW_TOKEN_COOKIE, path="/account")
    return response


@router.post("/account")
def add_token(page_context: PageDependency, kind: FormField, name: FormField = "") -> Response:
    """Issue a token, and redirect to the page that displays it once."""
    with page_context.context.open_transaction() as db:
        issued = tokens.issue_token(db, "agent" if kind == "agent" else "machine", name)
    response = page_context.redirect_to_url("/account")
    response.set_cookie(
        _NEW_TOKEN_COOKIE, issued.token, _NEW_TOKEN_LIFETIME_SECONDS, path="/account", httponly=True, samesite="strict"
    )
    return response


@router.post("/account/revoke")
def revoke_token(page_context: PageDependency, id: FormField) -> Response:
    """Revoke a token."""
    with page_context.context.open_transaction() as db:
        tokens.revoke_token(db, id)
    return page_context.redirect_with_flash("removed")


@router.post("/account/password")
def change_password(page_context: PageDependency, current: FormField, new: FormField) -> Response:
    """Change the member's password and redirect to the sign-in page."""
    login.change_password(
        page_context.context.workspace,
        page_context.context.caller,
        current,
        new,
        get_client_address(page_context.request),
    )
    return page_context.redirect_to_url(SIGN_IN_PATH)


@router.post("/sign-out")
def sign_out(page_context: PageDependency) -> Response:
    """Revoke the browser's token and delete its cookie."""
    if page_context.context.token_id:
        with page_context.context.open_transaction() as db:
            tokens.revoke_token(db, page_context.context.token_id)
    response = page_context.redirect_to_url(SIGN_IN_PATH)
    response.delete_cookie(get_cookie_name(page_context.request))
    return response
