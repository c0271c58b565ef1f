"""Sign-in, token, password and account routes."""

from dataclasses import dataclass
from typing import Literal

from fastapi import Request

from throughline.auth import accounts, login, tokens
from throughline.web.api.routing import PaginationDependency, RequestBody, create_router
from throughline.web.authentication import get_client_address
from throughline.web.dependencies import RequestDependency

router = create_router("accounts")
Level = Literal["viewer", "editor", "admin"]


class SignInRequest(RequestBody):
    """Credentials, and the name of the token to issue."""

    name: str
    password: str
    token_name: str = "unnamed"


class CreateTokenRequest(RequestBody):
    """The name and kind of a new token."""

    name: str
    kind: Literal["machine", "agent"] = "machine"


class ChangePasswordRequest(RequestBody):
    """The current and new passwords."""

    current: str
    new: str


class CreateAccountRequest(RequestBody):
    """The name, password and access level of a new account."""

    name: str
    password: str
    level: Level | None = None


class UpdateAccountRequest(RequestBody):
    """The account fields to update."""

    level: Level | None = None
    password: str | None = None


@dataclass(frozen=True)
class CurrentUser:
    """The authenticated user."""

    name: str
    level: str
    agent: bool


@router.post("/sign-in", openapi_extra={"security": []})
def sign_in(request: Request, request_body: SignInRequest) -> tokens.IssuedToken:
    """Exchange a password for a machine token. No token is required."""
    workspace = request.app.state.workspace
    return login.sign_in(
        workspace,
        request_body.name,
        request_body.password,
        get_client_address(request),
        "machine",
        request_body.token_name,
    )


@router.get("/me", operation_id="me")
def get_current_user(context: RequestDependency) -> CurrentUser:
    """Return the user that owns the token."""
    return CurrentUser(context.name, context.level, context.caller.agent)


@router.post("/me/password")
def change_password(context: RequestDependency, request: Request, request_body: ChangePasswordRequest) -> None:
    """Change your password and sign out your browsers. Other tokens stay valid."""
    login.change_password(
        context.workspace, context.caller, request_body.current, request_body.new, get_client_address(request)
    )


@router.get("/tokens")
def list_tokens(context: RequestDependency, page: PaginationDependency) -> list[tokens.Token]:
    """List your tokens, or all tokens for an admin."""
    with context.open_transaction() as db:
        return page.slice_items(tokens.list_tokens(db))


@router.post("/tokens")
def add_token(context: RequestDependency, request_body: CreateTokenRequest) -> tokens.IssuedToken:
    """Create a token. Its value is returned only once."""
    with context.open_transaction() as db:
        return tokens.issue_token(db, request_body.kind, request_body.name)


@router.delete("/tokens/{id}")
def revoke_token(context: RequestDependency, id: str) -> tokens.Token:
    """Revoke a token."""
    with context.open_transaction() as db:
        return tokens.revoke_token(db, id)


@router.get("/accounts")
def list_accounts(context: RequestDependency, page: PaginationDependency) -> list[accounts.Account]:
    """List accounts. Admins only."""
    with context.open_transaction() as db:
        return page.slice_items(accounts.list_accounts(db))


@router.post("/accounts")
def add_account(context: RequestDependency, request_body: CreateAccountRequest) -> accounts.Account:
    """Create an account. The first is an admin and disables the local token. Admins only."""
    with context.open_transaction() as db:
        return accounts.add_account(db, request_body.name, request_body.password, request_body.level)


@router.patch("/accounts/{name}")
def change_account(context: RequestDependency, name: str, request_body: UpdateAccountRequest) -> accounts.Account:
    """Change an account's level or password. Admins only."""
    with context.open_transaction() as db:
        return accounts.change_account(db, name, level=request_body.level, password=request_body.password)


@router.delete("/accounts/{name}")
def remove_account(context: RequestDependency, name: str) -> accounts.Account:
    """Delete an account, keeping its memories and conversations. Admins only."""
    with context.open_transaction() as db:
        return accounts.remove_account(db, name)
