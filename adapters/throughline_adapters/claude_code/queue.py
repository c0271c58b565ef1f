"""Recovers prompts that were typed during a turn and that Claude Code recorded only in `queue-operation` rows."""

from msgspec import Struct

from throughline_adapters.claude_code.schemas import Row
from throughline_adapters.content_keys import compute_fingerprint
from throughline_adapters.speech import split_injected_text
from throughline_adapters.times import parse_timestamp

_MAX_ENTRIES = 100


class Entry(Struct, array_like=True):
    """A queued prompt. It is kept in the bookmark, so it holds a line number and no text."""

    line: int
    digest: str
    is_command: bool


class Queue(Struct):
    """Tracks queued prompts. A dequeued prompt becomes a `user` row; a removed one joins the running turn."""

    waiting: list[Entry] = []
    absorbed: list[Entry] = []
    # The client writes queue operations at once and other rows later, so only timestamps order the two.
    absorbed_at: float | None = None

    def apply_operation(self, row: Row, line: int) -> None:
        """Applies one `queue-operation` row."""
        text = get_typed_text(row)
        digest = compute_fingerprint(text)
        if row.operation == "enqueue" and text:
            is_command = text.startswith("/") and "/" not in text.split()[0][1:]
            self.waiting = [*self.waiting[1 - _MAX_ENTRIES :], Entry(line, digest, is_command)]
        elif row.operation == "dequeue":
            del self.waiting[:1]
        elif row.operation == "popAll":  # moved back to the editor
            self.waiting = []
        elif row.operation == "remove":
            # Older versions do not name the entry; they absorb all prompts and leave the commands.
            removed = [
                entry for entry in self.waiting if (entry.digest == digest if row.content else not entry.is_command)
            ]
            self.waiting = [entry for entry in self.waiting if entry not in removed]
            if removed and (row.reason is None or str(row.reason).startswith("absorbed")):
                self.absorbed_at = parse_timestamp(row.timestamp)
                self.absorbed += removed

    def mark_delivered(self, text: str, *, is_queued: bool) -> None:
        """Drops the entry for a prompt that has a row of its own. `is_queued`: the row says that it was queued."""
        digest = compute_fingerprint(split_injected_text(text)[0])
        for entries in (self.absorbed, self.waiting if is_queued else []):
            if matches := [entry for entry in entries if entry.digest == digest]:
                entries.remove(matches[0])
                return
        if is_queued:
            del self.absorbed[:1]  # the client expanded its text

    def take_absorbed(self, responded_at: float | None) -> list[Entry]:
        """Return the prompts that were absorbed before the model's response at `responded_at` and got no row."""
        if responded_at and self.absorbed_at and responded_at < self.absorbed_at:
            return []
        absorbed, self.absorbed = self.absorbed, []
        return absorbed


def get_typed_text(row: Row) -> str:
    """Return the content of a `queue-operation` row, or "" if it is a notification."""
    blocks = row.content if isinstance(row.content, list) else [row.content]
    texts = [block.get("text") if isinstance(block, dict) else block for block in blocks]
    text = "\n".join(part for part in texts if isinstance(part, str)).strip()
    return "" if text.startswith("{") else split_injected_text(text)[0]
