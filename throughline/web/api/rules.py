"""Rules, and the instruction files of a project that is on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Query

from throughline.continuity.codebase.checkouts import Checkout, require_checkout
from throughline.continuity.rules import service as rule_service
from throughline.continuity.rules.checks import RuleCheckResult, check_instruction_files
from throughline.continuity.rules.service import promote_to_rules
from throughline.db.session import Session
from throughline.memory.reflection.service import load_reflection_models
from throughline.memory.schemas import Memory
from throughline.projects.scope import find_project
from throughline.web.api.routing import PaginationDependency, ProjectQuery, RequestBody, create_router
from throughline.web.dependencies import RequestContext, RequestDependency

router = create_router("rules")


class PromoteRulesRequest(RequestBody):
    """`source` is a memory's id or a handoff's name. `decisions` picks some of a handoff's, numbered from 1."""

    source: str
    decisions: tuple[int, ...] = ()


class SyncRulesRequest(RequestBody):
    """The project whose instruction file to update."""

    project: str
    dry_run: bool = False


@router.get("/rules")
def list_rules(context: RequestDependency, page: PaginationDependency, project: ProjectQuery = None) -> list[Memory]:
    """List active rules, ordered by `said_at`."""
    with context.open_project_transaction(project) as db:
        return page.slice_items(rule_service.list_rules(db))


@router.post("/rules/promote")
def promote_rule(
    context: RequestDependency, request_body: PromoteRulesRequest, project: ProjectQuery = None
) -> list[Memory]:
    """Make a rule of a decision, or of a handoff's decisions."""
    with context.open_project_transaction(project) as db:
        return promote_to_rules(db, context.workspace.settings, request_body.source, request_body.decisions)


@router.post("/rules/sync")
def sync_rules(context: RequestDependency, request_body: SyncRulesRequest) -> list[rule_service.RuleSyncResult]:
    """Write the rules into a marked section of the project's AGENTS.md or CLAUDE.md."""
    with _open_checkout_transaction(context, request_body.project) as (db, checkout):
        return rule_service.sync_rules(db, checkout, dry_run=request_body.dry_run)


@router.get("/rules/check")
def check_rules(
    context: RequestDependency, project: Annotated[str, Query(description="A project's name or id.")]
) -> RuleCheckResult:
    """List the lines of the project's instruction files that conflict with active memories."""
    with _open_checkout_transaction(context, project) as (db, checkout):
        return check_instruction_files(
            db, checkout, load_reflection_models(context.workspace.settings, is_background=False)
        )


@contextmanager
def _open_checkout_transaction(context: RequestContext, project: str) -> Iterator[tuple[Session, Checkout]]:
    with context.open_project_transaction(project) as db:
        yield db, require_checkout(db, find_project(db, project).id)
