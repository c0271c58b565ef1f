"""The Postgres programs for the private server: fetched once from conda-forge, or supplied."""

import os
import sys
from pathlib import Path

from throughline.errors import UnavailableError
from throughline.paths import create_private_directory, create_short_directory, get_cache_directory

MAJOR_VERSION = 18
_PACKAGES = [f"postgresql {MAJOR_VERSION}.*", "pgvector >=0.8"]
# initdb puts its own path on a shell command line, and conda writes the path into a field of fixed size.
_SHELL_SPECIALS = frozenset('"$`\\\n')
_MAX_PREFIX_BYTES = 180


def get_postgres_program(name: str) -> str:
    """Return the path of the Postgres program `name`, such as `psql`, downloading Postgres if necessary."""
    if bin_directory := os.environ.get("THROUGHLINE_PG_BIN"):
        path = Path(bin_directory, name).absolute()
        if not path.is_file():
            raise UnavailableError(
                f"THROUGHLINE_PG_BIN names {bin_directory}, which has no {name}. Correct or unset it."
            )
        return str(path)
    return str(_ensure_installed() / "bin" / name)


def _ensure_installed() -> Path:
    cache = get_cache_directory()
    if _SHELL_SPECIALS & set(str(cache)) or len(bytes(cache)) > _MAX_PREFIX_BYTES:
        cache = create_short_directory(cache, Path("/var/tmp"))
    prefix = cache / f"postgres-{MAJOR_VERSION}"
    completion_marker = prefix / "complete"
    if not completion_marker.exists():
        from filelock import FileLock

        with FileLock(create_private_directory(cache) / "postgres.lock"):
            if not completion_marker.exists():
                _download_postgres(prefix, cache / "packages")
                completion_marker.touch()
    return prefix


def _download_postgres(prefix: Path, download_directory: Path) -> None:
    import asyncio

    import rattler

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=download_directory / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, target_prefix=prefix, cache_dir=download_directory, show_progress=False)

    print(f"Fetching PostgreSQL {MAJOR_VERSION} and pgvector (about 40 MB, once)…", file=sys.stderr)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        raise UnavailableError(
            f"PostgreSQL could not be fetched from conda-forge: {error}. Check the network, or set "
            "THROUGHLINE_PG_BIN to a directory of Postgres programs, or THROUGHLINE_DATABASE_URL to a server."
        ) from error
