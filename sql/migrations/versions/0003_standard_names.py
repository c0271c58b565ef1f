"""Renames internal tables, columns, constraints, triggers and functions to standard terms."""

from pathlib import Path

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    cursor = op.get_bind().connection.cursor()
    for part in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        cursor.execute(part.read_text(encoding="utf-8"))
