"""Reads the audit log that database triggers write."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from throughline.db.session import Session
from throughline.privacy.sanitize import sanitize_unicode


@dataclass(frozen=True)
class AuditEntry:
    """One row of the audit log."""

    at: datetime
    actor: str
    action: str
    entity: str
    entity_id: str
    # For each field, {"from": …, "to": …}, or "changed" for free text.
    changes: dict[str, Any]


@dataclass(frozen=True)
class AuditFilter:
    """Restrictions by entity type, actor and time range."""

    entities: tuple[str, ...] = ()
    actor: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def read_audit(
    db: Session,
    memory: str | None = None,
    limit: int | None = None,
    offset: int = 0,
    audit_filter: AuditFilter | None = None,
) -> list[AuditEntry]:
    """Return the latest entries in insertion order. `memory` filters by id, also for a forgotten memory."""
    audit_filter = audit_filter or AuditFilter()
    return db.fetch_rows(
        AuditEntry,
        """
        SELECT at, actor, action, entity, entity_id, changes FROM (
            SELECT * FROM audit WHERE (%(id)s::text IS NULL OR entity_id = %(id)s)
              AND coalesce(entity = ANY (%(entities)s), true) AND coalesce(actor = %(actor)s, true)
              AND coalesce(at >= %(since)s, true) AND coalesce(at < %(until)s, true)
            ORDER BY id DESC LIMIT %(limit)s OFFSET %(offset)s) latest
        ORDER BY id
        """,
        {
            "id": memory and db.resolve_id_prefix("audit", memory, "memory", "entity_id"),
            "limit": limit,
            "offset": offset,
            "entities": list(audit_filter.entities) or None,
            "actor": audit_filter.actor and sanitize_unicode(audit_filter.actor),
            "since": audit_filter.since,
            "until": audit_filter.until,
        },
    )


def list_audit_actors(db: Session) -> list[str]:
    """List the actors of the visible entries, by name."""
    return db.fetch_column("SELECT DISTINCT actor FROM audit ORDER BY actor")


def load_display_names(db: Session, ids: Collection[str]) -> dict[tuple[str, str], str]:
    """Return the display name of each visible row in `ids`, by (entity, id), for logs that store only ids."""
    query = """
        SELECT 'memory' AS entity, id::text, text::text AS name FROM memory_chunks WHERE id = ANY (%(ids)s)
        UNION ALL SELECT 'conversation', id, title FROM conversations WHERE id = ANY (%(ids)s)
        UNION ALL SELECT 'project', id, name FROM projects WHERE id = ANY (%(ids)s)
        UNION ALL SELECT 'handoff', id, name FROM handoffs WHERE id = ANY (%(ids)s)
        UNION ALL SELECT 'task', id, text FROM tasks WHERE id = ANY (%(ids)s)
        UNION ALL SELECT 'member', id, name FROM owners WHERE id = ANY (%(ids)s)
    """
    return {(row.entity, row.id): row.name for row in db.fetch_named(query, {"ids": list(ids)})}
