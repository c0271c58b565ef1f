"""Renders stored text as safe HTML: no raw HTML, no images, and only HTTP(S) links."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

from throughline.history.error_parser import strip_ansi_codes

# Longer input is displayed unformatted, because parsing it would delay the page.
_MAX_PARSED_LENGTH, _MAX_CODE_LENGTH, _MAX_CODE_LINE_LENGTH = 100_000, 8_000, 400
_WEB_LINK = re.compile(r"https?://", re.IGNORECASE)
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
# Markdown that can be recognised in a fragment. Single `*` and `_` are left alone, because code and globs contain them.
_FRAGMENT_MARKUP = re.compile(
    r"""(?:```\w*\s|(?<!`)`)(?P<code>[^`\n]+?)(?:\s```|`(?!`))
    | \*\*(?P<strong>[^\s*/](?:[^*\n]{0,300}[^\s*/])?)\*\*
    | \[(?P<link>[^\[\]\n]{1,200})\]\(https?://[^\s()]{1,500}\)
    | ^>[ ](?P<q>[^\n]+)(?=\n)
    | ^[ ]{0,8}(?:\#{1,6}[ ]|```\w*$|\|[-:| ]+\|[ ]*$)
    | (?<=\s)\#{2,6}[ ]""",
    re.VERBOSE | re.MULTILINE,
)
_CITATION = re.compile(r"(?<=[ \]])\[(\d+)\]")
_FORMATTER = HtmlFormatter(nowrap=True)
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def render_markdown(text: str) -> Markup:
    """Render `text` as Markdown."""
    return _render_with_parser(_REPLY_PARSER, text)


def render_prompt(text: str) -> Markup:
    """Render a user's prompt, formatting only code and preserving line breaks and asterisks."""
    return _render_with_parser(_PROMPT_PARSER, text)


def render_inline(text: str) -> Markup:
    """Render one line, formatting only inline code."""
    return Markup(_CODE_SPAN.sub(r"<code>\1</code>", str(escape(text))))


def render_diff(text: str) -> Markup:
    """Render a unified diff with a CSS class per line."""
    rows = (f'<span class="{_DIFF_CLASSES.get(row[:1], "kept")}">{escape(row)}\n</span>' for row in text.splitlines())
    return Markup(f'<pre class="diff">{"".join(rows)}</pre>')


def render_output(text: str) -> Markup:
    """Render tool output as preformatted text, without ANSI colours."""
    return Markup("<pre>{}</pre>").format(strip_ansi_codes(text).strip("\n"))


def render_quote(text: str, highlights: Sequence[tuple[int, int]] = (), is_markdown: bool = True) -> Markup:
    """Render a fragment of a message as inline text, and mark the sorted, disjoint ranges in `highlights`.

    With `is_markdown`, code, bold text and quoted lines are formatted, a link becomes its text, and headings, fences
    and table rules lose their markers.
    """
    bounds = [offset for highlight in highlights for offset in highlight]

    def render_range(start: int, stop: int) -> Iterator[Markup]:
        index = bisect_right(bounds, start)
        while start < stop:
            end = min(bounds[index], stop) if index < len(bounds) else stop
            yield Markup("<mark>{}</mark>" if index % 2 else "{}").format(text[start:end])
            start, index = end, index + 1

    def render_markup(start: int, stop: int) -> Iterator[Markup]:
        for match in _FRAGMENT_MARKUP.finditer(text, start, stop):
            yield from render_range(start, match.start())
            if match.lastgroup == "code":
                yield Markup("<code>{}</code>").format(Markup().join(render_range(*match.span("code"))))
            elif match.lastgroup:
                content = Markup().join(render_markup(*match.span(match.lastgroup)))
                yield (
                    content if match.lastgroup == "link" else Markup("<{0}>{1}</{0}>").format(match.lastgroup, content)
                )
            start = match.end()
        yield from render_range(start, stop)

    return Markup().join((render_markup if is_markdown else render_range)(0, len(text)))


def truncate_words(text: str, max_length: int) -> str:
    """Truncate `text` to about `max_length` at a word boundary, and close a code span that this cuts."""
    if len(text) <= max_length:
        return text
    boundary = text.rfind(" ", max_length * 2 // 3, max_length)
    start = text[: boundary if boundary > 0 else max_length]
    is_in_code_span = start.count("`") % 2 == 1 and "`" in text[len(start) :]
    return f"{start}…`" if is_in_code_span else f"{start}…"


def render_answer(text: str) -> Markup:
    """Render a model's answer, with each citation such as [2] as a link to that source."""
    return Markup(_CITATION.sub(r'<a href="#source-\1">[\1]</a>', str(render_inline(text))))


def _render_with_parser(parser: MarkdownIt, text: str) -> Markup:
    return Markup(parser.render(text)) if len(text) <= _MAX_PARSED_LENGTH else render_output(text)


@cache
def _list_languages() -> frozenset[str]:
    return frozenset(alias for _, aliases, _, _ in get_all_lexers(plugins=False) for alias in aliases) - {"raw"}


@cache
def _get_lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)


def _highlight_code(code: str, language: str, _: str) -> str:
    language = language.lower()
    if language in ("diff", "patch"):
        return render_diff(code)
    is_small = len(code) <= _MAX_CODE_LENGTH and max(map(len, code.split("\n"))) <= _MAX_CODE_LINE_LENGTH
    return highlight(code, _get_lexer(language), _FORMATTER) if is_small and language in _list_languages() else ""


def _render_image(_: RendererHTML, tokens: Sequence[Token], index: int, *__: Any) -> str:
    return f"""<span class="badge">image: {escape(tokens[index].content or "not loaded")}</span>"""


def _render_link(_: RendererHTML, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """Render a link, omitting `href` for file paths, which could match dashboard routes."""
    target = str(tokens[index].attrs["href"])
    attributes = 'href="{}" rel="noreferrer nofollow" target="_blank"' if _WEB_LINK.match(target) else 'title="{}"'
    return f"<a {attributes.format(escape(target))}>"


def _render_table_cell(_: RendererHTML, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """The default aligns with a style attribute, which the content security policy forbids."""
    cell = tokens[index]
    return f'<{cell.tag} class="number">' if cell.attrs.get("style") == "text-align:right" else f"<{cell.tag}>"


_PROMPT_PARSER = MarkdownIt("zero", {"highlight": _highlight_code}).enable(["fence", "backticks"])
_REPLY_PARSER = MarkdownIt("js-default", {"highlight": _highlight_code, "breaks": True, "maxNesting": 20})
for _name, _rule in {
    "image": _render_image,
    "link_open": _render_link,
    "th_open": _render_table_cell,
    "td_open": _render_table_cell,
}.items():
    _REPLY_PARSER.add_render_rule(_name, _rule)
