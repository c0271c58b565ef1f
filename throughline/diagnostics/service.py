"""Runs the read-only checks of `doctor`, `status` and the Health page."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import dict_row

from throughline.daemon.instance import ServiceInstance
from throughline.db.caller import create_system_caller
from throughline.db.migrations import get_stored_revision, list_known_revisions
from throughline.db.server import PrivateServer
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.diagnostics.agent_checks import check_agents, check_service
from throughline.diagnostics.index_checks import check_passages, check_term_index, check_term_index_validity
from throughline.diagnostics.job_checks import check_jobs
from throughline.diagnostics.project_checks import check_merge_candidates
from throughline.diagnostics.schemas import Check, CheckContext, Finding
from throughline.diagnostics.server_checks import check_server
from throughline.diagnostics.source_checks import check_sources
from throughline.errors import ThroughlineError
from throughline.paths import is_demo
from throughline_adapters.contract import Machine

_CHECKS: list[Check] = [
    check_sources,
    check_merge_candidates,
    check_term_index_validity,
    check_jobs,
    check_service,
    check_agents,
    check_server,
]
# These read every message, which takes seconds.
_DEEP_CHECKS: list[Check] = [check_passages, check_term_index]


@dataclass(frozen=True)
class Diagnosis:
    """The problems and informational notes from all checks."""

    ok: bool
    findings: list[Finding]
    notes: list[Finding]


def run_diagnostics(workspace: Workspace, *, deep: bool = True) -> Diagnosis:
    """Run the checks; with `deep`, also compare the search index with every message.

    It starts a stopped private server, but never creates or migrates a database.
    """
    with ExitStack() as stack:
        db = None
        has_database = bool(workspace.url) or (PrivateServer(workspace.home).data / "PG_VERSION").exists()
        if not has_database:
            results = [Finding("database", "There is none yet: the first `throughline ingest` creates it.")]
        else:
            try:
                connection = stack.enter_context(closing(workspace.connect_without_migrating()))
            except ThroughlineError as error:
                results = [Finding("database", "It cannot be opened.", str(error))]
            else:
                results = list(_check_versions(connection))
                db = (
                    _open_read_only_session(connection)
                    if get_stored_revision(connection) == list_known_revisions()[-1]
                    else None
                )
        context = CheckContext(
            workspace, Machine.current(), db, ServiceInstance(workspace.home).get_status(), has_database
        )
        checks = _CHECKS + _DEEP_CHECKS if deep else _CHECKS
        if is_demo(workspace.home):  # it neither reads this machine's history nor serves its agents
            checks = [check for check in checks if check not in (check_sources, check_agents)]
        results += [finding for check in checks for finding in _run_check(check, context)]
    findings = [finding for finding in results if finding.fix]
    return Diagnosis(not findings, findings, [finding for finding in results if not finding.fix])


def _check_versions(connection: psycopg.Connection[Any]) -> Iterator[Finding]:
    [versions] = connection.cursor(row_factory=dict_row).execute(
        "SELECT current_setting('server_version') AS postgres, (SELECT coalesce(installed_version, default_version)"
        " FROM pg_available_extensions WHERE name = 'vector') AS pgvector"
    )
    schema, pgvector = get_stored_revision(connection), versions["pgvector"]
    yield Finding(
        "database",
        f"Postgres {versions['postgres']}, pgvector {pgvector or 'missing'}, schema {schema or 'none'}.",
    )
    if not pgvector:
        yield Finding("database", "The server has no pgvector.", "Install pgvector 0.7 or later on it.")
    elif schema and schema not in list_known_revisions():
        yield Finding("database", "Its schema is newer than this Throughline.", "Upgrade Throughline.")
    elif schema != list_known_revisions()[-1]:
        yield Finding("database", "Its schema is not up to date.", "Run `throughline ingest`, which migrates it.")


def _open_read_only_session(connection: psycopg.Connection[Any]) -> UnscopedSession:
    connection.autocommit, connection.read_only = False, True
    # One snapshot, so that an ingest going on meanwhile does not look like damage.
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    return UnscopedSession(Session(connection, create_system_caller("doctor")))


def _run_check(check: Check, context: CheckContext) -> list[Finding]:
    """Run `check` in its own transaction or savepoint, so that a damaged table fails only the checks that read it."""
    try:
        with context.db.connection.transaction() if context.db else ExitStack():
            return list(check(context))
    except psycopg.Error as error:
        text = f"{check.__name__.replace('_', ' ')} failed: {error.diag.message_primary or error}"
        return [Finding("database", text, "Run `throughline doctor --repair`. If that fails, restore a backup.")]
