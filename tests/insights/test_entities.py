import pytest

from throughline.insights.manifests import read_declared_entities
from throughline.insights.mentions import find_mentions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Drop Celery, we keep jobs in postgres.", {"Celery": "library", "PostgreSQL": "service"}),
        ("CI runs on GitHub Actions, not on k8s", {"GitHub Actions": "service", "Kubernetes": "service"}),
        (
            "Edit ./src/app.py and the Dockerfile, never Next.js's.",
            {"src/app.py": "file", "Dockerfile": "file", "Next.js": "library"},
        ),
        (
            "Ask Ngozi Okafor or @lena first; Tomas owns billing-api.",
            {"Ngozi Okafor": "person", "@lena": "person", "Tomas": "person", "billing-api": "service"},
        ),
        (
            "Set MAX_RETRIES through `settings` and use requests",
            {"MAX_RETRIES": "identifier", "settings": "identifier", "requests": "library"},
        ),
        ("Put @Test above `@default`.", {"@Test": "identifier", "@default": "identifier"}),
        ("The backend is in Go and .NET, with MapLibre.", {"Go": "library", ".NET": "library", "MapLibre": "name"}),
        ("Go on with PRs: I allow 100 requests a minute, e.g. on Monday, and/or make the API react.", {}),
    ],
)
def test_find_mentions_distinguishes_entities_from_common_words(text, expected):
    assert {entity.name: entity.kind for entity, _ in find_mentions(text, {})} == expected


def test_read_declared_entities_parses_each_manifest_format(tmp_path):
    manifests = {
        "pyproject.toml": '[project]\nname = "x"\ndependencies = ["huey>=2"]\n[dependency-groups]\ndev = ["nox"]\n',
        "web/package.json": '{"scripts": {"a": "b"}, "devDependencies": {"@scope/kit": "1"}}',
        "go.mod": "module a.b/x\nrequire (\n\ta.b/go-chi/chi/v5 v5.0.0\n\ta.b/deep v1.0.0 // indirect\n)\n",
        "compose.yaml": "services:\n  mailer:\n    image: x\n\n  scanner:\n    ports: []\nvolumes:\n  disk:\n",
        "requirements.txt": "# pins\n-r base.txt\narrow==1\n",
        "broken/package.json": "{",
    }
    for name, text in manifests.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-16", newline="\r\n")

    names = {entity.name for entity in read_declared_entities(tmp_path).values()}

    assert names == {"huey", "nox", "@scope/kit", "chi", "mailer", "scanner", "arrow"}


def test_entity_groups_in_scope_memories_by_status(history, stub_classifier, cli, home):
    directory = home.create_repository("ledger")
    (directory / "requirements.txt").write_text("huey==2\n")
    old, new = "Jobs run on Celery, with results in Postgres.", "Jobs run on huey."
    pool, other = "The PostgreSQL pool is sized in app/db.py.", "Postgres 14 is pinned by the client."
    stub_classifier.labels[old, new] = "change"
    for day, text in enumerate([old, new, pool, "Nothing imports db.py twice."], 1):
        history.write_statement(text, f"03-0{day}", cwd=str(directory))
    history.write_statement(other, "03-05", cwd="/srv/code/shop")
    history.process_sources()

    detail = cli.json("entity", "pg", cwd=directory)

    texts = [[item["text"] for item in detail[part]] for part in ("holds", "instead", "history")]
    assert (detail["name"], detail["aliases"], texts) == ("PostgreSQL", ["Postgres"], [[pool], [new], [old]])
    assert {item["name"] for item in detail["mentioned_with"]} == {"Celery", "app/db.py"}
    assert detail["holds"][0]["evidence"]
    entities = {item["name"]: (item["kind"], item["mentions"]) for item in cli.json("entities", "--all")}
    assert entities == {
        "PostgreSQL": ("service", 3),
        "app/db.py": ("file", 2),
        "Celery": ("library", 1),
        "huey": ("library", 1),
    }
    assert other in cli("entity", "client").out
    assert "Did you mean Celery?" in cli.error("entity", "Celry")
    cli.json("forget", "memory", history.get_memory_id(old), "--yes")
    assert "No memory here mentions" in cli.error("entity", "Celery")


def test_memory_tree_shows_more_detail_at_each_depth(history, cli):
    assert "No such memories" in cli("memory", "list", "--tree").out
    history.write_statement("Invoices are numbered by year.", "03-01")
    history.process_sources()
    for text in ("Deploys go out on Tuesdays.", "Tax is rounded half up."):
        cli.json("remember", text, "--project", "ledger", "--category", "pattern", "--body", "The auditors ask it.")
    cli.json("remember", "Answer tersely.", "--personal", "--category", "preference")

    personal, ledger = cli.json("memory", "list", "--tree", "--limit", 1)

    assert (personal["personal"], ledger["project"], ledger["count"]) == (True, "ledger", 3)
    assert [
        (node["count"], len(node["memories"])) for node in ledger["categories"] if node["category"] == "pattern"
    ] == [(2, 1)]
    outputs = [cli("memory", "list", "--tree", "--depth", depth).out for depth in (1, 2, 3)]
    assert [("Tuesdays" in out, "auditors" in out, "· message" in out) for out in outputs] == [
        (True, False, False),
        (True, True, False),
        (True, True, True),
    ]
