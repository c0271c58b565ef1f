"""Pages for command outcomes, fixes, friction, shipped work, briefs, review and merging, without JavaScript."""

import re

import pytest

from tests.web.test_pages import DashboardClient
from throughline.auth.local_token import get_local_token
from throughline.paths import get_demo_directory


@pytest.fixture
def dashboard(server, home):
    home.write_settings('[embedding]\nprovider = "none"\n')
    return DashboardClient(server.create_local_client())


def post_form(dashboard, path, **fields):
    response = dashboard.client.post(path, data=fields, follow_redirects=True)
    assert response.status_code == 200, response.text
    return response.text


def test_step_badge_ignores_exit_code_hidden_by_pipeline(dashboard, home, cli):
    session = home.create_claude_transcript().prompt("Run the tests.")
    session.run("go test ./... | tail -20", "--- FAIL: TestReset (0.01s)\nFAIL").run("go vet ./... | tail -5", "")
    session.run("go build ./...", "done")
    cli.json("ingest")

    page = dashboard.get_page(f"/conversations/{cli.json('show', session.native_id)['id']}")

    assert re.findall(r"[✕✓] \w+", page) == ["✕ failed", "✓ ok"]


def test_fix_search_accepts_long_multiline_output(dashboard, home, cli):
    error = "AssertionError: surcharge total 1204.99 != 1205"
    home.create_claude_transcript().prompt("Fix it.").run("pytest", error, 1).edit("quotes.py", "* 1.05", "* 2").run(
        "pytest", "1 passed"
    )
    cli.json("ingest")

    assert "quotes.py" in post_form(dashboard, "/fixes", error="collecting\r\n" * 9000 + error)


def test_friction_form_stores_repeated_instruction_as_rule(dashboard, home, cli, stub_classifier):
    for task in ("Fix the totals", "Round the tax", "Rename the module"):
        home.create_codex_transcript().prompt(f"{task}. Write descriptive changelog entries.").reply("Done.")
        home.create_codex_transcript().prompt(task).run("python check.py", "bash: python: command not found", 127)
    cli.json("ingest")
    page = dashboard.get_page("/friction")
    assert "python: command not found" in page

    post_form(
        dashboard, "/friction/accept", id=re.search(r'name="id" value="(\w+)"', page)[1], text="Describe changes."
    )

    assert [memory["text"] for memory in cli.json("memory", "list", "--all")] == ["Describe changes."]


def test_commit_is_listed_on_every_page_with_shipped_work(dashboard, home, cli):
    session = (
        home.create_claude_transcript()
        .prompt("Commit.")
        .run("git commit -m 'Round totals'", "[main 1a2b3c4] Round totals")
    )
    cli.json("ingest")

    for path in ("/", "/shipped", f"/conversations/{cli.json('show', session.native_id)['id']}"):
        assert "<code>1a2b3c4</code>" in dashboard.get_page(path), path


def test_brief_page_lists_items_over_budget(dashboard, home, cli, stub_classifier):
    home.create_claude_transcript().prompt("Hello")
    cli.json("ingest")
    for module in ("billing", "search", "export", "import", "reports", "accounts", "uploads", "alerts"):
        text = f"Never edit {module} " + " ".join(f"{module}{index}" for index in range(25))
        post_form(dashboard, "/memories", text=text, category="rule", belongs_to="ledger")

    included_html, omitted_html = dashboard.get_page("/brief?project=ledger").split('id="omitted"')

    assert "Never edit" in included_html and "Never edit" in omitted_html


def test_rejecting_proposed_retraction_keeps_memory(dashboard, cli, sql, stub_classifier):
    post_form(dashboard, "/memories", text="Never deploy on Fridays.")
    [memory] = cli.json("memory", "list", "--all")
    sql.execute("UPDATE memory_chunks SET retraction_proposed = true")
    assert "Reject and keep" in dashboard.get_page("/memories?status=proposed")

    post_form(dashboard, "/memories/reject", id=memory["id"])

    stored = cli.json("memory", "show", memory["id"])
    assert (stored["status"], stored["retraction_proposed"]) == ("active", False)


