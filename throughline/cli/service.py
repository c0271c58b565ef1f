"""The `up`, `serve`, `worker`, `token`, `stop` and `service …` commands."""

import os
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from throughline.cli.context import CLIContext, json_option
from throughline.cli.doctor import print_findings
from throughline.cli.ingest import ingest_default_sources, print_ingest_report
from throughline.cli.llm_formatting import take_extraction_offer
from throughline.cli.setup_steps import print_setup_result, run_setup
from throughline.paths import get_demo_directory

if TYPE_CHECKING:
    from throughline.daemon.ipc_server import Handler
    from throughline.daemon.lifecycle import ListenAddress, ServiceLock

commands = click.Group()
service = click.Group("service", help="Start, pause or install the service.")
commands.add_command(service)


@commands.command("up")
@click.option("--browser/--no-browser", default=True, help="Open the dashboard in a browser.")
@json_option
@click.pass_obj
def start_and_open_dashboard(cli_context: CLIContext, browser: bool, as_json: bool) -> None:
    """Read your agents' histories, start the service and open the dashboard."""
    from throughline.auth.local_token import SIGN_IN_PATH, create_one_time_link
    from throughline.daemon import lifecycle
    from throughline.diagnostics.service import run_diagnostics
    from throughline.diagnostics.setup_status import is_setup_pending
    from throughline.integrations.installer import InstallManifest
    from throughline.jobs.priority import prioritize_project

    if (report := ingest_default_sources(cli_context)) and not as_json:
        print_ingest_report(cli_context, report)
    with cli_context.open_unscoped_transaction() as db:
        prioritize_project(db, cli_context.cwd)
        needs_setup = is_setup_pending(db, cli_context.home)
    status = lifecycle.start_service(cli_context.home)
    target = "/setup" if needs_setup else "/"
    link = status.url and create_one_time_link(cli_context.home, status.url, target)
    cli_context.print_result(
        {"ingest": report, "service": status, "link": link}, as_json, status.format_summary(cli_context.command)
    )
    if as_json:
        return
    print_line = cli_context.terminal.print_line
    if status.url:
        print_line(f"Dashboard (the link works once): {link}")
        if sys.platform == "darwin":
            print_line(f"If Safari cannot find that server, open {status.url}{SIGN_IN_PATH}")
        if browser:
            _open_in_browser(create_one_time_link(cli_context.home, status.url, target))
    # An agent can extract only once it is connected, so the offer follows `setup`.
    if report and not InstallManifest.get_path(cli_context.home).exists():
        print_line(
            ("\nNext: throughline setup", "bold"), " connects your agents. It shows each change, and asks first."
        )
        if not shutil.which("throughline") and (activate_script := Path(sys.prefix, "bin/activate")).exists():
            print_line(f"To put `throughline` on your PATH: source {shlex.quote(str(activate_script))}")
    elif report:
        # An upgrade can outdate the agents' settings. Problems of sources were printed by the ingest.
        findings = run_diagnostics(cli_context.workspace, deep=False).findings
        print_findings(cli_context, [finding for finding in findings if finding.check != "sources"])
        if offer := take_extraction_offer(cli_context):
            print_line(f"\n{offer}")


@commands.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: config.toml's, else any free.")
@click.option("--host", help="The address to listen on. Default: 127.0.0.1.")
@click.pass_obj
def run_service(cli_context: CLIContext, port: int | None, host: str | None) -> None:
    """Run the service in the foreground: it watches histories, does pending work and serves HTTP."""
    from throughline.config import load_settings
    from throughline.daemon import lifecycle

    home = cli_context.home
    settings = load_settings(home).service
    address = lifecycle.ListenAddress(host or settings.host, settings.port if port is None else port, port is not None)
    try:
        with lifecycle.acquire_service_lock(home, address) as claim:
            wants_restart = _run_claimed_service(cli_context, claim, address)
    except lifecycle.AlreadyRunningError as running:
        return cli_context.terminal.print_notice(running.status.format_summary(cli_context.command))
    if wants_restart:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    # Shutting the interpreter down would crash a thread that is inside a model.
    os._exit(0)


@commands.command("worker")
@click.pass_obj
def run_worker(cli_context: CLIContext) -> None:
    """Do pending work as it comes, and nothing else. Any number may share a database."""
    from throughline.daemon.subprocesses import run_worker_loop

    workspace = cli_context.workspace
    cli_context.terminal.print_notice("Doing pending work at low priority. Ctrl+C stops it.")
    run_worker_loop(workspace)


