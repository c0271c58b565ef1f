import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "modules",
    [
        "throughline.hooks.main, throughline.hooks.fallback",
        "throughline.cli.app, throughline.cli.search, throughline.search.retrieval.service",
        "throughline.cli.recall, throughline.sync.client.recall",
    ],
)
def test_latency_sensitive_modules_do_not_import_slow_libraries(modules):
    code = f"import sys, {modules}; print(*sys.modules)"

    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert "psycopg" in imported
    assert {"sqlalchemy", "psycopg_pool"}.isdisjoint(imported)
