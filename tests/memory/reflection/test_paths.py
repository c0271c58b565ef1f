import pytest

from throughline.memory.reflection.paths import MemoryContext, infer_paths

ROOT = "/srv/code/mono"
VITEST = "We decided to use Vitest for the tests in this package."
PYTEST = "We are switching to pytest for the tests in this package."


def infer_paths_for(text, category="decision", cwd=ROOT, edited_files=(), directories=(ROOT,)):
    return infer_paths(MemoryContext("id", text, category, (), cwd, "example.com/x/mono", directories, edited_files))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Never edit src/generated/ or ./docs/api.md.", ["src/generated", "docs/api.md"]),
        ("`packages/ui` uses Vitest.", ["packages/ui"]),
        ("Use CI/CD and/or the tap acme/tools.", []),
        ("See https://example.com/a/b.html, example.com/c.html and ~/notes/todo.md.", []),
    ],
)
def test_named_paths_are_inferred(text, expected):
    assert infer_paths_for(text) == expected


@pytest.mark.parametrize(
    ("cwd", "directories", "expected"),
    [
        (f"{ROOT}/apps/web/src", [ROOT], ["apps/web"]),
        (f"{ROOT}/apps/web", [], ["apps/web"]),
        (f"{ROOT}/frontend", [ROOT], ["frontend"]),
        (f"{ROOT}/.claude/worktrees/fix/apps/web", [ROOT], ["apps/web"]),
        (f"{ROOT}/.claude/worktrees/fix", [ROOT], []),
        ("/srv/workspaces/mono/lisbon", [], []),
        ("/srv/apps/mono", [], []),
        (ROOT, [ROOT], []),
    ],
)
def test_working_directory_gives_package(cwd, directories, expected):
    assert infer_paths_for("Tests use Vitest.", cwd=cwd, directories=directories) == expected


def test_project_wide_statement_has_no_paths():
    assert infer_paths_for("Use pnpm in every package.", cwd=f"{ROOT}/apps/web") == []


@pytest.mark.parametrize(
    ("category", "edited_files", "expected"),
    [
        ("decision", [f"{ROOT}/apps/web/a.ts", "apps/web/b.ts"], ["apps/web"]),
        ("decision", [f"{ROOT}/apps/web/a.ts", f"{ROOT}/apps/api/b.ts"], []),
        ("rule", [f"{ROOT}/apps/web/a.ts"], []),
    ],
)
def test_edits_in_one_package_give_package(category, edited_files, expected):
    assert infer_paths_for("Tests use Vitest.", category, edited_files=edited_files) == expected


def test_change_in_one_package_keeps_memory_of_another(home, history, stub_classifier):
    stub_classifier.labels[VITEST, PYTEST] = "change"
    repository = home.create_repository("mono")
    for text, day, package in ((VITEST, "03-01", "apps/web"), (PYTEST, "03-10", "apps/worker")):
        (repository / package).mkdir(parents=True)
        history.write_statement(text, day, cwd=str(repository / package))

    history.process_sources()

    assert [memory["paths"] for memory in history.list_memories("active")] == [["apps/web"], ["apps/worker"]]
