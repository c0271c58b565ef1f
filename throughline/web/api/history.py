"""Work history: fixes, commands that worked, who changed a file, and reopening a conversation."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

from throughline.continuity.codebase.blame import blame_reference
from throughline.conversations.resume import ResumeCommand, build_resume_command
from throughline.history.blame import BlameEntry
from throughline.history.commands import Invocation, find_working_invocations
from throughline.history.fixes import Fix, find_fixes
from throughline.web.api.routing import Limit, Offset, ProjectQuery, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("history")


@dataclass(frozen=True)
class FixesResponse:
    """The matching fixes."""

    fixes: list[Fix]


@dataclass(frozen=True)
class InvocationsResponse:
    """The matching successful commands."""

    invocations: list[Invocation]


@dataclass(frozen=True)
class BlameResponse:
    """The conversations that changed or discussed a path."""

    conversations: list[BlameEntry]


@router.get("/fix", operation_id="fix")
def search_fixes(
    context: RequestDependency,
    q: Annotated[str | None, Query(description="The error, or a run's output. Default: recent fixes.")] = None,
    project: ProjectQuery = None,
    limit: Limit = 5,
    offset: Offset = 0,
    uncertain: Annotated[bool, Query(description="Include fixes whose cause is in doubt.")] = False,
) -> FixesResponse:
    """Find earlier fixes for an error."""
    with context.open_project_transaction(project) as db:
        return FixesResponse(find_fixes(db, q or None, limit, offset, uncertain=uncertain))


@router.get("/how", operation_id="how")
def list_successful_commands(
    context: RequestDependency,
    q: Annotated[str, Query(description="A command, or some of its words.")],
    project: ProjectQuery = None,
    limit: Limit = 10,
) -> InvocationsResponse:
    """List successful invocations of a command."""
    with context.open_project_transaction(project) as db:
        return InvocationsResponse(find_working_invocations(db, q, limit))


@router.get("/blame", operation_id="blame")
def blame_path(
    context: RequestDependency,
    path: Annotated[str, Query(description="A path or a suffix of it, PATH:LINE, a commit, or #NUMBER of a PR.")],
    project: ProjectQuery = None,
    limit: Limit = 10,
) -> BlameResponse:
    """List the conversations behind a file, line, commit or pull request, with their reasons."""
    with context.open_project_transaction(project) as db:
        return BlameResponse(blame_reference(db, path, limit).entries)


@router.get("/conversations/{id}/resume")
def resume_conversation(context: RequestDependency, id: str) -> ResumeCommand:
    """Return the command that reopens a conversation in its original tool."""
    with context.open_transaction() as db:
        return build_resume_command(db, id)
