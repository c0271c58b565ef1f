"""The check of the server connection. The service and hooks do not report connection failures."""

from collections.abc import Iterator

from throughline.diagnostics.schemas import CheckContext, Finding
from throughline.errors import ThroughlineError
from throughline.sync.client.config import load_server_config
from throughline.sync.client.push import list_selected_projects
from throughline.sync.client.setup import send_hello

# `status` and the Health page wait for this check.
_TIMEOUT_SECONDS = 3


def check_server(context: CheckContext) -> Iterator[Finding]:
    """Yield whether the configured server accepts pushes, and one finding per refused project."""
    try:
        if not context.db or not (config := load_server_config(context.workspace.home)):
            return
        member, refusals = send_hello(config, list_selected_projects(context.db, config), _TIMEOUT_SECONDS)
    except ThroughlineError as error:
        yield Finding("server", "Nothing can be pushed, and agents read only what is on this machine.", str(error))
        return
    yield Finding("server", f"{config.url} takes pushes from {member}.")
    yield from (Finding("server", "A project that you chose is refused.", refusal) for refusal in refusals)
