"""The first-run page."""

from throughline.integrations.installer import InstallManifest


def test_setup_page_reports_discovery_results(home, cli, server):
    home.create_claude_transcript().prompt("Why does the importer skip rows?")
    cli.json("ingest")

    found, searched = server.create_local_client().get("/setup").text.split("Where we looked")

    assert "1 conversation in 1 file" in found and "~/.claude/projects" in found
    assert "~/.codex/sessions" in searched and "~/.codex" not in found


def test_setup_progress_is_pending_until_processing_ends(home, cli, server, stub_classifier):
    home.write_settings('[embedding]\nprovider = "none"')
    home.create_claude_transcript().prompt("Why does the importer skip rows?").reply("The header.")
    cli.json("ingest")
    before = server.create_local_client().get("/setup/progress").text

    cli.json("process")

    after = server.create_local_client().get("/setup/progress").text
    assert "data-pending" in before and "0 of 2" in before
    assert "data-done" in after and "2 of 2" in after


def test_agent_settings_change_only_when_connect_is_posted(home, server, workspace):
    (home.path / ".codex").mkdir()
    client, hooks_path = server.create_local_client(), home.path / ".codex/hooks.json"
    assert "~/.codex/hooks.json" in client.get("/setup").text and not hooks_path.exists()

    assert client.post("/setup/agents/connect", data={"tool": "codex"}).status_code == 303
    assert "Disconnect codex" in client.get("/setup").text and hooks_path.exists()

    client.post("/setup/agents/disconnect", data={"tool": "codex"})
    assert not hooks_path.exists() and not InstallManifest.get_path(workspace.home).exists()


def test_admin_of_server_cannot_change_its_agent_settings(home, server):
    admin = server.add_member("root", heir_of="local")

    assert admin.post("/setup/agents/connect", data={"tool": "codex"}).status_code == 403
    assert admin.get("/setup").headers["location"] == "/account" and not (home.path / ".codex").exists()
