"""Teams and their grants, which are for admins, and sharing a conversation."""

from throughline.teams import grants, sharing
from throughline.web.api.routing import PaginationDependency, RequestBody, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("teams")


class CreateTeamRequest(RequestBody):
    """The name of a new team."""

    name: str


@router.get("/teams")
def list_teams(context: RequestDependency, page: PaginationDependency) -> list[grants.Team]:
    """List teams."""
    with context.open_transaction() as db:
        return page.slice_items(grants.list_teams(db))


@router.post("/teams")
def add_team(context: RequestDependency, request_body: CreateTeamRequest) -> grants.Team:
    """Create a team."""
    with context.open_transaction() as db:
        return grants.add_team(db, request_body.name)


@router.delete("/teams/{team}")
def remove_team(context: RequestDependency, team: str) -> grants.Team:
    """Delete a team."""
    with context.open_transaction() as db:
        return grants.remove_team(db, team)


@router.put("/teams/{team}/members/{member}")
def join_team(context: RequestDependency, team: str, member: str) -> grants.Team:
    """Add a member to a team."""
    with context.open_transaction() as db:
        return grants.add_team_member(db, team, member)


@router.delete("/teams/{team}/members/{member}")
def leave_team(context: RequestDependency, team: str, member: str) -> grants.Team:
    """Remove a member from a team."""
    with context.open_transaction() as db:
        return grants.remove_team_member(db, team, member)


@router.put("/teams/{team}/projects")
def grant_project(context: RequestDependency, team: str, project: str) -> grants.Team:
    """Grant a team access to `project`: a name, or a repository remote that need not be stored yet."""
    with context.open_transaction() as db:
        return grants.grant_project(db, team, project)


@router.delete("/teams/{team}/projects")
def revoke_project(context: RequestDependency, team: str, project: str) -> grants.Team:
    """Revoke a team's access to `project`."""
    with context.open_transaction() as db:
        return grants.revoke_project(db, team, project)


@router.post("/conversations/{id}/share")
def share_conversation(context: RequestDependency, id: str, shared: bool = True) -> sharing.SharingStatus:
    """Let the project's members read a conversation of yours, or stop that."""
    with context.open_transaction() as db:
        return sharing.set_conversation_shared(db, id, shared)
