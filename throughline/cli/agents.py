"""The `mcp`, `hook` and `brief` commands."""

import click

from throughline.cli.agent_context import AgentCLIContext
from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    project_option,
)
from throughline.cli.terminal import format_timestamp
from throughline.errors import InvalidInputError
from throughline.paths import get_workspace_directory

commands = click.Group()


@commands.command("mcp")
@click.option("--tool", help="The client, if it does not name itself, such as codex.")
@click.option("--tools", "tool_set", help="`files` adds read_file and search_code.")
@click.pass_obj
def run_mcp_server(cli_context: CLIContext, tool: str | None, tool_set: str | None) -> None:
    """Serve an agent over MCP, on stdin and stdout."""
    from throughline.mcp.handshake import StdioTransport, perform_handshake
    from throughline.tool_registry import MCP_CLIENT_TOOLS

    cli_context.require_real_workspace()
    if tool and tool not in MCP_CLIENT_TOOLS:
        raise InvalidInputError(
            f"{tool!r} is not a known client. Leave out --tool, or use one of: {', '.join(MCP_CLIENT_TOOLS)}."
        )
    if tool_set not in (None, "files"):
        raise InvalidInputError(f"There is no tool set {tool_set!r}. The one optional set is `--tools files`.")
    transport = StdioTransport.from_standard_streams()
    if perform_handshake(transport, get_workspace_directory(), with_files=bool(tool_set)):
        from throughline.mcp.stdio import serve_stdio

        serve_stdio(transport, cli_context.cwd, tool, with_files=bool(tool_set))


# The `throughline` command goes straight to the hook's entry point, for speed. This lists it in the help.
@commands.command("hook")
@click.argument("event", help="start, prompt, tool, compact or stop.")
@click.option("--tool", default="claude-code", help="The agent that calls it.")
@click.pass_obj
def run_hook(cli_context: CLIContext, event: str, tool: str) -> None:
    """Handle an agent's hook event. The payload is read from stdin."""
    from throughline.hooks.main import main

    cli_context.require_real_workspace()
    main([event, "--tool", tool])


@commands.command("brief")
@project_option
@click.option("--tool", default="claude-code", help="The agent that would get it.")
@click.option("--log", is_flag=True, help="List the context that was injected into agents instead.")
@all_projects_option
@limit_option(default=20)
@json_option
@click.pass_obj
def show_brief(
    cli_context: CLIContext, project: str | None, tool: str, log: bool, all_projects: bool, limit: int, as_json: bool
) -> None:
    """Show the brief that an agent would start with."""
    from throughline.projects.scope import find_project, find_project_at
    from throughline.sync.client.reads import preview_brief

    if log:
        _print_injection_log(cli_context, project, all_projects, limit, as_json)
        return
    if all_projects:
        raise InvalidInputError("A brief is for one project. --all goes with --log.")
    with (
        cli_context.open_project_transaction(project)
        if isinstance(cli_context, AgentCLIContext)
        else cli_context.open_transaction() as db
    ):
        selected_project = (
            find_project(db, project, cli_context.cwd) if project else find_project_at(db, cli_context.cwd)
        )
        preview = preview_brief(db, cli_context.workspace, selected_project, tool)
    for notice in preview.notices:
        cli_context.terminal.print_notice(notice)
    cli_context.print_result(preview, as_json, preview.text or "There is nothing to tell an agent here yet.")
    if preview.text:
        omitted_note = f" {len(preview.omitted)} more did not fit: --json lists them." if preview.omitted else ""
        cli_context.terminal.print_notice(f"About {preview.tokens} tokens.{omitted_note}")


def _print_injection_log(
    cli_context: CLIContext, project: str | None, all_projects: bool, limit: int, as_json: bool
) -> None:
    from throughline.continuity.agents.injections import list_injections, log_cached_deliveries

    log_cached_deliveries(cli_context.workspace)
    with cli_context.open_project_transaction(project, all_projects) as db:
        injections = list_injections(db, limit)
    lines = []
    for injection in injections:
        lines.append(
            f"{format_timestamp(injection.at)} · {injection.tool} ·"
            f" {injection.event} · {injection.project or 'no project'}"
        )
        lines += [f"  {item.entity} {item.entity_id}  {item.text or ''}".rstrip() for item in injection.items]
        lines.append(f"  {injection.tokens} tokens")
    cli_context.print_result(injections, as_json, "\n".join(lines) or "No agent has been told anything yet.")
