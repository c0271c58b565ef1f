"""Changes stored text wherever it is, and rebuilds what derives from it."""

from collections.abc import Callable, Iterable

from psycopg import sql

from throughline.db.session import UnscopedSession
from throughline.memory.store import compute_memory_terms
from throughline.search.indexing.passages import rebuild_passages

_PROSE_COLUMNS = """
    SELECT table_name::text, column_name::text, ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = quote_ident(table_name)::regclass) AS table_columns
    FROM information_schema.columns
    JOIN pg_tables ON (schemaname, tablename) = (table_schema, table_name)
    WHERE domain_name = 'prose' AND table_schema = current_schema() AND is_generated = 'NEVER'
"""
# How to tell that a row is one owner's, by the first of these columns that its table has.
_OWNER_CONDITIONS = {
    "owner_id": "owner_id = %(owner)s",
    "memory_id": "memory_id IN (SELECT id FROM memory_chunks WHERE owner_id = %(owner)s)",
    "conversation_id": "conversation_id IN (SELECT id FROM conversations WHERE owner_id = %(owner)s)",
    "later_id": "%(owner)s IN (SELECT owner_id FROM memory_chunks WHERE id IN (earlier_id, later_id))",
}
_ADMIN_CONDITION = "granted_projects() IS NULL"


def rewrite_messages(db: UnscopedSession, messages: Iterable[tuple[str, int, str]]) -> int:
    """Store each (conversation id, position, text) in `messages`, rebuild their passages, and return the count."""
    positions: dict[str, list[int]] = {}
    for conversation_id, position, text in messages:
        db.execute(
            "UPDATE messages SET text = %s, digest = 0 WHERE conversation_id = %s AND position = %s",
            [text, conversation_id, position],
        )
        positions.setdefault(conversation_id, []).append(position)
    for conversation_id, changed_positions in positions.items():
        rebuild_passages(db, conversation_id, changed_positions)
    return sum(map(len, positions.values()))


def rewrite_prose_columns(
    db: UnscopedSession, transform: Callable[[str], str], like_pattern: str = "%", owner: str | None = None
) -> None:
    """Apply `transform` to each `prose` value and earlier memory wording that matches `like_pattern`, ignoring case.

    With `owner`, only that owner's rows change.
    """
    _remove_list_items(db, transform, like_pattern, owner)
    _remove_memory_questions(db, transform, like_pattern, owner)
    params = {"pattern": like_pattern, "owner": owner}
    for row in db.fetch_named(_PROSE_COLUMNS):
        table, column = row.table_name, row.column_name
        condition = (
            next((_OWNER_CONDITIONS[name] for name in _OWNER_CONDITIONS if name in row.table_columns), _ADMIN_CONDITION)
            if owner
            else "true"
        )
        names = {"table": sql.Identifier(table), "column": sql.Identifier(column), "condition": sql.SQL(condition)}
        select = sql.SQL("SELECT DISTINCT {column} FROM {table} WHERE {column} ILIKE %(pattern)s AND {condition}")
        update = sql.SQL("UPDATE {table} SET {column} = %(new)s WHERE {column} = %(old)s AND {condition}")
        for text in db.fetch_column(select.format(**names), params):
            if (new_text := transform(text)) != text:
                db.execute(update.format(**names), params | {"new": new_text, "old": text})
                if (table, column) == ("memory_chunks", "text"):
                    _update_terms(db, new_text)
    select_versions = sql.SQL(
        "SELECT id, was ->> %(field)s AS text FROM memory_versions WHERE was ->> %(field)s ILIKE %(pattern)s AND {}"
    ).format(sql.SQL(_OWNER_CONDITIONS["memory_id"] if owner else "true"))
    for field in ("text", "body"):
        for version in db.fetch_named(select_versions, params | {"field": field}):
            if (new_text := transform(version.text)) != version.text:
                db.execute(
                    "UPDATE memory_versions SET was = was || jsonb_build_object(%s::text, %s::text) WHERE id = %s",
                    [field, new_text, version.id],
                )


def _remove_memory_questions(
    db: UnscopedSession, transform: Callable[[str], str], like_pattern: str, owner: str | None
) -> None:
    """Remove each current or earlier question of a memory that `transform` would change, with its terms and vector."""
    query = t"""
        SELECT m.id, m.text, m.tags, asked.question FROM memory_chunks m, LATERAL (
            SELECT m.question UNION SELECT was ->> 'question' FROM memory_versions WHERE memory_id = m.id) AS asked
        WHERE m.extractor = 'llm' AND asked.question ILIKE {like_pattern} AND m.owner_id = coalesce({owner}, m.owner_id)
    """
    for row in db.fetch_named(query):
        if transform(row.question) != row.question:
            terms = compute_memory_terms(row.text, row.tags)
            db.execute(t"UPDATE memory_chunks SET question = NULL, terms = {terms} WHERE id = {row.id}")
            db.execute(t"UPDATE memory_chunks SET reflected_in = NULL WHERE id = {row.id}")
            db.execute(t"UPDATE memory_versions SET was = was - 'question' WHERE memory_id = {row.id}")
            db.execute(t"DELETE FROM memory_vectors WHERE memory_id = {row.id}")


def _remove_list_items(
    db: UnscopedSession, transform: Callable[[str], str], like_pattern: str, owner: str | None
) -> None:
    """Remove each current or earlier tag, path and command of a memory that `transform` would change."""
    for column in ("tags", "paths", "commands"):
        current_query = t"""
            SELECT id, text, {column:i} AS items FROM memory_chunks
            WHERE {column:i} <> '{{}}' AND array_to_string({column:i}, ' ') ILIKE {like_pattern}
              AND owner_id = coalesce({owner}, owner_id)
        """
        for row in db.fetch_named(current_query):
            if (items := [item for item in row.items if transform(item) == item]) != row.items:
                db.execute(t"UPDATE memory_chunks SET {column:i} = {items} WHERE id = {row.id}")
                if column == "tags":
                    _update_terms(db, row.text)
        # This includes the versions that the updates above have just recorded.
        earlier_query = t"""
            SELECT v.id, was -> {column}::text AS items FROM memory_versions v JOIN memory_chunks m ON m.id = memory_id
            WHERE was ? {column} AND owner_id = coalesce({owner}, owner_id)
        """
        for row in db.fetch_named(earlier_query):
            if any(transform(item) != item for item in row.items):
                db.execute(t"UPDATE memory_versions SET was = was - {column}::text WHERE id = {row.id}")


def _update_terms(db: UnscopedSession, text: str) -> None:
    """Recompute the search terms of the memories whose text is `text`."""
    for row in db.fetch_named(t"SELECT id, tags, question FROM memory_chunks WHERE text = {text}"):
        terms = compute_memory_terms(text, row.tags, row.question)
        db.execute(t"UPDATE memory_chunks SET terms = {terms} WHERE id = {row.id}")
