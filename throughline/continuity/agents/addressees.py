"""Task addressees: any tool, one tool, a role or a member. `list_agent_addressees` in SQL maps agents to them."""

from throughline.continuity.agents.context import AgentSession, ContextWindow
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.schemas import ANY_ADDRESSEE
from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, validate_choice
from throughline.privacy.sanitize import sanitize_unicode
from throughline.tool_registry import resolve_tool_alias
from throughline_adapters import registry

MEMBER_PREFIX, ROLE_PREFIX = "member:", "role:"


class UnknownAddresseeError(InvalidInputError):
    """A name is neither a tool nor a role nor a member of this workspace."""


def list_tool_names() -> list[str]:
    """Return the sorted names of the installed adapters."""
    return sorted(registry.list_tools())


def validate_tool_name(name: str) -> str:
    """Return the normalized tool `name`, or raise `InvalidInputError` if it has no adapter."""
    return validate_choice(normalize_tool_name(name), tuple(list_tool_names()), "tool")


def resolve_addressee(db: Session, name: str) -> str:
    """Resolve `name` to a tool, else a role, else a member.

    An unknown name is rejected, because no agent would receive the task.
    """
    name = normalize_tool_name(name)
    roles = db.fetch_column("SELECT %s || id FROM roles ORDER BY id", [ROLE_PREFIX])
    with db.bypass_scope():
        members = db.fetch_column(
            "SELECT %s || name FROM accounts JOIN owners USING (id) ORDER BY name", [MEMBER_PREFIX]
        )
    addressees = [ANY_ADDRESSEE, *list_tool_names(), *roles, *members]
    for candidate in (name, ROLE_PREFIX + name, MEMBER_PREFIX + name):
        if candidate in addressees:
            return candidate
    raise UnknownAddresseeError(
        f"{name[:80]!r} is not a tool, a role or a member. Use one of: {', '.join(addressees)}."
    )


def require_project_access(db: Session, addressee: str, project_id: str) -> None:
    """Raise `ConflictError` if the resolved `addressee` is a member who cannot see the project."""
    if not addressee.startswith(MEMBER_PREFIX):
        return
    name = addressee.removeprefix(MEMBER_PREFIX)
    with db.act_as(Caller(db.caller.actor, db.fetch_value("SELECT id FROM owners WHERE name = %s", [name]))):
        if not db.fetch_value("SELECT true FROM visible_projects WHERE id = %s", [project_id]):
            raise ConflictError(f"This project is not granted to {name}. An admin can grant it to one of their teams.")


def is_task_addressed_to(db: Session, task_id: str, tool: str) -> bool:
    """Return whether the task is addressed to the caller's agent in `tool`."""
    query = "SELECT addressee = ANY (list_agent_addressees(project_id, %s)) FROM tasks WHERE id = %s"
    return bool(db.fetch_value(query, [tool, task_id]))


def build_role_items(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return a brief item with the instructions of each role that the agent has in its project."""
    roles = db.fetch_named(
        "SELECT id, instructions FROM roles WHERE %s || id = ANY (list_agent_addressees(%s, %s)) ORDER BY id",
        [ROLE_PREFIX, agent_session.stored_project_id, agent_session.tool],
    )
    return [ContextItem(f"- {role.id}: {role.instructions}", (("role", ROLE_PREFIX + role.id),)) for role in roles]


def normalize_tool_name(name: str) -> str:
    """Lowercase and strip `name`, and resolve an alias such as "claude"."""
    return resolve_tool_alias(sanitize_unicode(name).strip().lower())
