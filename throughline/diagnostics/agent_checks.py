"""Checks of the service and the agents, which distinguish configured from observed to run."""

from collections.abc import Iterator
from datetime import UTC, datetime

from throughline.continuity.agents.injections import HookInvocation, list_hook_invocations
from throughline.diagnostics.schemas import CheckContext, Finding
from throughline.errors import ThroughlineError
from throughline.integrations.agents import AgentIntegration, list_agent_integrations
from throughline.integrations.config_merge import UnsafeEditError
from throughline.integrations.executable import Executable
from throughline.integrations.installer import Component, InstallManifest, InstallTarget, plan_install

_CHECK_NAME = "agents"
_USED_SINCE_SQL = "SELECT true FROM conversations WHERE tool = %s AND owner_id = current_owner() AND started_at > %s"


def check_service(context: CheckContext) -> Iterator[Finding]:
    """Report the service's state, with a fix if it is outdated or unresponsive."""
    status = context.service
    problems = {"outdated": "It is older than the installed code.", "hung": "It does not answer."}
    if status.state in problems:
        yield Finding("service", problems[status.state], "Run `throughline service start`, which replaces it.")
    else:
        yield Finding("service", status.format_summary())


def check_agents(context: CheckContext) -> Iterator[Finding]:
    """Report each configured agent's state, and list the installed agents that are not configured."""
    home = context.workspace.home
    try:
        manifest = InstallManifest.load(home)
        executable = Executable.find_current(home, manifest.program)
    except ThroughlineError as error:
        yield Finding(_CHECK_NAME, "The agents' settings cannot be checked.", str(error))
        return
    invocations = list_hook_invocations(context.db) if context.db else []
    unconfigured = set()
    for agent in list_agent_integrations(context.machine, executable):
        if agent.is_configured(manifest):
            yield from _check_agent(
                context, agent, manifest, [invocation for invocation in invocations if invocation.tool == agent.client]
            )
        elif agent.is_installed:
            unconfigured.add(agent.tool)
    if unconfigured:
        names = ", ".join(sorted(unconfigured))
        yield Finding(_CHECK_NAME, f"Installed, but not connected: {names}. `throughline setup` does that.")


def _check_agent(
    context: CheckContext, agent: AgentIntegration, manifest: InstallManifest, invocations: list[HookInvocation]
) -> Iterator[Finding]:
    if stale := [str(target.path) for target in agent.targets if not _is_up_to_date(agent, target, manifest)]:
        text = f"{agent.tool}: Throughline's settings are missing, or are for another installation or version."
        yield Finding(_CHECK_NAME, text, f"Run `throughline setup --tool {agent.tool}`.", tuple(stale))
        return
    mcp_calls = [invocation for invocation in invocations if invocation.event == "mcp"]
    for target in agent.targets:
        if Component.MCP_SERVER in target.components:
            yield Finding(
                _CHECK_NAME, f"{agent.tool}: the MCP server is configured, {_describe_activity('called', mcp_calls)}."
            )
        if Component.HOOKS in target.components:
            record = manifest.files.get(str(target.path))
            since = datetime.fromtimestamp(record.wired_at if record else target.path.stat().st_mtime, UTC)
            hook_invocations = [
                invocation for invocation in invocations if invocation not in mcp_calls and invocation.last_at > since
            ]
            yield _check_hooks(context, agent, hook_invocations, since)


def _check_hooks(
    context: CheckContext, agent: AgentIntegration, hook_invocations: list[HookInvocation], since: datetime
) -> Finding:
    """Report hook activity. No invocations is a problem only if the agent has been used after `since`."""
    text = f"{agent.tool}: hooks are configured, {_describe_activity('firing', hook_invocations)}"
    if hook_invocations:
        return Finding(_CHECK_NAME, f"{text}.")
    step = agent.next_step or f"Restart {agent.tool}, and check that its settings do not turn hooks off."
    if context.db and context.db.fetch_value(_USED_SINCE_SQL, [agent.client, since]):
        return Finding(_CHECK_NAME, f"{text}, although it has been used since.", step)
    return Finding(_CHECK_NAME, f"{text}. {agent.next_step or 'They will be in its next conversation.'}")


def _is_up_to_date(agent: AgentIntegration, target: InstallTarget, manifest: InstallManifest) -> bool:
    try:
        edit = plan_install(agent.tool, target, manifest)
    except UnsafeEditError, OSError:
        return False
    return edit.before == edit.after


def _describe_activity(activity: str, invocations: list[HookInvocation]) -> str:
    if not invocations:
        return f"but not yet seen {activity}"
    last_at = max(invocation.last_at for invocation in invocations).astimezone()
    return f"and seen {activity}, last on {last_at:%Y-%m-%d at %H:%M}"