def test_supersede_form_replaces_memory(dashboard, cli, stub_classifier):
    post_form(dashboard, "/memories", text="Never deploy on Fridays.")
    [memory] = cli.json("memory", "list", "--all")

    post_form(dashboard, "/memories/supersede", id=memory["id"], text="Deploy on any weekday.")

    assert cli.json("memory", "show", memory["id"])["status"] == "superseded"


def test_handoff_form_saves_open_items(dashboard, home, cli):
    home.create_claude_transcript().prompt("Hello")
    cli.json("ingest")

    page = post_form(dashboard, "/handoffs", belongs_to="ledger", name="tax", summary="Begun.", open_items="A\r\nB")

    assert "<li>A</li><li>B</li>" in page


def test_merge_page_warns_when_team_loses_access(dashboard, home, cli):
    home.create_claude_transcript().prompt("Hello")
    home.create_claude_transcript(cwd="/srv/code/shop_api").prompt("Hello")
    cli.json("ingest")
    post_form(dashboard, "/teams", name="books")
    post_form(dashboard, "/teams/grant", team="books", name="ledger")

    page = dashboard.get_page("/projects/merge?id=ledger")

    assert "<b>shop_api</b>" in page and "Team books loses access" in page


def test_reader_export_downloads_conversation(dashboard, home, cli):
    session = home.create_claude_transcript().prompt("Round the totals")
    cli.json("ingest")

    response = dashboard.client.get(f"/conversations/{cli.json('show', session.native_id)['id']}/export")

    assert response.headers["content-disposition"].endswith('.md"') and "Round the totals" in response.text


@pytest.mark.parametrize("path", ["/memories?status=proposed&", "/conversations?", "/handoffs?", "/shipped?"])
def test_page_past_end_of_list_links_to_first_page(dashboard, path):
    page = dashboard.get_page(f"{path}page=2")

    assert f'<a href="{path[:-1]}">Go to the first page</a>' in page


def test_brief_offers_only_tools_with_an_adapter(dashboard, home, cli, sql):
    home.create_claude_transcript().prompt("Hello")
    home.create_codex_transcript().prompt("Hello again")
    cli.json("ingest")
    sql.execute("UPDATE conversations SET tool = 'mybot' WHERE tool = 'claude-code'")

    assert re.findall(r'<option value="([^"]*)"', dashboard.get_page("/brief")) == ["claude-code", "codex"]


def test_category_filter_round_trips_several_categories(dashboard, stub_classifier):
    for category in ("fact", "pattern", "decision"):
        post_form(dashboard, "/memories", text=f"A stored {category}.", category=category)
    form_page = dashboard.get_page("/memories?category=fact&category=pattern")
    [selection] = re.findall(r'<option value="([^"]*)" selected', form_page)

    page = dashboard.get_page(f"/memories?category={selection}")

    assert set(re.findall(r"A stored (\w+)", page)) == {"fact", "pattern"}


def test_search_filter_finds_memory_below_unfiltered_limit(dashboard, home, cli, sql, stub_classifier):
    for name in ("Invoices", "Receipts", "Quotes", "Refunds"):
        post_form(dashboard, "/memories", text=f"{name} are archived in Postgres.")
    shown_names = re.findall(r">(\w+) are archived", dashboard.get_page("/search?q=postgres"))
    [name] = {"Invoices", "Receipts", "Quotes", "Refunds"}.difference(shown_names)
    sql.execute("UPDATE memory_chunks SET tool = 'codex' WHERE text LIKE %s", [f"{name}%"])

    assert f"{name} are archived" in dashboard.get_page("/search?q=postgres&tool=codex")


def test_demo_handoff_command_selects_demo_workspace(dashboard, home, cli, workspace, monkeypatch):
    home.create_claude_transcript().prompt("Round the tax.")
    cli.json("ingest")
    assert "<pre>throughline handoff resume" in dashboard.get_page("/handoffs")

    monkeypatch.setattr(workspace, "home", get_demo_directory(workspace.home))
    dashboard.client.headers["authorization"] = f"Bearer {get_local_token(workspace.home)}"

    assert "<pre>throughline --demo handoff resume" in dashboard.get_page("/handoffs")
