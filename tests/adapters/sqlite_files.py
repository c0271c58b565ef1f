"""Writes the small SQLite stores of the adapters' tests."""

import json
import sqlite3
from contextlib import closing


def insert_rows(path, table, *rows):
    """Insert `rows`, creating the table and columns as needed. Lists and objects are stored as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        for row in rows:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({next(iter(row))} UNIQUE ON CONFLICT REPLACE)")
            existing = {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}
            for name in row.keys() - existing:
                db.execute(f"ALTER TABLE {table} ADD {name}")
            values = [json.dumps(value) if isinstance(value, dict | list) else value for value in row.values()]
            db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)
    return path


def execute_statement(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)
