"""The `status`, `db migrate` and `db shell` commands."""

from dataclasses import replace

import click
from click.exceptions import Exit

from throughline.cli.agent_context import AgentCLIContext
from throughline.cli.context import CLIContext, json_option
from throughline.cli.doctor import print_findings
from throughline.cli.llm_formatting import print_model_status
from throughline.cli.terminal import format_timestamp
from throughline.text.formatting import format_count, format_remaining_time

commands = click.Group()
database = click.Group("db", help="Work with the database itself.")
commands.add_command(database)


@commands.command("status")
@json_option
@click.pass_obj
def show_status(cli_context: CLIContext, as_json: bool) -> None:
    """Show the workspace's contents, pending work and problems."""
    from throughline.diagnostics.service import run_diagnostics
    from throughline.diagnostics.status import get_workspace_status

    with cli_context.open_unscoped_transaction() as db:
        report = get_workspace_status(cli_context.workspace, db, run_diagnostics(cli_context.workspace, deep=False))
    if isinstance(cli_context, AgentCLIContext):  # these name other projects and their files
        report = replace(report, findings=[], merge_candidates=[], members=[])
    if as_json:
        cli_context.terminal.print_json(report)
        return
    print_line = cli_context.terminal.print_line
    server = "an external server" if cli_context.workspace.url else "the private server"
    print_line(f"Workspace {cli_context.workspace.home}: {report.database_bytes / 1e6:,.0f} MB on {server}")
    totals = f"{format_count(report.conversations, 'conversation')} and {format_count(report.messages, 'message')}"
    print_line(f"{totals} in {format_count(report.projects, 'project')}")
    print_line(
        f"{format_count(report.active_memories, 'active memory', 'active memories')},"
        f" {report.review.proposed_memories + report.review.flagged_memories:,} to review,"
        f" and {format_count(report.review.open_conflicts, 'open conflict')}"
    )
    if report.sources or not report.members:
        print_line(f"{format_count(report.sources, 'source')}, last read: {format_timestamp(report.last_ingest_at)}")
    if (files := report.file_memory).reads:
        token_summary = f"{files.sent_tokens:,} sent in place of {files.plain_tokens:,}"
        print_line(
            f"File memory: about {files.saved_tokens:,} tokens saved in"
            f" {format_count(files.reads, 'read')} ({token_summary})"
        )
    for candidate in report.merge_candidates:
        print_line((candidate.format_notice(), "yellow"))
    print_line(
        (report.service.format_summary(cli_context.command), "" if report.service.state == "running" else "yellow"),
        "\n",
    )
    cli_context.terminal.print_table(
        ["work", "pending", "last success", ""],
        [
            (
                job.step,
                f"{job.unit}: {job.pending:,}",
                format_timestamp(job.last_success_at),
                format_remaining_time(job.remaining_seconds),
            )
            for job in report.work
        ],
    )
    print_model_status(cli_context, report.language_models)
    if report.tools:
        print_line()
        cli_context.terminal.print_table(
            ["tool", "conversations", "messages", "last active"],
            [
                (tool.tool, tool.conversations, tool.messages, format_timestamp(tool.last_active_at))
                for tool in report.tools
            ],
        )
    if report.members:
        print_line()
        cli_context.terminal.print_table(
            ["pushed by", "machines", "conversations", "last push"],
            [
                (member.name, member.machine_count, member.conversation_count, format_timestamp(member.last_push_at))
                for member in report.members
            ],
        )
    if not report.ok:
        print_line()
        print_findings(cli_context, report.findings)
        print_line((f"A check failed. `{cli_context.command} doctor` has the full report.", "yellow"))


@database.command("migrate")
@json_option
@click.pass_obj
def migrate_database(cli_context: CLIContext, as_json: bool) -> None:
    """Bring the database to this version's schema now. Otherwise the first command to use it does."""
    from throughline.db.migrations import get_stored_revision

    with cli_context.workspace.connect() as connection:
        revision = get_stored_revision(connection)
    cli_context.print_result({"schema": revision}, as_json, f"The database has schema {revision}.")


@database.command("shell", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.pass_obj
def open_database_shell(cli_context: CLIContext) -> None:
    """Run psql on the workspace, passing it any further arguments."""
    from throughline.db.client_tools import run_psql

    workspace = cli_context.workspace
    raise Exit(run_psql(workspace.conninfo, click.get_current_context().args, is_external=bool(workspace.url)))
