"""Every test gets a throwaway home directory and a clean environment, and may have a real, migrated database."""

import os
import shutil
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest
from anyio.from_thread import start_blocking_portal
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pytest_postgresql import factories

from tests.database_pool import DatabasePool
from tests.stub_classifier import StubClassifier
from tests.support import CLIRunner, Home
from throughline.db.dsn import PORT, USER, build_private_conninfo
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.erasure.redaction import RULES_VERSION_KEY
from throughline.inference.classifier.service import LocalClassifier
from throughline.paths import get_demo_directory, get_socket_directory
from throughline.privacy.redaction import RULES_VERSION

pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/*.py"))]

SERVER_HOME = Path(tempfile.mkdtemp(prefix="throughline-"))
# What downloads need; nothing else of the real environment reaches a test.
INHERITED_VARIABLE_PREFIXES = (
    "SSL_CERT_",
    "HF_HUB_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "THROUGHLINE_PG_BIN",
    "PYTEST_",
)
CACHE_DIRECTORY = os.environ.get("THROUGHLINE_CACHE") or str(Path(__file__).parent.parent / ".cache")
# Each has a test of 20 seconds or more. Started last, such a test would leave the other workers idle.
SLOW_MODULES = ("teams/test_outsider.py", "web/test_bad_requests.py", "daemon/test_service.py", "tests/test_image.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.as_posix().endswith(SLOW_MODULES))


def pytest_configure():
    inherited = {
        name: value for name, value in os.environ.items() if name.upper().startswith(INHERITED_VARIABLE_PREFIXES)
    }
    os.environ.clear()
    os.environ.update(
        inherited,
        HOME=str(SERVER_HOME),
        PATH=os.pathsep.join([str(Path(sys.executable).parent), "/usr/bin", "/bin", "/usr/sbin"]),
        LANG="C.UTF-8",
        TZ="UTC",
        THROUGHLINE_CACHE=CACHE_DIRECTORY,
    )


def pytest_unconfigure():
    PrivateServer(SERVER_HOME).stop()
    shutil.rmtree(SERVER_HOME)


def build_conninfo(host, port, user, dbname, **_):
    return make_conninfo(host=host, port=port, user=user, dbname=dbname)


def migrate_template(**connection_parameters):
    Workspace(SERVER_HOME, build_conninfo(**connection_parameters)).connect().close()


migrated_template = factories.postgresql_noproc(
    host=str(get_socket_directory(SERVER_HOME)), port=PORT, user=USER, load=[migrate_template]
)


@pytest.fixture(scope="session")
def postgres():
    """The conninfo of the tests' own server. Its data is thrown away, so it need not wait for the disk."""
    PrivateServer(SERVER_HOME).start()
    with psycopg.connect(build_private_conninfo(SERVER_HOME), autocommit=True) as connection:
        for setting in ("fsync", "full_page_writes", "autovacuum"):
            connection.execute(f"ALTER SYSTEM SET {setting} = off")
        connection.execute("SELECT pg_reload_conf()")
    return build_private_conninfo(SERVER_HOME)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    directory = tmp_path / "home"
    directory.mkdir()
    monkeypatch.setenv("HOME", str(directory))
    yield Home(directory)
    for workspace_home in (directory / ".throughline", get_demo_directory(directory / ".throughline")):
        PrivateServer(workspace_home).stop()


@pytest.fixture(scope="session")
def database_pool(postgres, request):
    with closing(DatabasePool(postgres, request.getfixturevalue("migrated_template").template_dbname)) as pool:
        yield pool


@pytest.fixture
def sql(database_pool):
    """A superuser's connection to the test's database, in autocommit mode."""
    with (
        database_pool.borrow_database() as conninfo,
        database_pool.borrow_connection(conninfo_to_dict(conninfo)["dbname"]) as connection,
    ):
        yield connection


@pytest.fixture
def workspace(home, sql, database_pool, monkeypatch):
    """An empty workspace. Child processes find it through the environment."""
    monkeypatch.setenv("THROUGHLINE_DATABASE_URL", build_conninfo(sql.info.host, sql.info.port, USER, sql.info.dbname))
    # Otherwise the first command would scan every prose column of the empty database for secrets.
    sql.execute("INSERT INTO workspace_state VALUES (%s, to_jsonb(%s))", [RULES_VERSION_KEY, RULES_VERSION])
    test_workspace = Workspace.from_environment()
    with database_pool.borrow_connection(sql.info.dbname) as connection:
        # The main thread's transactions use it first.
        connection.autocommit = False
        test_workspace._cache.release(connection)
        yield test_workspace
        with suppress(ValueError):
            test_workspace._cache._idle.remove(connection)
        test_workspace.close()


@pytest.fixture
def cli(home, workspace):
    return CLIRunner(home.path, workspace)


@pytest.fixture
def stub_classifier(monkeypatch):
    stub_classifier = StubClassifier()
    monkeypatch.setattr(LocalClassifier, "judge", lambda _, pairs: stub_classifier.judge(pairs))
    monkeypatch.setattr(LocalClassifier, "read", lambda _, turns: stub_classifier.read(turns))
    return stub_classifier


@pytest.fixture(scope="session")
def shared_app():
    """One app for every test of a worker, because building its routes takes over a second."""
    from throughline.web.app import create_app

    return create_app(Workspace(SERVER_HOME))


@pytest.fixture
def server(workspace, shared_app, monkeypatch):
    """The HTTP app over the workspace. Passwords are hashed with Argon2's cheapest settings."""
    from argon2 import PasswordHasher, profiles

    from tests.serving import Server

    monkeypatch.setattr("throughline.auth.passwords._HASHER", PasswordHasher.from_parameters(profiles.CHEAPEST))
    with start_blocking_portal() as portal:
        yield Server(workspace, shared_app, portal)
