"""HTML error pages. The standalone ones need neither authentication nor the database."""

import re
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from throughline.errors import ThroughlineError
from throughline.web.pages.dependencies import PageContext
from throughline.web.pages.templating import render_template

# A sentence that refers to a CLI command or the API, neither of which helps on a page.
_INTERFACE_HINT = re.compile(r"`[a-z]|/api/openapi\.json")
_INPUT_ERROR_STATUSES = (404, 405, 409, 422)
_HEADINGS = {
    401: "Open the dashboard from your terminal",
    403: "Access denied",
    404: "Page not found",
    500: "Something went wrong",
    503: "Service unavailable",
}


def render_error_page(request: Request, status: int, message: str) -> Response:
    """Render `message` under the heading for HTTP `status`, inside the page layout if the request was at fault."""
    if status in _INPUT_ERROR_STATUSES:
        cause, *hints = re.split(r"(?<=\.) ", message)
        message = " ".join([cause, *(hint for hint in hints if not _INTERFACE_HINT.search(hint))])
    values = {"heading": _HEADINGS.get(status, "Request failed"), "message": message, "status": status}
    if status < 500 and (context := getattr(request.state, "context", None)):
        # The `project` parameter may itself be the cause.
        for project in dict.fromkeys([request.query_params.get("project") or None, None]):
            with suppress(ThroughlineError):
                response = PageContext(request, context, project).render("request_error.html", **values)
                response.status_code = status
                return response
    return render_template("error.html", values, status)


def render_redirect_page(url: str) -> Response:
    """Render a page that opens `url` at once. Unlike an HTTP redirect, that is a same-site request."""
    response = render_template("redirect.html", {"url": url}, 401)
    response.headers["Refresh"] = f"0; url={url}"
    return response
