"""Loads the exchange around a passage: its turn's prompt, final reply and commit messages, and the adjacent turns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from throughline.db.ids import MAX_POSITION
from throughline.db.session import Session
from throughline.search.retrieval.excerpts import ExchangePart
from throughline.search.retrieval.hits import Passage
from throughline.search.retrieval.query import Filters

_MAX_MESSAGE_LENGTH = 5000
_MAX_COMMIT_COUNT = 3
# In a prompt that answers the agent's question, these lines are the agent's words.
_QUOTED_LINE = re.compile(r"^> ?(.*)", re.MULTILINE)


class Exchange(NamedTuple):
    """The texts of one turn, in chronological order."""

    conversation_id: str
    # Identifies the turn within its conversation. It is -1 before the first prompt.
    prompt_position: int
    next_prompt_position: int | None
    parts: list[ExchangePart]


@dataclass(frozen=True)
class _Turn:
    prompt_position: int
    next_prompt_position: int | None
    # The time of the prompt, if there is one, and of the final reply, which defaults to the prompt's.
    started_at: datetime | None
    ended_at: datetime | None
    origin: str | None
    is_rewound: bool
    prompt: str
    reply_position: int | None
    reply: str
    commit_messages: list[bytes]


def load_exchanges(db: Session, passages: Sequence[Passage]) -> list[Exchange]:
    """Return the exchange that contains each of `passages`."""
    turns = _load_turns(db, [(passage.origin.conversation_id, passage.position) for passage in passages])
    return [_build_exchange(turn, passage) for turn, passage in zip(turns, passages, strict=True)]


def add_adjacent_turns(db: Session, exchanges: Sequence[Exchange], filters: Filters) -> list[list[ExchangePart]]:
    """Return each exchange's parts, between the prompts and final replies of its previous and next turns.

    A question is often settled or corrected one turn away from the match. A turn is omitted if it is itself among
    `exchanges`, was rewound, or is outside the time range of `filters`.
    """
    requests = [
        (index, offset, (exchange.conversation_id, position))
        for index, exchange in enumerate(exchanges)
        for offset, position in ((-1, exchange.prompt_position - 1), (1, exchange.next_prompt_position))
        if position is not None and position >= 0
    ]
    turns = _load_turns(db, [key for _, _, key in requests], max_commit_count=0)
    included_keys = {(exchange.conversation_id, exchange.prompt_position) for exchange in exchanges}
    parts_by_exchange = [exchange.parts for exchange in exchanges]
    for (index, offset, (conversation_id, _)), turn in zip(requests, turns, strict=True):
        if (
            (conversation_id, turn.prompt_position) in included_keys
            or turn.is_rewound
            or not _is_in_range(turn, filters)
        ):
            continue
        parts = [part._replace(turn_offset=offset) for part in _bracket_quoted_lines(_list_turn_parts(turn))]
        parts_by_exchange[index] = parts + parts_by_exchange[index] if offset < 0 else parts_by_exchange[index] + parts
    return parts_by_exchange


def _is_in_range(turn: _Turn, filters: Filters) -> bool:
    if turn.started_at is None or turn.ended_at is None:
        return False
    return filters.includes_time(turn.started_at) and filters.includes_time(turn.ended_at)


def _load_turns(db: Session, keys: Sequence[tuple[str, int]], max_commit_count: int = _MAX_COMMIT_COUNT) -> list[_Turn]:
    """Return the turn that contains each (conversation id, message position) in `keys`."""
    if not keys:
        return []
    conversation_ids, positions = map(list, zip(*keys, strict=True))
    # One more character than is used shows whether a message continues.
    query = t"""
        SELECT turn.start AS prompt_position, nullif(turn.stop, {MAX_POSITION:l}) AS next_prompt_position,
               prompt.at AS started_at, coalesce(reply.at, prompt.at) AS ended_at,
               prompt.origin, prompt.rewound IS TRUE AS is_rewound,
               coalesce(left(prompt.text, {_MAX_MESSAGE_LENGTH + 1:l}), '') AS prompt, reply.position AS reply_position,
               coalesce(left(reply.text, {_MAX_MESSAGE_LENGTH + 1:l}), '') AS reply,
               ARRAY(
                   SELECT (SELECT substring(convert_to(m.text, 'UTF8') FROM p.start + 1 FOR p.stop - p.start)
                           FROM messages m WHERE (m.conversation_id, m.position) = (hit.id, p.position))
                   FROM passages p
                   WHERE conversation_id = hit.id AND kind = 'commit' AND position > turn.start AND position < turn.stop
                   ORDER BY position, piece LIMIT {max_commit_count:l}) AS commit_messages
        FROM unnest({conversation_ids}::text[], {positions}::int[]) WITH ORDINALITY AS hit (id, position, index)
        LEFT JOIN LATERAL (
            SELECT * FROM messages WHERE conversation_id = hit.id AND kind = 'prompt' AND position <= hit.position
            ORDER BY position DESC LIMIT 1) prompt ON true
        CROSS JOIN LATERAL (
            SELECT coalesce(prompt.position, -1) AS start, coalesce((
                SELECT position FROM messages
                WHERE conversation_id = hit.id AND kind = 'prompt' AND position > hit.position
                ORDER BY position LIMIT 1), {MAX_POSITION:l}) AS stop OFFSET 0) turn
        LEFT JOIN LATERAL (
            SELECT * FROM messages
            WHERE conversation_id = hit.id AND kind = 'reply' AND position > turn.start AND position < turn.stop
            ORDER BY position DESC LIMIT 1) reply ON true
        ORDER BY hit.index
    """
    return db.fetch_with_generic_plan(_Turn, query, binary=True)


def _list_turn_parts(turn: _Turn) -> list[ExchangePart]:
    prompt_kind = turn.origin if turn.origin in ("answer", "program") else "prompt"
    commits = [ExchangePart("commit", message.decode(errors="ignore")) for message in turn.commit_messages if message]
    return [_truncate_message(prompt_kind, turn.prompt), *commits, _truncate_message("reply", turn.reply)]


def _build_exchange(turn: _Turn, passage: Passage) -> Exchange:
    parts = _list_turn_parts(turn)
    matched = ExchangePart(
        parts[0].kind if passage.kind == "prompt" else passage.kind,
        passage.text,
        range(len(passage.text)),
        passage.omits_start,
        passage.omits_end,
    )
    for index, part in enumerate(parts):
        if part.kind == matched.kind and (start := part.text.find(matched.text)) >= 0:
            parts[index] = part._replace(matched_range=range(start, start + len(matched.text)))
            break
    else:
        follows_reply = turn.reply_position is not None and passage.position >= turn.reply_position
        parts.insert(len(parts) if follows_reply else 1, matched)
    return Exchange(
        passage.origin.conversation_id, turn.prompt_position, turn.next_prompt_position, _bracket_quoted_lines(parts)
    )


def _bracket_quoted_lines(parts: list[ExchangePart]) -> list[ExchangePart]:
    return [
        part._replace(text=_QUOTED_LINE.sub(r"[\1]", part.text)) if part.kind == "answer" else part for part in parts
    ]


def _truncate_message(kind: str, text: str) -> ExchangePart:
    if len(text) <= _MAX_MESSAGE_LENGTH:
        return ExchangePart(kind, text)
    return ExchangePart(kind, text[: max(text.rfind(" "), 0) or _MAX_MESSAGE_LENGTH], omits_end=True)
