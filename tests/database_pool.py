"""Migrated databases that tests reuse: emptying one takes a fraction of the time of cloning the template."""

import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import count

import psycopg
from psycopg.conninfo import make_conninfo

_TERMINATE_BACKENDS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s AND pid <> ALL (%s)"
# It changes when an object is created, dropped, replaced or granted. 16384 is the first OID of a user's object.
_SCHEMA_FINGERPRINT = """
    SELECT md5(concat(
        ARRAY(SELECT (oid, relname, relnatts, relrowsecurity, relacl) FROM pg_class WHERE oid >= 16384 ORDER BY oid),
        ARRAY(SELECT (oid, tgenabled) FROM pg_trigger ORDER BY oid),
        ARRAY(SELECT (oid, xmin) FROM pg_constraint WHERE oid >= 16384 ORDER BY oid),
        ARRAY(SELECT (oid, xmin) FROM pg_proc WHERE oid >= 16384 ORDER BY oid),
        ARRAY(SELECT (oid, xmin) FROM pg_policy ORDER BY oid),
        ARRAY(SELECT (oid, xmin) FROM pg_namespace ORDER BY oid),
        ARRAY(SELECT version_num FROM alembic_version)))
"""
_WRITTEN_TABLES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind = 'r' AND oid >= 16384 AND relname <> 'alembic_version' AND pg_relation_size(oid) > 0
"""
_RESTORE_INITIAL_STATE = """
    INSERT INTO owners VALUES ('local', 'local');
    SELECT setval(seqrelid, seqstart, false) FROM pg_sequence;
    DELETE FROM pg_statistic WHERE starelid >= 16384;
    UPDATE pg_class SET relpages = 0, reltuples = -1 WHERE relkind = 'r' AND oid >= 16384 AND reltuples >= 0
"""


class DatabasePool:
    """Lends clones of the database `template_name`. A clone whose schema was changed is dropped on return.

    Each clone keeps some connections open between tests, because a new backend must first read the catalog.
    """

    def __init__(self, server_conninfo, template_name):
        self._server_conninfo, self._template_name = server_conninfo, template_name
        self._admin = psycopg.connect(server_conninfo, autocommit=True)
        self._idle_names, self._numbers = [], count()
        self._spare_connections = defaultdict(list)
        self._fingerprint = None

    @contextmanager
    def borrow_database(self):
        """Yield the conninfo of a database in the template's state."""
        name = self._idle_names.pop() if self._idle_names else self._clone_template()
        yield make_conninfo(self._server_conninfo, dbname=name)
        spare_pids = [connection.info.backend_pid for connection in self._spare_connections[name]]
        while self._admin.execute(_TERMINATE_BACKENDS, [name, spare_pids]).rowcount:
            time.sleep(0.002)
        with self.borrow_connection(name) as connection:
            if _read_fingerprint(connection) == self._fingerprint:
                _empty_tables(connection)
                self._idle_names.append(name)
                return
        self._close_spare_connections(name)
        self._admin.execute(f"DROP DATABASE {name} (FORCE)")

    @contextmanager
    def borrow_connection(self, name):
        """Yield an autocommit connection to the database `name`, and keep it for a later test if it is still usable."""
        spares = self._spare_connections[name]
        while spares and not _reset_session(spares[-1]):
            spares.pop().close()
        connection = spares.pop() if spares else psycopg.connect(self._server_conninfo, dbname=name, autocommit=True)
        yield connection
        if _reset_session(connection):
            spares.append(connection)
        else:
            connection.close()

    def close(self):
        for name in list(self._spare_connections):
            self._close_spare_connections(name)
        self._admin.close()

    def _clone_template(self):
        name = f"test_{next(self._numbers)}"
        self._admin.execute(f"CREATE DATABASE {name} TEMPLATE {self._template_name}")
        with self.borrow_connection(name) as connection:
            self._fingerprint = _read_fingerprint(connection)
        return name

    def _close_spare_connections(self, name):
        for connection in self._spare_connections.pop(name):
            connection.close()


def _reset_session(connection):
    """Undo a test's changes to the session, and return whether `connection` is still usable."""
    try:
        connection.rollback()
        connection.autocommit = True
        connection.execute("RESET ROLE; RESET ALL; UNLISTEN *; DISCARD TEMP; SELECT pg_advisory_unlock_all()")
    except psycopg.Error:
        return False
    return True


def _read_fingerprint(connection):
    try:
        return connection.execute(_SCHEMA_FINGERPRINT).fetchone()
    except psycopg.errors.UndefinedTable:
        return None


def _empty_tables(connection):
    tables = [name for (name,) in connection.execute(_WRITTEN_TABLES)]
    # The role disables foreign keys and every trigger but the audit's.
    connection.execute(
        "SET session_replication_role = replica; ALTER TABLE audit DISABLE TRIGGER append_only;"
        + "".join(f"DELETE FROM {table};" for table in tables)
        + "ALTER TABLE audit ENABLE ALWAYS TRIGGER append_only"
    )
    # Truncating the files makes the next test's rows lie in insertion order. TRUNCATE itself is as slow as a clone.
    connection.execute(f"VACUUM (SKIP_DATABASE_STATS) {', '.join(tables)}")
    connection.execute(_RESTORE_INITIAL_STATE)
