"""The first schema, one SQL file per subject."""

from pathlib import Path

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    cursor = op.get_bind().connection.cursor()
    for part in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        cursor.execute(part.read_text(encoding="utf-8"))
