"""Excerpts of messages for display: those around an evidence quote, and those of a search hit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from throughline.conversations.outline import ContextMessage, load_quote_contexts
from throughline.db.session import Session
from throughline.memory.schemas import Evidence
from throughline.search.retrieval.query import Query
from throughline.search.retrieval.snippets import find_highlights
from throughline.web.pages.markup import truncate_words

_MAX_CONTEXT_LENGTH = 180
_SPEAKERS = {"prompt": "User", "reply": "Agent", "tool_call": "Tool call", "tool_result": "Tool output"}


@dataclass(frozen=True)
class Excerpt:
    """Part of a message, with the ranges to highlight."""

    # "Quote" where only the quote may be read.
    speaker: str
    text: str
    highlights: Sequence[tuple[int, int]] = ()

    @property
    def is_markdown(self) -> bool:
        """Whether `text` is prose. A tool's input and output are shown verbatim."""
        return not self.speaker.startswith("Tool ")


def parse_search_excerpt(excerpt: str, query: Query | None = None) -> list[Excerpt]:
    """Split the `Speaker: text` lines of a hit's excerpt, and highlight the matches of `query`."""
    lines = (line.partition(": ") for line in excerpt.split("\n") if line)
    return [
        Excerpt(label.partition(" (")[0], text, find_highlights(text, query) if query else ())
        for label, _, text in lines
    ]


def build_evidence_excerpts(db: Session, evidence: Iterable[Evidence]) -> dict[Evidence, list[Excerpt]]:
    """Return the surrounding excerpts for each item of `evidence`."""
    quotes = {citation: (citation.conversation_id, citation.message_id, citation.quote) for citation in evidence}
    messages_by_quote = load_quote_contexts(db, list(quotes.values()))
    return {
        citation: _build_excerpts(citation, messages_by_quote.get((citation.message_id, citation.quote), []))
        for citation in quotes
    }


def _build_excerpts(citation: Evidence, messages: list[ContextMessage]) -> list[Excerpt]:
    results: list[Excerpt] = []
    is_after_quote = False
    for message in messages:
        speaker = _SPEAKERS.get(message.kind, message.kind.capitalize())
        if message.message_id == citation.message_id:
            before, quote, after = message.text.partition(citation.quote)
            before = _truncate_start(before)
            highlight = len(before), len(before) + len(quote)
            results.append(Excerpt(speaker, before + quote + _truncate_end(after), [highlight]))
            is_after_quote = True
        else:
            results.append(Excerpt(speaker, (_truncate_end if is_after_quote else _truncate_start)(message.text)))
    return results or [Excerpt("Quote", citation.quote, [(0, len(citation.quote))])]


def _truncate_end(text: str) -> str:
    return truncate_words(text, _MAX_CONTEXT_LENGTH)


def _truncate_start(text: str) -> str:
    return _truncate_end(text[::-1])[::-1]
