"""CSV export, with protection against formula injection."""

import csv
import io
import re
from collections.abc import Sequence

import msgspec
from starlette.responses import Response

# Where the list separator is a semicolon or a tab, a spreadsheet may start a new cell inside ours.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[^\S\t\r\n]*+\"*+[=+\-@＝＋－＠])|^(?=[\t\r])")


def build_csv_response(items: Sequence[object]) -> Response:
    """Return `items` as CSV with one column per dataclass field. Nested values are encoded as JSON."""
    rows = msgspec.to_builtins(items)
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([list(row) for row in rows[:1]])
    writer.writerows(map(_format_cell, row.values()) for row in rows)
    # Without the byte order mark, Excel does not read it as UTF-8.
    return Response(
        buffer.getvalue().encode("utf-8-sig"),
        media_type="text/csv",
        headers={"Content-Disposition": 'attachment; filename="throughline.csv"'},
    )


def _format_cell(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        value = msgspec.json.encode(value).decode()
    return _FORMULA_START.sub(r"\1'", value) if isinstance(value, str) else value
