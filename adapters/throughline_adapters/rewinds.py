"""Finds the turns that the user rewound in an append-only log, which keeps them."""

from collections.abc import Container, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from throughline_adapters.contract import Message, Record
from throughline_adapters.jsonl import Lines

Role = Literal["prompt", "response", "other"]

_ROOT = 0


class _Location(NamedTuple):
    """A row's turn, and the line of the latest prompt or response among the row and its ancestors."""

    turn: int
    anchor_line: int


class TurnTree:
    """Groups rows that name their parent into turns. A turn is identified by the line number of its prompt.

    A prompt whose parent ends an earlier turn rewinds all turns after that one. A parent in the middle of an
    earlier turn is a stale link, which clients write on resume; it is treated like an unknown parent, as the tip.
    """

    def __init__(self, recent_ids: Iterable[str] = ()) -> None:
        """`recent_ids` are rows of the latest turn before the bookmark, when a read is resumed."""
        self._locations = dict.fromkeys(recent_ids, _Location(_ROOT, 0))
        self._lines_by_turn: dict[int, list[int]] = {}
        # The last anchor line of each turn that is not rewound, in order.
        self._live_turns = {_ROOT: 0}
        self._rewound_turns: set[int] = set()
        self._starts_at_root = False
        self._has_links = False
        self._is_concurrent = False
        # A resumed read cannot tell a missing parent from one before the bookmark.
        self.has_unresolved_parent = False

    def add_row(self, line: int, row_id: str, parent_id: str | None, role: Role) -> None:
        """Add the next row of the file."""
        if row_id in self._locations:
            return
        location = self._locations.get(parent_id or "")
        if location:
            self._has_links = True
        elif parent_id or role == "prompt":
            self.has_unresolved_parent = True
        if role == "prompt" and parent_id is None:
            if not self._locations and not self._lines_by_turn:
                self._starts_at_root = True
            elif self._starts_at_root and self._has_links:
                location = _Location(_ROOT, 0)
        turn, anchor_line = location or self._get_tip()
        if role == "prompt":
            if turn in self._rewound_turns:
                self._is_concurrent = True
            elif self._live_turns[turn] == anchor_line:
                while self._get_tip().turn != turn:
                    self._rewound_turns.add(self._live_turns.popitem()[0])
            elif parent_id:
                self._locations[parent_id] = self._get_tip()
            turn = anchor_line = self._live_turns[line] = line
        elif role == "response" and turn in self._live_turns:
            anchor_line = self._live_turns[turn] = line
        self._locations[row_id] = _Location(turn, anchor_line)
        self._lines_by_turn.setdefault(turn, []).append(line)

    def add_compaction(self) -> None:
        """Detaches all earlier rows, so that a link across the compaction is not taken for a rewind."""
        self._locations.clear()
        self._lines_by_turn.setdefault(_ROOT, [])
        self._starts_at_root = False

    def get_recent_ids(self, count: int = 16) -> list[str]:
        """Return the ids of the last `count` rows of the latest turn, for the bookmark."""
        latest_turn = self._get_tip().turn
        return [row_id for row_id, location in self._locations.items() if location.turn == latest_turn][-count:]

    def get_rewound_lines(self) -> set[int]:
        """Return no lines if two clients extended different branches, since neither branch was abandoned."""
        if self._is_concurrent:
            return set()
        return {line for turn in self._rewound_turns for line in self._lines_by_turn[turn]}

    def _get_tip(self) -> _Location:
        return _Location(*next(reversed(self._live_turns.items())))


def select_rewound(records: Iterable[Record], lines: Lines[Any], rewound_lines: Container[int]) -> Iterator[Message]:
    """Yields, marked as gone, the messages that `records` produces while `lines` is at one of `rewound_lines`."""
    for record in records:
        if isinstance(record, Message) and lines.number in rewound_lines:
            record.gone = True
            yield record
