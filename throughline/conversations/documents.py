"""Renders conversations as documents to read: Markdown, or one self-contained HTML page."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape

from markdown_it import MarkdownIt

from throughline.conversations.queries import ConversationSummary
from throughline_adapters.contract import Message

SPEECH_KINDS = ("prompt", "reply")
# The policy blocks scripts and requests, so the page works offline and stored text cannot load anything.
_HTML_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="referrer" content="no-referrer">
<style>
:root { color-scheme: light dark; font: 16px/1.55 system-ui, sans-serif; }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
article + article { margin-top: 4rem; border-top: 1px solid #8886; }
article > h1 { font-size: 1.5rem; line-height: 1.25; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; font-size: .875rem; }
dd { margin: 0; }
dt, header, summary { color: light-dark(#555, #aaa); font-size: .875rem; }
summary { cursor: pointer; white-space: nowrap; overflow: hidden; text-overflow: ellipsis; }
section { margin: 1.25rem 0; }
section :is(h1, h2, h3) { font-size: 1.1rem; }
.prompt { padding: .75rem 1rem; border-radius: .5rem; background: #4a7dff1f; }
.prompt > div, pre { white-space: pre-wrap; }
pre { padding: .75rem; border-radius: .5rem; background: #8882; font-size: .8125rem; }
table { border-collapse: collapse; }
td, th { padding: .25rem .5rem; border: 1px solid #8886; }
</style>
"""
_MAX_PARSED_LENGTH = 100_000
_MAX_PREVIEW_LENGTH = 120
# This preset escapes raw HTML and rejects `javascript:` links.
_REPLY_PARSER = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}).disable("image")


@dataclass(frozen=True)
class ExportedConversation:
    """A conversation with its sub-agents and the messages to render."""

    summary: ConversationSummary
    subagents: list[ConversationSummary]
    messages: Iterable[Message]


def render_markdown(conversations: Iterable[ExportedConversation]) -> Iterator[str]:
    """Yield `conversations` as Markdown. Stored text is escaped or fenced, so it cannot become markup."""
    for conversation in conversations:
        yield f"# {_escape_markdown(conversation.summary.title or 'Untitled')}\n\n"
        yield from (f"- {name}: {_escape_markdown(value)}\n" for name, value in _list_metadata(conversation))
        for message in conversation.messages:
            yield f"\n## {_escape_markdown(_format_heading(message))}\n\n{_format_code_block(message)}\n"
        yield "\n"


def render_html(title: str, conversations: Iterable[ExportedConversation]) -> Iterator[str]:
    """Yield `conversations` as one HTML page, in which all messages but prompts and replies are collapsed."""
    yield f"{_HTML_HEAD}<title>{escape(title)}</title></head><body>\n"
    for conversation in conversations:
        summary = conversation.summary
        yield f'<article id="{summary.id}"><h1>{escape(summary.title or "Untitled")}</h1>\n<dl>'
        yield from (f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in _list_metadata(conversation))
        yield "</dl>\n"
        yield from map(_render_html_message, conversation.messages)
        yield "</article>\n"
    yield "</body></html>\n"


def _list_metadata(conversation: ExportedConversation) -> list[tuple[str, str]]:
    summary = conversation.summary
    fields = [
        ("Tool", summary.tool),
        ("Project", summary.project),
        ("Directory", summary.cwd),
        ("Branch", summary.branch),
        ("Started", f"{summary.started_at:%Y-%m-%d %H:%M} UTC"),
        ("Id", summary.id),
        ("Sub-agent of", summary.parent_id if summary.relation == "subagent" else None),
        *(("Sub-agent", f"{subagent.title or 'Untitled'} ({subagent.id})") for subagent in conversation.subagents),
    ]
    return [(name, value) for name, value in fields if value]


def _render_html_message(message: Message) -> str:
    heading = escape(_format_heading(message))
    if message.kind not in SPEECH_KINDS:
        preview = escape(message.text[:_MAX_PREVIEW_LENGTH].strip().partition("\n")[0])
        return f"<details><summary>{heading} · {preview}</summary><pre>{escape(message.text)}</pre></details>\n"
    is_markdown = message.kind == "reply" and len(message.text) <= _MAX_PARSED_LENGTH
    body = _REPLY_PARSER.render(message.text) if is_markdown else f"<div>{escape(message.text)}</div>"
    return f'<section class="{message.kind}"><header>{heading}</header>{body}</section>\n'


def _format_heading(message: Message) -> str:
    has_time = message.at is not None and not message.at_guessed
    parts = [
        message.kind.replace("_", " ").capitalize(),
        message.tool_name,
        ", ".join(message.files) if message.action == "edit" else None,
        f"exit code {message.exit_code}" if message.exit_code else "failed" if message.failed else None,
        "no longer in its source" if message.gone else None,
        f"{datetime.fromtimestamp(message.at or 0, UTC):%Y-%m-%d %H:%M:%S} UTC" if has_time else None,
    ]
    return " · ".join(filter(None, parts))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~|$!]", r"\\\g<0>", " ".join(text.split()))


def _format_code_block(message: Message) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", message.text))])
    language = {"run": "sh", "edit": "diff"}.get(message.action or "", "text")
    return f"{fence}{language}\n{message.text}\n{fence}"
