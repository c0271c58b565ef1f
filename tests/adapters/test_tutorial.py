"""Runs the examples in docs/adapters.md as they are written."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, read_file
from throughline_adapters.plain import Plain

PAGE = (Path(__file__).parents[2] / "docs/adapters.md").read_text()
FILES = dict(re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE, re.S))


def test_the_example_of_the_plain_format_is_read_without_a_problem(tmp_path):
    (path := tmp_path / "history.jsonl").write_text(FILES["history.jsonl"])

    archive = Archive().add(read_file(Plain(), path))

    (held,) = archive.conversations.values()
    assert (archive.problems, held.about.cwd, held.list_texts("prompt"), len(held.usage)) == ([], CWD, [PROMPT], 1)


def test_the_tutorials_package_is_found_through_its_entry_point(tmp_path):
    for name, content in FILES.items():
        (path := tmp_path / name.removeprefix("~/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    # This is what installing the package would leave on the path.
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    (installed := tmp_path / f"throughline_parrot-{project['version']}.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (installed / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, entries in project["entry-points"].items()
            for name, target in entries.items()
        )
    )

    run = subprocess.run(
        [sys.executable, "try_parrot.py"], cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True
    )

    assert (run.stderr, run.stdout) == ("", FILES["output"])
