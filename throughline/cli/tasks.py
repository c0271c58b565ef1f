"""`task` and its subcommands."""

from typing import TYPE_CHECKING, Any

import click

from throughline.cli.agent_context import AgentCLIContext
from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    project_option,
    projects_option,
)
from throughline.continuity.schemas import (
    ANY_ADDRESSEE,
    FINISHED_TASK_STATUSES,
    LEASE_MINUTES,
    UNFINISHED_TASK_STATUSES,
    USER_ACTOR,
    Task,
)

if TYPE_CHECKING:
    from throughline.db.session import Session
    from throughline.sync.protocol import TaskAction

commands = click.Group()
task = click.Group("task", help="Leave work for another agent. Throughline never executes it.")
commands.add_command(task)

task_id_argument = click.argument("reference", metavar="ID", help="A task's id, or a prefix of it.")
actor_option = click.option("--as", "actor", default=USER_ACTOR, help="The tool on whose behalf this is done.")
attachments_option = click.option("--attach", "attachments", multiple=True, help="A path or a URL. Repeatable.")
_MAX_LISTED_TEXT_LENGTH = 300


@task.command("send")
@click.argument("text", help="What to do.")
@click.option("--to", default=ANY_ADDRESSEE, help="A tool such as codex, a role or a member.")
@click.option("--handoff", help="The name of a saved handoff to go with it.")
@attachments_option
@actor_option
@project_option
@json_option
@click.pass_obj
def create_task(
    cli_context: CLIContext,
    text: str,
    to: str,
    handoff: str | None,
    attachments: tuple[str, ...],
    actor: str,
    project: str | None,
    as_json: bool,
) -> None:
    """Leave a task, which its addressee sees in its next brief."""
    from throughline.projects.scope import scope_to_project

    with (
        cli_context.open_transaction() as db,
        db.act_as(scope_to_project(db.caller, cli_context.get_writable_project(db, project))),
    ):
        [sent] = _run_request(
            cli_context, db, "send", actor, text=text, addressee=to, handoff=handoff, attachments=attachments
        )
    _print_task(cli_context, sent, as_json)


@task.command("list")
@click.option("--to", help="Only those that this addressee may take.")
@click.option("--status", multiple=True, help="waiting, claimed, done, failed or cancelled. Default: the first two.")
@projects_option
@all_projects_option
@limit_option(default=50)
@json_option
@click.pass_obj
def show_task_list(
    cli_context: CLIContext,
    to: str | None,
    status: tuple[str, ...],
    project: tuple[str, ...],
    all_projects: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List unfinished tasks, the oldest first."""
    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        matches = _run_request(
            cli_context, db, "list", statuses=status or UNFINISHED_TASK_STATUSES, addressee=to, limit=limit
        )
    _print_task_list(cli_context, matches, as_json, "No such tasks.")


@task.command("show")
@task_id_argument
@json_option
@click.pass_obj
def show_task(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Print the whole of a task and its result."""
    with cli_context.open_transaction() as db:
        [result] = _run_request(cli_context, db, "show", id=reference)
    _print_task(cli_context, result, as_json)


@task.command("claim")
@click.argument("reference", required=False, metavar="[ID]", help="Default: the oldest waiting.")
@actor_option
@click.option("--minutes", type=int, default=LEASE_MINUTES, help="The lease, after which the task waits again.")
@project_option
@json_option
@click.pass_obj
def acquire_task(
    cli_context: CLIContext, reference: str | None, actor: str, minutes: int, project: str | None, as_json: bool
) -> None:
    """Take a task, so that nobody else does."""
    with (
        cli_context.open_transaction()
        if reference
        else cli_context.open_project_transaction(project, widen=False) as db
    ):
        [claimed] = _run_request(cli_context, db, "claim", actor, id=reference, minutes=minutes)
    _print_task(cli_context, claimed, as_json)


@task.command("done")
@task_id_argument
@click.option("--result", help="The task's result.")
@attachments_option
@click.option("--status", default="done", help="done, failed or cancelled.")
@actor_option
@json_option
@click.pass_obj
def complete_task(
    cli_context: CLIContext,
    reference: str,
    result: str | None,
    attachments: tuple[str, ...],
    status: str,
    actor: str,
    as_json: bool,
) -> None:
    """Finish a task, and send its result back."""
    with cli_context.open_transaction() as db:
        [finished] = _run_request(
            cli_context,
            db,
            "finish",
            actor,
            id=reference,
            status=status,
            text=result,
            attachments=attachments,
        )
    _print_task(cli_context, finished, as_json)


@task.command("release")
@task_id_argument
@json_option
@click.pass_obj
def release_claim(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """End a claim early, so that the task waits again."""
    with cli_context.open_transaction() as db:
        [released] = _run_request(cli_context, db, "release", id=reference)
    _print_task(cli_context, released, as_json)


@task.command("history")
@projects_option
@all_projects_option
@limit_option(default=20)
@json_option
@click.pass_obj
def show_task_history(
    cli_context: CLIContext, project: tuple[str, ...], all_projects: bool, limit: int, as_json: bool
) -> None:
    """List finished tasks with their results, the latest first."""
    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        matches = _run_request(cli_context, db, "list", statuses=FINISHED_TASK_STATUSES, limit=limit)
    _print_task_list(cli_context, matches, as_json, "No task has been finished yet.")


def _run_request(
    cli_context: CLIContext, db: Session, action: TaskAction, actor: str = USER_ACTOR, **fields: Any
) -> list[Task]:
    """Run a `TaskRequest` with `fields`, and print its notices."""
    from throughline.sync.client.reads import run_task_request
    from throughline.sync.protocol import TaskRequest

    request = TaskRequest(action, actor=_get_actor_name(cli_context, actor), **fields)
    result = run_task_request(db, cli_context.home, request, cli_context.cwd)
    for notice in result.notices:
        cli_context.terminal.print_notice(notice)
    return result.tasks


def _get_actor_name(cli_context: CLIContext, requested: str) -> str:
    """Return the name to act under. An agent acts under its own tool's name, whatever `--as` requested."""
    return cli_context.tool if isinstance(cli_context, AgentCLIContext) else requested


def _print_task(cli_context: CLIContext, result: Task, as_json: bool) -> None:
    from throughline.continuity.tasks.service import format_task

    cli_context.print_result(result, as_json, format_task(result))


def _print_task_list(cli_context: CLIContext, tasks: list[Task], as_json: bool, empty_message: str) -> None:
    from throughline.continuity.tasks.service import format_task

    is_mixed = len({item.project for item in tasks}) > 1
    lines = [(f"{item.project}: " if is_mixed else "") + format_task(item, _MAX_LISTED_TEXT_LENGTH) for item in tasks]
    cli_context.print_result(tasks, as_json, "\n".join(lines) or empty_message)
