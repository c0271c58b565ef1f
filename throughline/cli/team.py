"""`accounts`, `tokens` and `teams`. Whoever can run them has the database, and so counts as an admin."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from throughline.cli.context import CLIContext, json_option, optional_limit_option, run_by_default
from throughline.cli.terminal import format_timestamp

if TYPE_CHECKING:
    from throughline.teams.grants import Team

commands = click.Group()
accounts = click.Group("accounts", help="Manage who may sign in to a shared server.")
tokens = click.Group("tokens", help="Manage members' tokens, for their machines and agents.")
teams = click.Group("teams", help="Group members, and grant them projects.")
for group in (accounts, tokens, teams):
    commands.add_command(group)
level_option = click.option("--level", help="viewer, editor or admin. Default: admin for the first, then editor.")
project_argument = click.argument("project", help="A project's name, or a repository's remote.")


@run_by_default(accounts)
@accounts.command("list")
@optional_limit_option
@json_option
@click.pass_obj
def list_accounts(cli_context: CLIContext, limit: int | None, as_json: bool) -> None:
    """List the accounts, with their levels and teams."""
    from throughline.auth import accounts

    with cli_context.open_transaction() as db:
        rows = accounts.list_accounts(db)[:limit]
    if as_json:
        cli_context.terminal.print_json(rows)
    elif rows:
        cli_context.terminal.print_table(
            ["name", "level", "teams"], [(row.name, row.level, ", ".join(row.teams)) for row in rows]
        )
    else:
        cli_context.terminal.print_line(
            f"No accounts, which is right for one user. `{cli_context.command} accounts add` makes one."
        )


@accounts.command("add")
@click.argument("name")
@level_option
@click.option("--heir-of", default="", help="Take over the history of `local`, or of a removed member.")
@json_option
@click.pass_obj
def add_account(cli_context: CLIContext, name: str, level: str | None, heir_of: str, as_json: bool) -> None:
    """Create an account. It asks for the password, or reads it from standard input."""
    from throughline.auth import accounts

    password = cli_context.prompt_for_secret("Password", twice=True)
    with cli_context.open_unscoped_transaction() as db:
        is_first = not accounts.has_accounts(db)
        account = accounts.add_account(db, name, password, level, heir_of=heir_of)
    if is_first:
        cli_context.terminal.print_notice(
            "From now on the dashboard and the API need an account, and refuse the local token."
        )
    if is_first and not heir_of:
        cli_context.terminal.print_notice(
            "This machine's own conversations stay private to `local`; --heir-of local takes them."
        )
    cli_context.print_result(account, as_json, f"Added {account.name} as {account.level}.")


@accounts.command("level")
@click.argument("name")
@click.argument("level")
@json_option
@click.pass_obj
def set_level(cli_context: CLIContext, name: str, level: str, as_json: bool) -> None:
    """Make a member a viewer, an editor or an admin."""
    from throughline.auth.accounts import change_account

    with cli_context.open_transaction() as db:
        account = change_account(db, name, level=level)
    cli_context.print_result(account, as_json, f"{account.name} is now {account.level}.")


@accounts.command("password")
@click.argument("name")
@json_option
@click.pass_obj
def set_password(cli_context: CLIContext, name: str, as_json: bool) -> None:
    """Set a new password, asked for or read from standard input, and sign the member's browsers out."""
    from throughline.auth.accounts import change_account

    password = cli_context.prompt_for_secret("Password", twice=True)
    with cli_context.open_transaction() as db:
        account = change_account(db, name, password=password)
    cli_context.print_result(account, as_json, f"{account.name} has a new password.")


@accounts.command("remove")
@click.argument("name")
@json_option
@click.pass_obj
def remove_account(cli_context: CLIContext, name: str, as_json: bool) -> None:
    """Delete an account and its tokens. Its memories and conversations stay."""
    from throughline.auth import accounts

    with cli_context.open_transaction() as db:
        account = accounts.remove_account(db, name)
    cli_context.print_result(account, as_json, f"Removed {account.name}.")


@run_by_default(tokens)
@tokens.command("list")
@optional_limit_option
@json_option
@click.pass_obj
def list_tokens(cli_context: CLIContext, limit: int | None, as_json: bool) -> None:
    """List members' tokens, and when each was last used."""
    from throughline.auth import tokens

    with cli_context.open_transaction() as db:
        rows = tokens.list_tokens(db)[:limit]
    if as_json:
        cli_context.terminal.print_json(rows)
    elif not rows:
        cli_context.terminal.print_line(
            f"No member has a token. `{cli_context.command} token` prints the one for a single user."
        )
    else:
        cli_context.terminal.print_table(
            ["id", "member", "kind", "last used", "name"],
            [(row.id, row.member, row.kind, format_timestamp(row.last_used_at), row.name) for row in rows],
        )


