"""Dependencies of dashboard routes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, TypedDict
from urllib.parse import urlencode, urlsplit

from fastapi import Depends, Form, Query, Request
from starlette.responses import RedirectResponse, Response

from throughline.conversations.queries import list_tools
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.insights.timeline import parse_time_zone
from throughline.memory.overview import count_review_items
from throughline.paths import is_demo
from throughline.projects.service import list_projects
from throughline.search.retrieval.query import Filters, parse_as_of, parse_filters
from throughline.web.dependencies import RequestContext, RequestDependency
from throughline.web.pages.flash import clear_flash, read_flash, set_flash
from throughline.web.pages.templating import render_template

PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]
# Set by `static/dashboard.js`.
_TIME_ZONE_COOKIE = "throughline_time_zone"
# Sent by `static/forms.js`, which navigates by itself.
_FETCH_HEADER = "x-form-fetch"


@dataclass(frozen=True)
class PageContext:
    """The request, caller and selected project of a dashboard page."""

    request: Request
    context: RequestContext
    # None selects all visible projects.
    project: str | None

    @property
    def can_edit(self) -> bool:
        """Whether the user has write access."""
        return self.context.level != "viewer"

    @property
    def can_set_up(self) -> bool:
        """Whether the user may connect this machine's agents: the local owner may, except in the demo."""
        return not self.context.token_id and not is_demo(self.context.workspace.home)

    @property
    def time_zone(self) -> tzinfo:
        """The browser's time zone, or UTC if it is unknown."""
        try:
            return parse_time_zone(self.request.cookies.get(_TIME_ZONE_COOKIE)) or UTC
        except InvalidInputError:
            return UTC

    def parse_filters(self, tool: str, since: str, until: str, kind: str = "") -> Filters:
        """Parse a filter form. Dates are days in the browser's time zone."""
        return parse_filters([tool] if tool else None, [kind] if kind else None, since, until, self.time_zone)

    def parse_as_of(self, text: str) -> datetime | None:
        """Parse an optional upper bound. A date means the end of that day in the browser's time zone."""
        return parse_as_of(text, self.time_zone)

    def list_date_presets(self) -> dict[str, str]:
        """Return the `since` value of each preset date range, by label."""
        today = datetime.now(self.time_zone).date()
        return {f"Last {count} days": str(today - timedelta(count - 1)) for count in (7, 30, 90)} | {"All time": ""}

    def list_tools(self) -> list[str]:
        """Return the tools that have conversations in the selected project."""
        with self.open_project_transaction() as db:
            return list_tools(db)

    def open_project_transaction(self) -> AbstractContextManager[Session]:
        """Open a transaction restricted to the selected project."""
        return self.context.open_project_transaction(self.project)

    def build_url(self, path: str, **query: object) -> str:
        """Return a URL for `path` and `query` that keeps the selected project."""
        params = {name: value for name, value in ({"project": self.project} | query).items() if value}
        return f"{path}?{urlencode(params, doseq=True)}" if params else path

    def build_current_url(self, **changes: object) -> str:
        """Return the current URL with `changes` applied to its query and `page` reset."""
        query_params = self.request.query_params
        return self.build_url(
            self.request.scope["path"],
            **({name: query_params.getlist(name) for name in query_params} | {"page": None} | changes),
        )

    def render(self, template: str, **values: object) -> Response:
        """Render `template` in the page layout. It opens its own transactions, so none may be open."""
        with self.context.open_transaction() as db:
            projects = list_projects(db)
        with self.open_project_transaction() as db:
            layout_values = {
                "page_context": self,
                "projects": projects,
                "review_counts": count_review_items(db),
                "flash": read_flash(self.request),
            }
        response = render_template(template, layout_values | values)
        clear_flash(self.request, response)
        return response

    def redirect_with_flash(self, message_name: str, ids: Sequence[str] = (), to: str | None = None) -> Response:
        """Redirect to `to`, or to the referrer, with the flash message `message_name`."""
        referrer = urlsplit(self.request.headers.get("referer", ""))
        return_url = "/" + referrer.path.lstrip("/\\") + (f"?{referrer.query}" if referrer.query else "")
        response = self.redirect_to_url(to or return_url)
        set_flash(response, message_name, ids)
        return response

    def redirect_to_url(self, url: str) -> Response:
        """Redirect to `url` after a POST. A script gets status 204, because `fetch` hides a redirect's location."""
        return RedirectResponse(url, 204 if _FETCH_HEADER in self.request.headers else 303)


class PageWindow(TypedDict):
    """The `limit` and `offset` of a list query."""

    limit: int
    offset: int


def get_page_window(page: int, size: int) -> PageWindow:
    """Return the limit and offset for `page`. One extra item indicates that a next page exists."""
    return {"limit": size + 1, "offset": (page - 1) * size}


async def _get_page_context(request: Request, context: RequestDependency, project: str = "") -> PageContext:
    return PageContext(request, context, project or None)


PageDependency = Annotated[PageContext, Depends(_get_page_context)]
# An empty form field counts as missing, so optional fields need a default.
FormField = Annotated[str, Form()]
