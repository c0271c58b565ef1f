"""Terminal output. Escape sequences are removed here, so stored text cannot control the terminal."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import TextIO

from throughline.daemon.forwarding import get_terminal_width, should_use_colour

# Text, or text and a Rich style.
StyledText = str | tuple[str, str]

_CONTROL_CHARACTERS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal:
    """Writes results to `out`, and notices and progress to `err`."""

    def __init__(self, out: TextIO, err: TextIO, *, colour: bool | None = None, width: int | None = None) -> None:
        self.out, self.err = out, err
        self.has_colour = should_use_colour(out.isatty()) if colour is None else colour
        self._width = width or (get_terminal_width() if out.isatty() else None)

    def print_json(self, value: object) -> None:
        """Print `value` as one line of JSON."""
        import msgspec

        try:
            text = msgspec.json.encode(value).decode()
        except UnicodeEncodeError:  # a path or an argument whose bytes are not UTF-8
            text = json.dumps(msgspec.to_builtins(value))
        print(text, file=self.out, flush=True)

    def print_line(self, *parts: StyledText) -> None:
        """Print `parts` as one styled line."""
        self.out.write("".join(map(self._render_text, parts)).expandtabs() + "\n")
        self.out.flush()

    def print_notice(self, text: str) -> None:
        """Print `text` to the error stream."""
        self.err.write(escape_control_characters(text) + "\n")

    def print_table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: int = 0) -> None:
        """Print a table. The last `numbers` columns are right-aligned; rows are truncated to the terminal width."""
        from rich.cells import cell_len, set_cell_size

        cells = [
            [" ".join(escape_control_characters("" if cell is None else str(cell)).split()) for cell in row]
            for row in rows
        ]
        widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
        for row, style in [(headings, "bold"), *((row, "") for row in cells)]:
            padded = [(cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True)]
            text_column_count = len(row) - numbers
            line = "  ".join(
                cell + padding if index < text_column_count else padding + cell
                for index, (cell, padding) in enumerate(padded)
            ).rstrip()
            if self._width and cell_len(line) > self._width:
                line = set_cell_size(line, self._width - 1) + "…"
            self.print_line((line, style))

    @contextmanager
    def show_progress(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """Show a progress bar, and yield a callback that takes `(completed, total)`."""
        with self.show_step_progress() as update_progress:
            yield partial(update_progress, label)

    @contextmanager
    def show_step_progress(self) -> Iterator[Callable[[str, int, int], None]]:
        """Yield a callback that takes `(step, completed, total)`. On a TTY, each step gets a bar and an estimate."""
        if not self.err.isatty():
            yield lambda step, completed, total: None
            return
        from rich.console import Console
        from rich.progress import Progress

        # There is no refresh thread, so that the work may fork. Steps take turns, so a rate must span several turns.
        console = Console(file=self.err)
        with Progress(console=console, transient=True, auto_refresh=False, speed_estimate_period=600) as bars:
            placeholder, task_ids = bars.add_task("Starting", total=None), {}

            def update_progress(step: str, completed: int, total: int) -> None:
                if step not in task_ids:
                    bars.update(placeholder, visible=False)
                    task_ids[step] = bars.add_task(step, total=total, completed=completed)
                # Passing a new total would reset the estimate.
                task = next(task for task in bars.tasks if task.id == task_ids[step])
                task.total, task.finished_time = total, None
                bars.update(task.id, completed=completed, refresh=True)

            yield update_progress

    def _render_text(self, part: StyledText) -> str:
        """Return `part` with the escape codes of its style. Rich's console takes longer to import than a search."""
        text, style = (part, "") if isinstance(part, str) else part
        text = escape_control_characters(text)
        if not (style and self.has_colour):
            return text
        from rich.style import Style

        return Style.parse(style).render(text)


def escape_control_characters(text: str) -> str:
    """Remove colour codes, control characters and bidirectional overrides from `text`."""
    return _CONTROL_CHARACTERS.sub("", text)


def format_timestamp(timestamp: datetime | None) -> str:
    """Format `timestamp` in the local time zone, or return "never" for None."""
    return timestamp.astimezone().strftime("%Y-%m-%d %H:%M") if timestamp else "never"
