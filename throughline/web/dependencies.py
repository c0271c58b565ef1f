"""The context of an authenticated request, through which routes access the workspace."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, cast

from fastapi import Depends, Request

from throughline.db.caller import LOCAL_OWNER, Caller
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.errors import ForbiddenError
from throughline.projects.scope import find_project, scope_to_included_projects


@dataclass(frozen=True)
class RequestContext:
    """The workspace, caller and account of an authenticated request."""

    workspace: Workspace
    caller: Caller
    # The token expected in the `csrf` form field or the X-CSRF-Token header.
    csrf: str = ""
    name: str = LOCAL_OWNER
    level: str = "admin"
    # None for the local owner, who has no account.
    token_id: str | None = None

    @property
    def is_admin(self) -> bool:
        """Whether the caller is an admin. Agent tokens never are."""
        return self.level == "admin" and not self.caller.agent

    @property
    def author(self) -> str:
        """The `author` value of memories that this caller stores."""
        return "agent" if self.caller.agent else "person"

    def open_transaction(self) -> AbstractContextManager[Session]:
        """Open a transaction over all data visible to the caller."""
        return self.workspace.transaction(self.caller)

    @contextmanager
    def open_project_transaction(self, project: str | list[str] | None) -> Iterator[Session]:
        """Open a transaction restricted to the named projects, or over all visible data if there are none."""
        with self.open_transaction() as db:
            references = project if isinstance(project, list) else [project]
            if not (selected := [find_project(db, reference) for reference in references if reference]):
                yield db
                return
            with db.act_as(scope_to_included_projects(db.caller, selected)):
                yield db

    def open_admin_transaction(self) -> AbstractContextManager[UnscopedSession]:
        """Open a transaction that bypasses row-level security. Admins only."""
        self.require_admin()
        return cast(
            AbstractContextManager[UnscopedSession], self.workspace.transaction(replace(self.caller, scoped=False))
        )

    def require_admin(self) -> None:
        """Raise `ForbiddenError` unless the caller is an admin."""
        if not self.is_admin:
            raise ForbiddenError("This concerns the whole workspace, so it needs an admin.")


# Async, because FastAPI would spend a thread on a plain function.
async def _get_request_context(request: Request) -> RequestContext:
    context: RequestContext = request.state.context
    return context


RequestDependency = Annotated[RequestContext, Depends(_get_request_context)]