@commands.command("token")
@json_option
@click.pass_obj
def print_token(cli_context: CLIContext, as_json: bool) -> None:
    """Print the token for the local HTTP API."""
    from throughline.auth.local_token import get_local_token

    secret = get_local_token(cli_context.home)
    cli_context.print_result({"token": secret}, as_json, secret)


@commands.command("stop")
@json_option
@click.pass_obj
def stop_all(cli_context: CLIContext, as_json: bool) -> None:
    """Stop the service and the private database. The next command starts the database again."""
    stopped = stop_service_and_database(cli_context.home)
    cli_context.print_result({"stopped": stopped}, as_json, "Stopped." if stopped else "Nothing was running.")


@service.command("start")
@json_option
@click.pass_obj
def start_background_service(cli_context: CLIContext, as_json: bool) -> None:
    """Start the service in the background, replacing one that is outdated or hung."""
    from throughline.daemon import lifecycle

    status = lifecycle.start_service(cli_context.home)
    cli_context.print_result(status, as_json, status.format_summary(cli_context.command))


@service.command("pause")
@json_option
@click.pass_obj
def pause_service(cli_context: CLIContext, as_json: bool) -> None:
    """Stop reading histories and doing pending work. What is stored can still be searched."""
    from throughline.daemon.lifecycle import set_paused

    set_paused(cli_context.home, True)
    cli_context.print_result({"paused": True}, as_json, f"Paused, until `{cli_context.command} service resume`.")


@service.command("resume")
@json_option
@click.pass_obj
def resume_service(cli_context: CLIContext, as_json: bool) -> None:
    """End a pause, and catch up."""
    from throughline.daemon.lifecycle import set_paused

    set_paused(cli_context.home, False)
    cli_context.print_result({"paused": False}, as_json, "No longer paused.")


@service.command("install")
@json_option
@click.pass_obj
def install_service(cli_context: CLIContext, as_json: bool) -> None:
    """Start the service now and at each login, with systemd or launchd."""
    result = run_setup(cli_context, lambda installer: installer.install_service())
    print_setup_result(cli_context, result, as_json, f"`{cli_context.command} status` says how it is doing.")


@service.command("uninstall")
@json_option
@click.pass_obj
def uninstall_service(cli_context: CLIContext, as_json: bool) -> None:
    """Stop the service, and no longer start it at login."""
    result = run_setup(cli_context, lambda installer: installer.uninstall_service())
    print_setup_result(cli_context, result, as_json, "The service is stopped, and will not start at login.")


def stop_service_and_database(home: Path) -> bool:
    """Stop the service and private database of `home` and of its demo. Return whether any was running."""
    from throughline.daemon import lifecycle
    from throughline.db.server import PrivateServer

    # The service first, or it would start the database again.
    stopped = [
        lifecycle.stop_service(directory) | PrivateServer(directory).stop()
        for directory in (home, get_demo_directory(home))
    ]
    return any(stopped)


def _open_in_browser(link: str) -> None:
    import webbrowser

    # Without a desktop, a text browser would take over the terminal.
    if sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ:
        webbrowser.open(link)


def _run_claimed_service(cli_context: CLIContext, claim: ServiceLock, address: ListenAddress) -> bool:
    # Imported once this process holds the instance lock, so that concurrent starts exit cheaply.
    from throughline.cli.forwarded import run_forwarded_command
    from throughline.daemon.server import Service, create_listener
    from throughline.daemon.supervisor import Supervisor
    from throughline.hooks.codec import build_hook_response
    from throughline.hooks.handlers import handle_hook
    from throughline.mcp.dispatch import dispatch_tool_call
    from throughline.privacy.logs import configure_logging
    from throughline.web.app import create_app

    listener, url = create_listener(address)
    workspace = cli_context.workspace
    configure_logging()
    app = create_app(workspace, allowed_hosts=[address.host, *workspace.settings.service.allowed_hosts])
    supervisor = Supervisor(workspace)
    handlers: dict[str, Handler] = {
        "cli": partial(run_forwarded_command, workspace, supervisor),
        "hook": partial(build_hook_response, answer=partial(handle_hook, workspace, supervisor=supervisor)),
        "brief": supervisor.build_brief,
        "mcp": partial(dispatch_tool_call, workspace),
    }

    def announce() -> None:
        claim.publish_url(url)
        cli_context.terminal.print_notice(f"Serving at {url}. `{cli_context.command} up` opens the dashboard.")

    return Service(workspace, claim, supervisor, handlers, app).run(listener, announce)
