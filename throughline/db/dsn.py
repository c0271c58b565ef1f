"""Builds the connection string of a workspace's database."""

import os
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from throughline.config import load_settings
from throughline.errors import InvalidInputError
from throughline.paths import get_socket_directory

USER = "throughline"
PORT = 5432
_CONNECT_SECONDS = 10


def get_external_url(home: Path) -> str | None:
    """Return the configured database URL, or None if the workspace uses the private server."""
    return os.environ.get("THROUGHLINE_DATABASE_URL") or load_settings(home).database_url


def get_direct_url(home: Path) -> str | None:
    """Return the configured URL that bypasses a connection pooler, if any."""
    return os.environ.get("THROUGHLINE_DIRECT_DATABASE_URL") or load_settings(home).direct_database_url


def build_external_conninfo(url: str) -> str:
    """Return the connection string for `url`, with a default connection timeout."""
    url = url.replace("postgresql+psycopg://", "postgresql://", 1)
    try:
        return make_conninfo(url, connect_timeout=conninfo_to_dict(url).get("connect_timeout", _CONNECT_SECONDS))
    except psycopg.ProgrammingError:
        # libpq's message would repeat the URL, password and all.
        raise InvalidInputError(
            "The database URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME."
        ) from None


def build_private_conninfo(home: Path) -> str:
    """Return the private server's connection string. It sets every parameter, so PG* variables cannot redirect it."""
    host = str(get_socket_directory(home)).replace("\\", "\\\\").replace("'", "\\'")
    return f"host='{host}' hostaddr='' port={PORT} user={USER} dbname=postgres sslmode=disable options=''"
