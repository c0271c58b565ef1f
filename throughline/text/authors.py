"""Names the author of a memory, task or handoff. `is_own` says whether its owner is the reader."""

# The owner of a workspace without accounts, and of what is written with a server's own CLI.
LOCAL_OWNER_NAME = "local"
_OPERATOR = "the server's operator"


def format_actor(owner: str, tool: str | None, *, is_own: bool) -> str | None:
    """Return "ana" or "ana's codex". For the local owner's own item return `tool`, which is None if the user acted."""
    if owner == LOCAL_OWNER_NAME:
        if is_own:
            return tool
        owner = _OPERATOR
    return f"{owner}'s {tool}" if tool else owner


def describe_author(owner: str, agent_tool: str | None = None, *, is_own: bool) -> str:
    """Name an author to an agent, which must not mistake a teammate for its user."""
    if not is_own:
        name = _OPERATOR if owner == LOCAL_OWNER_NAME else f"teammate {owner}"
        return f"{name}'s agent ({agent_tool})" if agent_tool else name
    if owner == LOCAL_OWNER_NAME:
        return f"an agent ({agent_tool})" if agent_tool else "the user"
    return f"{owner}'s agent ({agent_tool})" if agent_tool else f"the user ({owner})"
