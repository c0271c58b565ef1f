"""The state of a first run: the tools that were found, the progress of processing, and the agents' connections."""

import os
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from throughline.continuity.agents.injections import list_hook_invocations
from throughline.daemon.sources import get_roots_by_tool
from throughline.db.session import Session, UnscopedSession
from throughline.db.state import read_state, write_state
from throughline.db.workspace import Workspace
from throughline.diagnostics.schemas import Finding
from throughline.diagnostics.source_checks import explain_problems, list_stored_problems
from throughline.ingest.discovery import discover_sources, list_extra_directories
from throughline.integrations.installer import InstallManifest
from throughline.integrations.service import Setup, SetupChange
from throughline.jobs.status import list_step_statuses
from throughline.paths import is_demo
from throughline.text.formatting import format_remaining_time
from throughline_adapters.contract import Machine

_FINISHED_STATE = "setup finished"
_COUNT_TOTALS = """
    SELECT (SELECT coalesce(sum(message_count), 0)::bigint FROM conversations) AS extraction,
           (SELECT count(*) FROM memory_chunks) AS reflection, (SELECT count(*) FROM passage_vectors) AS embedding
"""


@dataclass(frozen=True)
class ToolHistory:
    """Where one tool's history was looked for, and how much was found."""

    tool: str
    directories: list[Path]
    source_count: int
    conversation_count: int

    @property
    def is_found(self) -> bool:
        """Whether the tool has history on disk or in the workspace."""
        return bool(self.source_count or self.conversation_count)

    @property
    def existing_directories(self) -> list[Path]:
        """The `directories` that exist."""
        return list(filter(os.path.lexists, self.directories))


@dataclass(frozen=True)
class StepProgress:
    """The progress of one processing step."""

    step: str
    completed_count: int
    total_count: int
    failure: str | None
    # Such as "about 3 minutes left". Empty unless a backlog is being processed.
    estimate: str

    @property
    def is_pending(self) -> bool:
        """Whether any work remains."""
        return self.completed_count < self.total_count


@dataclass(frozen=True)
class AgentConnection:
    """An installed agent. It is connected if it has no `changes`."""

    tool: str
    # What `setup` would change, or decline to change.
    changes: list[SetupChange]
    # The last call of its hooks or MCP server.
    last_seen_at: datetime | None
    next_step: str | None


def is_setup_pending(db: Session, home: Path) -> bool:
    """Return whether the user has neither connected an agent nor finished the dashboard's setup page."""
    return not (is_demo(home) or read_state(db, _FINISHED_STATE) or InstallManifest.get_path(home).exists())


def mark_setup_finished(db: UnscopedSession) -> None:
    """Stop opening the setup page."""
    write_state(db, _FINISHED_STATE, True)


def survey_tools(workspace: Workspace, db: Session) -> tuple[list[ToolHistory], list[Finding]]:
    """Return every tool's history, the largest first, and the problems that keep any of it from being read."""
    machine, history = Machine.current(), workspace.settings.history
    sources, problems = discover_sources(machine=machine, history=history)
    source_counts = Counter(source.tool for source in sources)
    conversation_counts = dict(
        db.execute("SELECT tool, count(*) FROM conversations WHERE message_count > 0 GROUP BY tool").fetchall()
    )
    directories = get_roots_by_tool(machine)
    for tool, directory in list_extra_directories(history, machine):
        directories[tool] = [*directories.get(tool, []), directory]
    tools = [
        ToolHistory(tool, directories.get(tool, []), source_counts[tool], conversation_counts.get(tool, 0))
        for tool in directories | conversation_counts
    ]
    findings = [finding for finding in explain_problems(problems + list_stored_problems(db)) if finding.fix]
    return sorted(tools, key=lambda item: (-item.conversation_count, item.tool)), findings


def list_step_progress(workspace: Workspace, db: UnscopedSession) -> list[StepProgress]:
    """Return the progress of extraction, reflection and embedding."""
    [totals] = db.fetch_named(_COUNT_TOTALS)
    progress = []
    for status in list_step_statuses(db, workspace.settings):
        # Only embedded passages have a row, whereas messages and memories are stored before they are processed.
        total_count = getattr(totals, status.step) + (status.pending if status.step == "embedding" else 0)
        estimate = format_remaining_time(status.remaining_seconds)
        progress.append(StepProgress(status.step, total_count - status.pending, total_count, status.failure, estimate))
    return progress


def list_agent_connections(home: Path, db: Session) -> list[AgentConnection]:
    """Return each installed agent, with the changes that would connect it."""
    machine, invocations = Machine.current(), list_hook_invocations(db)
    installed = {agent.tool: agent for agent in Setup(home, machine, dry_run=True).agents if agent.is_installed}
    connections = []
    for tool, agent in installed.items():
        planner = Setup(home, machine, dry_run=True)
        planner.install_agents([tool])
        last_seen_at = max((item.last_at for item in invocations if item.tool == agent.client), default=None)
        connections.append(AgentConnection(tool, planner.outcome.changes, last_seen_at, agent.next_step))
    return connections
