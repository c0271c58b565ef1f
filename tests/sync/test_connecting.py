import json
import stat

import pytest

from tests.serving import PASSWORD
from tests.support import find_tables_containing
from throughline.errors import ConflictError, InvalidInputError
from throughline.sync.client import http as sync_http
from throughline.sync.client.config import get_server_config_path, validate_server_url

KEY = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
RULE = "Never round ledger amounts before summing them"


def test_connect_requires_consent_before_each_new_project_is_sent(laptop, team, live_server):
    (ana, _), ana_laptop = team, laptop()
    ana_laptop.write_prompt("Why is the import slow?")
    assert "not connected" in ana_laptop.error("push")

    with ana_laptop.patch_stdin(PASSWORD):
        output = ana_laptop.error("connect", ana_laptop.url, "--name", "ana")
    assert f"Projects to push to {ana_laptop.url}: ledger." in output
    assert "everyone granted that project" in output and "only you, until you share one" in output and "--yes" in output
    assert live_server.paths == []

    with ana_laptop.patch_stdin("not the password"):
        assert "password is wrong" in ana_laptop.error("connect", ana_laptop.url, "--name", "ana", "--yes")
    assert ana_laptop.connect("ana")["waiting"]["messages"] == 1
    saved = get_server_config_path(ana_laptop.workspace.home)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600 and PASSWORD not in saved.read_text()

    notes = ana_laptop.home.create_repository("notes")
    assert "ledger, notes" in ana_laptop.error("connect", "--project", notes)
    assert ana_laptop.json("connect", "--project", notes, "--yes")["projects"] == ["ledger", "notes"]
    assert ana_laptop.json("connect", "--without", "ledger")["projects"] == ["notes"]
    assert ana_laptop.json("push")["messages"] == 0

    assert ana_laptop.json("disconnect")["token_revoked"]
    assert not saved.exists()
    assert [token["name"] for token in ana.request_json("GET /api/tokens")] == ["test"]


def test_server_url_is_normalized():
    for url in ("http://localhost:7464", "http://127.0.0.1", "http://[::1]:80", "https://memory.example.com/team"):
        assert validate_server_url(f"{url}/", insecure=False) == url
    assert validate_server_url("memory.example.com", insecure=False) == "https://memory.example.com"
    assert validate_server_url("localhost:7464", insecure=False) == "http://localhost:7464"


def test_server_url_requires_insecure_for_non_loopback_http():
    for url in ("http://memory.example.com", "HTTP://192.0.2.1", "http://localhost.example.com"):
        with pytest.raises(ConflictError, match="--insecure"):
            validate_server_url(url, insecure=False)
        assert validate_server_url(url, insecure=True) == url.lower()


def test_invalid_server_url_is_rejected_without_echoing_password():
    for url in ("ftp://example.com", "https://ana:hunter2@example.com", "https://", "https://a:port", "https://[::1"):
        with pytest.raises(InvalidInputError) as error:
            validate_server_url(url, insecure=True)
        assert "hunter2" not in str(error.value)


def test_agent_reads_use_server_with_local_fallback(laptop, team, live_server, cli, monkeypatch):
    ana_laptop, ben_laptop = laptop(), laptop()
    ana_laptop.json("remember", RULE)
    ana_laptop.json("remember", "Always answer me in Welsh", "--personal")
    local_memory = ben_laptop.json("remember", "Deploys happen on Tuesdays")
    for machine, name in ((ana_laptop, "ana"), (ben_laptop, "ben")):
        machine.connect(name)
        machine.json("push")
    sent, post = [], sync_http.post_request
    monkeypatch.setattr(sync_http, "post_request", lambda *request: sent.append(request[2]) or post(*request))

    assert "Welsh" in ana_laptop.call_hook("start", "one")
    brief = ben_laptop.call_hook("start", "one")
    assert RULE in brief and "Welsh" not in brief
    assert RULE not in ben_laptop.call_hook("prompt", "one", prompt=RULE)
    assert RULE in ben_laptop.call_hook("prompt", "two", prompt=f"{RULE}? {KEY}")
    assert RULE in ben_laptop.call_tool_text("recall", query=f"round ledger amounts {KEY}")
    assert KEY not in repr(sent)

    sent.clear()
    ben_laptop.call_hook(
        "prompt", "three", cwd=ben_laptop.home.create_repository("other"), prompt="A prompt in another project"
    )
    ben_laptop.json("memory", "retract", local_memory["id"])
    assert "Tuesdays" not in ben_laptop.call_hook("start", "four")
    assert sent == []

    ben_laptop.json("memory", "undo", local_memory["id"])
    ben_laptop.json("push")
    live_server.stop()
    sent.clear()
    brief, recalled = ben_laptop.call_hook("start", "five"), ben_laptop.call_tool_text("recall", query="deploys")
    assert "Tuesdays" in brief and RULE not in brief and "server" not in brief
    assert "Tuesdays" in recalled and "this machine alone" in recalled
    assert len(sent) == 1


def test_push_rejects_unauthorized_tokens(laptop, team, server, sql):
    (ana, _), ana_laptop = team, laptop()
    server.add_member("vic", "viewer")
    ana_laptop.write_prompt("Why is the import slow?")

    with ana_laptop.patch_stdin(PASSWORD):
        assert "viewer" in ana_laptop.error("connect", ana_laptop.url, "--name", "vic", "--yes")
    with ana_laptop.patch_stdin(server.issue_token("ana", "agent")):
        assert "machine's token" in ana_laptop.error("connect", ana_laptop.url, "--yes")
    ana_laptop.connect("ana")
    ana.request_json(
        f"DELETE /api/tokens/{json.loads(get_server_config_path(ana_laptop.workspace.home).read_text())['token_id']}"
    )

    assert "Sign in again" in ana_laptop.error("push")
    assert "Sign in again" in ana_laptop("doctor").out and "Sign in again" in ana_laptop("status").out
    assert find_tables_containing(sql, "import slow") == []
