"""Runs a CLI command inside the service, on behalf of the process that forwarded it."""

import io
import os
import time
from pathlib import Path
from typing import Any

from throughline.cli.agent_context import AgentCLIContext, require_agent_command
from throughline.cli.app import build_cli
from throughline.cli.context import CLIContext
from throughline.cli.terminal import Terminal
from throughline.daemon.forwarding import is_forwardable
from throughline.daemon.sources import get_tool_variables
from throughline.daemon.supervisor import Supervisor
from throughline.db.workspace import Workspace
from throughline_adapters.contract import Machine

# With the adapters' variables, these determine the agent configuration that `status` expects.
_AGENT_CHECK_VARIABLES = ("THROUGHLINE_CACHE", "THROUGHLINE_PG_BIN", "XDG_CONFIG_HOME")


def run_forwarded_command(
    workspace: Workspace, supervisor: Supervisor, request: dict[str, Any]
) -> dict[str, Any] | None:
    """Run the command in `request` and return its output.

    Return None, so that the caller runs it itself, if it fails or could behave differently in the caller's process.
    """
    if not is_forwardable(request["arguments"]) or request["time_zone"] != os.environ.get("TZ"):
        return None
    if (environment := request["environment"]) is not None:
        # A backlog is better read by the caller, on every core and with a progress bar.
        if request["arguments"][0] == "ingest" and not supervisor.is_up_to_date:
            return None
        if request["arguments"][0] == "status" and any(
            environment.get(name) != os.environ.get(name) for name in _AGENT_CHECK_VARIABLES
        ):
            return None
        machine = Machine.current()
        caller_machine = Machine(Path(environment.get("HOME", "")), environment)
        if caller_machine.home != machine.home or get_tool_variables(caller_machine) != get_tool_variables(machine):
            return None
    # The system time zone may have changed since the service started.
    time.tzset()
    stdout, stderr = io.StringIO(), io.StringIO()
    terminal = Terminal(stdout, stderr, colour=request["colour"], width=request["width"])
    cli_context = CLIContext(terminal, Path(request["cwd"]), workspace, is_redacted=True)
    try:
        if tool := request["agent_tool"]:
            require_agent_command(request["arguments"], request["agent_variable"])
            cli_context = AgentCLIContext(terminal, cli_context.cwd, workspace, is_redacted=True, tool=tool)
        # `app.run` would print a usage error, and the arguments that caused it, into the service's log.
        exit_status = build_cli().main(
            request["arguments"], prog_name="throughline", obj=cli_context, standalone_mode=False
        )
    except Exception:
        return None
    return None if exit_status else {"out": stdout.getvalue(), "err": stderr.getvalue()}
