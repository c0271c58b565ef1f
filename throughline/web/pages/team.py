"""The admin's pages: accounts, teams and their grants, and everyone's tokens. Also sharing a conversation."""

from typing import Literal

from fastapi import APIRouter, Response

from throughline.auth import accounts, tokens
from throughline.db.caller import LOCAL_OWNER
from throughline.teams import grants, sharing
from throughline.web.pages.dependencies import FormField, PageDependency

router = APIRouter()
_TEAM_CHANGES = {
    "join": grants.add_team_member,
    "leave": grants.remove_team_member,
    "grant": grants.grant_project,
    "revoke": grants.revoke_project,
}


@router.get("/accounts")
def list_accounts(page_context: PageDependency) -> Response:
    """Render the account list."""
    with page_context.context.open_transaction() as db:
        all_accounts = accounts.list_accounts(db)
    return page_context.render("accounts.html", accounts=all_accounts, levels=accounts.LEVELS)


@router.post("/accounts")
def add_account(page_context: PageDependency, name: FormField, password: FormField, level: FormField = "") -> Response:
    """Create an account. The first inherits the local owner's history, which would otherwise be unreadable."""
    heir_of = "" if page_context.context.token_id else LOCAL_OWNER
    with page_context.context.open_transaction() as db:
        accounts.add_account(db, name, password, level or None, heir_of=heir_of)
    return page_context.redirect_with_flash("saved")


@router.post("/accounts/change")
def change_account(
    page_context: PageDependency, name: FormField, level: FormField, password: FormField = ""
) -> Response:
    """Change an account's level or password."""
    with page_context.context.open_transaction() as db:
        accounts.change_account(db, name, level=level, password=password or None)
    return page_context.redirect_with_flash("saved")


@router.post("/accounts/remove")
def remove_account(page_context: PageDependency, name: FormField) -> Response:
    """Delete an account."""
    with page_context.context.open_transaction() as db:
        accounts.remove_account(db, name)
    return page_context.redirect_with_flash("removed")


@router.get("/teams")
def list_teams(page_context: PageDependency) -> Response:
    """Render the team list."""
    with page_context.context.open_transaction() as db:
        values = {"teams": grants.list_teams(db), "accounts": accounts.list_accounts(db)}
    return page_context.render("teams.html", **values)


@router.post("/teams")
def add_team(page_context: PageDependency, name: FormField) -> Response:
    """Create a team."""
    with page_context.context.open_transaction() as db:
        grants.add_team(db, name)
    return page_context.redirect_with_flash("saved")


@router.post("/teams/remove")
def remove_team(page_context: PageDependency, team: FormField) -> Response:
    """Delete a team."""
    with page_context.context.open_transaction() as db:
        grants.remove_team(db, team)
    return page_context.redirect_with_flash("removed")


@router.post("/teams/{change}")
def change_team(
    page_context: PageDependency, change: Literal["join", "leave", "grant", "revoke"], team: FormField, name: FormField
) -> Response:
    """Add or remove the member or project `name`."""
    with page_context.context.open_transaction() as db:
        _TEAM_CHANGES[change](db, team, name)
    return page_context.redirect_with_flash("saved")


@router.get("/tokens")
def list_tokens(page_context: PageDependency) -> Response:
    """Render all members' tokens. Admins only."""
    page_context.context.require_admin()
    with page_context.context.open_transaction() as db:
        all_tokens = tokens.list_tokens(db)
    return page_context.render("tokens.html", tokens=all_tokens)


@router.post("/conversations/share")
def share_conversation(page_context: PageDependency, id: FormField, shared: FormField = "") -> Response:
    """Share or unshare a conversation."""
    with page_context.context.open_transaction() as db:
        sharing.set_conversation_shared(db, id, bool(shared))
    return page_context.redirect_with_flash("saved")
