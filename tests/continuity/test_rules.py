import pytest

from throughline.continuity.rules.service import END_MARKER, START_MARKER

RULE = "Never edit generated files"


def store_memory(cli, text, *options):
    return cli.json("remember", text, *options)["id"]


def list_rule_texts(cli):
    return [rule["text"] for rule in cli.json("rule", "list")]


def test_promote_creates_rules_from_memory_or_handoff(cli, repo, stub_classifier):
    store_memory(cli, RULE, "--category", "rule")
    decision = store_memory(cli, "We use pnpm", "--category", "decision")
    cli.json(
        "handoff", "save", "work", "--summary", "x", "--decision", "Maybe cache", "--decision", "Money is in cents"
    )

    [promoted] = cli.json("rule", "promote", decision)
    cli.json("rule", "promote", "work", "--decision", 2)
    cli.json("rule", "promote", "work", "--decision", 2)

    assert (promoted["id"], promoted["category"], promoted["pinned"]) == (decision, "rule", True)
    assert list_rule_texts(cli) == [RULE, "We use pnpm", "Money is in cents"]
    assert "has 2 decisions" in cli.error("rule", "promote", "work", "--decision", 3)
    assert "neither a memory's id nor a handoff" in cli.error("rule", "promote", "nothing")
    assert sorted(path.name for path in repo.iterdir()) == [".git"]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\n")]
)
def test_sync_changes_only_rules_section(cli, repo, stub_classifier, encoding, newline):
    file = repo / "CLAUDE.md"
    before, after = f"# Café  {newline}{newline}No newline at the end", f"Written\tlater{newline}"
    file.write_bytes(before.encode(encoding))
    file.chmod(0o640)
    rule = store_memory(cli, RULE, "--category", "rule")
    store_memory(cli, "Always answer me in French", "--category", "rule", "--personal")

    assert cli.json("rule", "sync", "--dry-run") == [{"path": "CLAUDE.md", "rules": 1, "changed": True}]
    assert file.read_bytes() == before.encode(encoding)
    cli.json("rule", "sync")
    text = file.read_bytes().decode(encoding)
    assert text.endswith(f"- {RULE}{newline}{END_MARKER}{newline}") and "French" not in text
    assert not cli.json("rule", "sync")[0]["changed"]

    file.write_bytes((text + after).encode(encoding))
    cli.json("memory", "retract", rule)
    assert [stale["text"] for stale in cli.json("rule", "check")["findings"]] == [RULE]
    cli.json("rule", "sync")
    assert file.read_bytes() == newline.join([before, "", START_MARKER, END_MARKER, after]).encode(encoding)
    assert (file.stat().st_mode & 0o777, sorted(path.name for path in repo.iterdir())) == (0o640, [".git", "CLAUDE.md"])


def test_sync_rejects_unsafe_targets(cli, repo, home, stub_classifier):
    store_memory(cli, f"Never write {END_MARKER} in a rule", "--category", "rule")
    (repo / "CLAUDE.md").symlink_to("AGENTS.md")
    (home.path / "outside.md").write_text("Not ours")
    (repo / "link.md").symlink_to(home.path / "outside.md")
    (repo / "broken.md").write_text(f"{START_MARKER}\nUser-written text\n")

    assert "Fix or remove the markers" in cli.error("rule", "sync", "AGENTS.md", "broken.md")
    assert "outside the project" in cli.error("rule", "sync", "link.md")
    assert not (repo / "AGENTS.md").exists() and (home.path / "outside.md").read_text() == "Not ours"


def test_sync_writes_escaped_rule_through_symlink(cli, repo, stub_classifier):
    store_memory(cli, f"Never write {END_MARKER} in a rule", "--category", "rule")
    (repo / "CLAUDE.md").symlink_to("AGENTS.md")

    cli.json("rule", "sync")

    assert (repo / "CLAUDE.md").is_symlink() and (repo / "AGENTS.md").read_text().count(END_MARKER) == 1


def test_check_reports_stale_lines(cli, repo, stub_classifier):
    old, new = "Background jobs run on Celery.", "Background jobs run on Dramatiq."
    line, conflicting = "Install packages with npm.", "Install packages with pnpm only."
    stub_classifier.labels = {(old, new): "change", (line, conflicting): "conflict"}
    assert "No instruction file" in cli("rule", "check").out
    for text in (old, new, conflicting, "Tests live in tests/."):
        store_memory(cli, text)
    (repo / "AGENTS.md").write_text(f"# Guide\n\n- {old}\n- Tests live in tests/.\n\n```\n{line}\n```\nHi. {line}\n")

    findings = cli.json("rule", "check")["findings"]

    assert [(finding["line"], finding["text"], finding["memory"]["text"]) for finding in findings] == [
        (3, old, new),
        (9, line, conflicting),
    ]
    strict = cli("rule", "check", "--strict")
    assert strict.code == 1 and f"AGENTS.md:3: {old}" in strict.out
    assert "does not exist" in cli.error("rule", "check", "NOTES.md")
