"""Converts the local classifier's findings in a digest to memories."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from throughline.inference.classifier.encoding import Role
from throughline.inference.classifier.service import ACTIVE_CONFIDENCE, Finding, Turn
from throughline.memory.approval import requires_approval
from throughline.memory.extraction.digest import DigestEntry, Source
from throughline.memory.schemas import USER_ONLY_CATEGORIES
from throughline.memory.store import NewMemory, Quote
from throughline.text.provenance import get_typed_text, mask_untyped_text

# Plans are omitted: they specify one task.
_ROLES: dict[Source, Role] = {"prompt": "user", "answer": "answer", "reply": "assistant", "commit": "commit"}
# Only the head and the tail of a longer message are classified.
_HEAD_LENGTH, _TAIL_LENGTH = 12_000, 2_000


class TurnClassifier(Protocol):
    def read(self, turns: Sequence[Turn]) -> list[list[Finding]]: ...


def classify_entries(classifier: TurnClassifier, entries: Sequence[DigestEntry]) -> Iterator[NewMemory]:
    """Yield a memory for each finding. Below ACTIVE_CONFIDENCE it is a proposal."""
    entries = [entry for entry in entries if entry.source in _ROLES]
    for entry, findings in zip(entries, classifier.read(list(map(build_turn, entries))), strict=True):
        for finding in findings:
            if _has_authority(entry, finding):
                yield _build_memory(entry, finding)


def build_turn(entry: DigestEntry) -> Turn:
    """Return what the classifier reads of `entry`, which must not be a plan."""
    text = get_typed_text(entry.text, entry.origin) if entry.source == "prompt" else entry.text
    previous = _clip_middle(entry.previous.text) if entry.previous and entry.source == "prompt" else None
    return Turn(_ROLES[entry.source], _clip_middle(text), previous)


def _has_authority(entry: DigestEntry, finding: Finding) -> bool:
    """Return whether the user typed the quote, or, for an agent's text, whether an agent may state the category."""
    if entry.is_from_user:
        return finding.quote in mask_untyped_text(entry.text, entry.origin)
    return finding.category not in USER_ONLY_CATEGORIES


def _build_memory(entry: DigestEntry, finding: Finding) -> NewMemory:
    quotes = [Quote(entry.message_id, finding.quote)]
    if finding.previous_quote and entry.previous:
        quotes.append(Quote(entry.previous.message_id, finding.previous_quote))
    memory = NewMemory(
        finding.text,
        finding.category,
        "person" if entry.is_from_user else "agent",
        "active" if finding.confidence >= ACTIVE_CONFIDENCE else "proposed",
        finding.confidence,
        conversation_id=entry.conversation_id,
        quotes=quotes,
        extractor="classifier",
    )
    return replace(memory, status="proposed") if requires_approval(memory) else memory


def _clip_middle(text: str) -> str:
    if len(text) <= _HEAD_LENGTH + _TAIL_LENGTH:
        return text
    head, tail = text[:_HEAD_LENGTH].rpartition("\n")[0], text[-_TAIL_LENGTH:].partition("\n")[2]
    return f"{head or text[:_HEAD_LENGTH]}\n\n{tail}"
