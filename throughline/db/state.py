"""Workspace-wide state, stored as JSON values by name."""

from typing import Any

from psycopg.types.json import Jsonb

from throughline.db.session import Session


def read_state(db: Session, name: str) -> Any:
    """Return the value stored under `name`, or None."""
    return db.fetch_value("SELECT value FROM workspace_state WHERE name = %s", [name])


def write_state(db: Session, name: str, value: object) -> None:
    """Store `value` as JSON under `name`."""
    db.execute(
        "INSERT INTO workspace_state VALUES (%s, %s) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [name, Jsonb(value)],
    )
