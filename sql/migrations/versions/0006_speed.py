"""Lets search cache vectors, and indexes what the history pages read."""

from pathlib import Path

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    cursor = op.get_bind().connection.cursor()
    # Postgres cannot alter a table that has deferred checks pending, as after an earlier revision updated its rows.
    cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
    for part in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        cursor.execute(part.read_text(encoding="utf-8"))
