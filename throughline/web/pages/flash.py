"""Flash messages. The cookie holds only a message name and ids, so it cannot inject text."""

from collections.abc import Sequence
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

_COOKIE_NAME = "throughline_notice"
_COOKIE_LIFETIME_SECONDS = 30
# Message name -> (text, undo form path).
FLASH_MESSAGES: dict[str, tuple[str, str | None]] = {
    "later": ("Kept the later claim.", "/conflicts/undo"),
    "earlier": ("Kept the earlier claim.", "/conflicts/undo"),
    "both": ("Kept both claims.", "/conflicts/undo"),
    "approve": ("Approved.", "/memories/undo"),
    "retract": ("Retracted. Agents no longer receive it.", "/memories/undo"),
    "accept": ("Proposal approved.", "/memories/undo"),
    "reject": ("Proposal rejected.", "/memories/undo"),
    "superseded": ("Superseded. The previous memory is kept as history.", None),
    "corrected": ("The file was corrected.", None),
    "pin": ("Pinned. It comes first in briefs.", "/memories/undo"),
    "unpin": ("Unpinned.", "/memories/undo"),
    "edit": ("Saved. The previous version is kept.", "/memories/undo"),
    "restore": ("Restored.", None),
    "undo": ("Undone.", None),
    "promoted": ("Made personal. Agents receive it in every project.", None),
    "remembered": ("Remembered.", None),
    "forgotten": ("Permanently forgotten.", None),
    "empty_selection": ("Select at least one memory first.", None),
    "saved": ("Saved.", None),
    "removed": ("Removed.", None),
}


@dataclass(frozen=True)
class FlashMessage:
    """A flash message, with the path and ids for its undo form."""

    text: str
    undo: str | None
    ids: list[str]


def set_flash(response: Response, name: str, ids: Sequence[str]) -> None:
    """Set the flash cookie to the message `name` and `ids`."""
    response.set_cookie(
        _COOKIE_NAME, ".".join([name, *ids]), _COOKIE_LIFETIME_SECONDS, httponly=True, samesite="strict"
    )


def read_flash(request: Request) -> FlashMessage | None:
    """Return the request's flash message, if any."""
    name, *ids = request.cookies.get(_COOKIE_NAME, "").split(".")
    return FlashMessage(*FLASH_MESSAGES[name], ids) if name in FLASH_MESSAGES else None


def clear_flash(request: Request, response: Response) -> None:
    """Delete the flash cookie if the request has one."""
    if _COOKIE_NAME in request.cookies:
        response.delete_cookie(_COOKIE_NAME)
