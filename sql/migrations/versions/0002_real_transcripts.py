"""Provenance, project identity, erasure and access rules: one SQL file per subject, in name order."""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    cursor = op.get_bind().connection.cursor()
    for part in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        cursor.execute(part.read_text(encoding="utf-8"))
