"""The Jinja environment and its filters. All values are escaped, except the output of `markup`."""

from collections.abc import Mapping
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from throughline.insights.usage import format_cost
from throughline.memory.lifecycle import compute_pair_id
from throughline.memory.schemas import format_file_source, format_missing_references
from throughline.text.formatting import format_count
from throughline.web.pages import excerpts, markup, transcript

_TIME_ELEMENT = Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}" data-precision="{1}">{2}</time>')


def render_date(timestamp: datetime | None) -> Markup:
    """Render `timestamp` as a date."""
    return _render_time_element(timestamp, "day", "{0.day} {0:%b %Y}")


def render_timestamp(timestamp: datetime | None) -> Markup:
    """Render `timestamp` as a date and time."""
    return _render_time_element(timestamp, "minute", "{0.day} {0:%b %Y, %H:%M}")


def render_time(timestamp: datetime) -> Markup:
    """Render the time of day of `timestamp`."""
    return _render_time_element(timestamp, "time", "{0:%H:%M}")


def render_icon(name: str) -> Markup:
    """Render the symbol `name` of `icons.html`."""
    return Markup('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>').format(name)


def format_title(title: str, max_length: int = 99) -> str:
    """Truncate `title` at a word boundary, since titles derived from prompts may end mid-word."""
    return markup.truncate_words(title, max_length) or "Untitled"


def _render_time_element(timestamp: datetime | None, precision: str, pattern: str) -> Markup:
    """Render a UTC <time> element, which JavaScript converts to the browser's time zone."""
    if not timestamp:
        return Markup("never")
    timestamp = timestamp.astimezone(UTC)
    return _TIME_ELEMENT.format(timestamp, precision, pattern.format(timestamp))


_ENVIRONMENT = Environment(
    loader=PackageLoader("throughline.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    format_date=render_date,
    format_datetime=render_timestamp,
    format_time=render_time,
    format_count=format_count,
    format_number="{:,}".format,
    humanize=lambda name: name.replace("_", " "),
    truncate_text=markup.truncate_words,
    format_cost=format_cost,
    format_file_source=format_file_source,
    format_missing_references=format_missing_references,
    format_title=format_title,
    render_markdown=markup.render_markdown,
    render_prompt=markup.render_prompt,
    render_inline=markup.render_inline,
    render_diff=markup.render_diff,
    render_output=markup.render_output,
    render_quote=markup.render_quote,
    render_answer=markup.render_answer,
    parse_search_excerpt=excerpts.parse_search_excerpt,
    format_command=transcript.format_command,
)
_ENVIRONMENT.globals.update(compute_pair_id=compute_pair_id, icon=render_icon)


def render_template(template: str, values: Mapping[str, object], status: int = 200) -> HTMLResponse:
    """Render `template` with `values` as an HTML response."""
    page = _ENVIRONMENT.get_template(template).render(values)
    return HTMLResponse(page.encode(errors="replace"), status)