@tokens.command("add")
@click.argument("member")
@click.argument("name", default="unnamed", help="What it is for, such as “work laptop”.")
@click.option("--agent", is_flag=True, help="Whoever holds it acts as the member's agent.")
@json_option
@click.pass_obj
def add_token(cli_context: CLIContext, member: str, name: str, agent: bool, as_json: bool) -> None:
    """Print a new token of a member. It cannot be shown again."""
    from dataclasses import replace

    from throughline.auth.accounts import get_member_id
    from throughline.auth.tokens import issue_token

    with cli_context.open_transaction() as db, db.act_as(replace(db.caller, owner=get_member_id(db, member))):
        issued = issue_token(db, "agent" if agent else "machine", name)
    cli_context.print_result(issued, as_json, issued.token)
    if not agent:
        cli_context.terminal.print_notice(
            f"On {member}'s machine, run `throughline connect {_guess_server_url(cli_context)}` and enter this token."
        )


@tokens.command("revoke")
@click.argument("token_id", metavar="ID")
@json_option
@click.pass_obj
def revoke_token(cli_context: CLIContext, token_id: str, as_json: bool) -> None:
    """Revoke a token immediately."""
    from throughline.auth import tokens

    with cli_context.open_transaction() as db:
        token = tokens.revoke_token(db, token_id)
    cli_context.print_result(token, as_json, f"Revoked {token.member}'s token “{token.name}”.")


@run_by_default(teams)
@teams.command("list")
@optional_limit_option
@json_option
@click.pass_obj
def list_teams(cli_context: CLIContext, limit: int | None, as_json: bool) -> None:
    """List the teams, with their members and projects."""
    from throughline.teams import grants

    with cli_context.open_transaction() as db:
        rows = grants.list_teams(db)[:limit]
    if as_json:
        cli_context.terminal.print_json(rows)
    else:
        cli_context.terminal.print_line(
            "\n".join(map(_format_team, rows)) or f"No teams. `{cli_context.command} teams add` makes one."
        )


@teams.command("add")
@click.argument("team")
@json_option
@click.pass_obj
def create_team(cli_context: CLIContext, team: str, as_json: bool) -> None:
    """Create a team."""
    from throughline.teams import grants

    _change_team(cli_context, as_json, grants.add_team, team)


@teams.command("remove")
@click.argument("team")
@json_option
@click.pass_obj
def delete_team(cli_context: CLIContext, team: str, as_json: bool) -> None:
    """Delete a team and its grants."""
    from throughline.teams.grants import remove_team

    with cli_context.open_transaction() as db:
        removed = remove_team(db, team)
    cli_context.print_result(removed, as_json, f"Removed {removed.name}.")


@teams.command("join")
@click.argument("team")
@click.argument("member")
@json_option
@click.pass_obj
def add_member(cli_context: CLIContext, team: str, member: str, as_json: bool) -> None:
    """Put a member in a team."""
    from throughline.teams import grants

    _change_team(cli_context, as_json, grants.add_team_member, team, member)


@teams.command("leave")
@click.argument("team")
@click.argument("member")
@json_option
@click.pass_obj
def remove_member(cli_context: CLIContext, team: str, member: str, as_json: bool) -> None:
    """Take a member out of a team."""
    from throughline.teams import grants

    _change_team(cli_context, as_json, grants.remove_team_member, team, member)


@teams.command("grant")
@click.argument("team")
@project_argument
@json_option
@click.pass_obj
def add_grant(cli_context: CLIContext, team: str, project: str, as_json: bool) -> None:
    """Let a team read a project's memories, and its editors add to them."""
    from throughline.teams import grants

    _change_team(cli_context, as_json, grants.grant_project, team, project)


@teams.command("revoke")
@click.argument("team")
@project_argument
@json_option
@click.pass_obj
def remove_grant(cli_context: CLIContext, team: str, project: str, as_json: bool) -> None:
    """Revoke a team's access to a project."""
    from throughline.teams import grants

    _change_team(cli_context, as_json, grants.revoke_project, team, project)


def _guess_server_url(cli_context: CLIContext) -> str:
    """Return the URL of the first allowed host name, which is behind a TLS proxy, or else the local one."""
    from throughline.daemon.instance import ServiceInstance

    settings = cli_context.workspace.settings.service
    if settings.allowed_hosts:
        return f"https://{settings.allowed_hosts[0]}"
    return ServiceInstance(cli_context.home).get_status().url or "URL"


def _change_team(cli_context: CLIContext, as_json: bool, action: Callable[..., Team], *arguments: str) -> None:
    with cli_context.open_transaction() as db:
        team = action(db, *arguments)
    cli_context.print_result(team, as_json, _format_team(team))


def _format_team(team: Team) -> str:
    return f"{team.name}. Members: {', '.join(team.members) or 'none'}. Projects: {', '.join(team.projects) or 'none'}."
