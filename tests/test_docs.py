import re
from pathlib import Path

import pytest

from docs import reference
from throughline.cli.app import build_cli
from throughline.cli.help import COMMAND_GROUPS

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", reference.PAGES)
def test_generated_reference_is_current(name):
    assert (reference.DOCS / name).read_text(encoding="utf-8") == reference.PAGES[name](), "Run `make reference`."


def test_help_lists_every_command_once():
    assert sorted(" ".join(COMMAND_GROUPS.values()).split()) == sorted(build_cli().commands)


def test_relative_documentation_links_resolve():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("evals/**/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]

    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
