"""The `demo` command."""

import click

from throughline.cli.context import CLIContext, json_option
from throughline.cli.memory_formatting import print_conflict, print_memories
from throughline.text.formatting import format_count

commands = click.Group()
_QUESTION = "Do we run background jobs on Celery?"


@commands.command("demo")
@json_option
@click.pass_obj
def run_demo(cli_context: CLIContext, as_json: bool) -> None:
    """Try Throughline on a small invented history, in a separate workspace."""
    from throughline.cli.demo_data import create_demo_handoff_and_task, write_demo_history
    from throughline.inference.embeddings.factory import load_embedder
    from throughline.ingest.service import run_ingest
    from throughline.jobs.runner import process_pending
    from throughline.memory.conflicts.queries import list_conflicts
    from throughline.memory.recall import recall_memories

    cli_context.switch_to_demo()
    workspace, terminal = cli_context.workspace, cli_context.terminal
    report = run_ingest(workspace, [write_demo_history(workspace.home)], "plain")
    with terminal.show_step_progress() as progress:
        processed = process_pending(workspace, progress)
    with cli_context.open_transaction() as db:
        create_demo_handoff_and_task(db)
    for problem in processed.problems:
        terminal.print_notice(problem)
    if as_json:
        terminal.print_json(vars(processed) | vars(report))
        return
    with cli_context.open_transaction() as db:
        [counts] = db.fetch_named("SELECT count(*) AS conversations, count(DISTINCT tool) AS tools FROM conversations")
        terminal.print_line(
            f"The demo has {format_count(counts.conversations, 'invented conversation')}"
            f" from {format_count(counts.tools, 'tool')}.\n"
        )
        terminal.print_line((f'$ {cli_context.command} recall "{_QUESTION}"', "cyan"))
        print_memories(
            terminal, recall_memories(db, _QUESTION, load_embedder(workspace.settings), 1).memories, "No memory fits."
        )
        terminal.print_line((f"\n$ {cli_context.command} conflicts list --state open", "cyan"))
        for conflict in list_conflicts(db, "open"):
            print_conflict(terminal, conflict)
    terminal.print_line("\nTry:")
    for example in ('search "a cent off"', 'fix "ConnectionError: Error 111 connecting"', "memory list", "up"):
        terminal.print_line(f"  {cli_context.command} {example}")
    terminal.print_line("Then `throughline ingest` reads your own history.")
