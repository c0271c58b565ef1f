"""Accounts, passwords and tokens."""

import io
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.serving import PASSWORD
from tests.support import find_tables_containing

WRONG_PASSWORD = "not the password"


def test_first_account_replaces_local_token_with_hashed_credentials(server, cli, sql, monkeypatch):
    def add_account(password, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(password + "\r\n"))
        return cli("accounts", "add", *arguments)

    local = server.create_local_client()
    memory = local.request_json("POST /api/memories", text="I prefer tabs.", personal=True)
    assert "10 to 1,000 characters" in add_account("short", "ana").err
    assert "letters, digits" in add_account(PASSWORD, "ana maria").err
    assert "no admin" in add_account(PASSWORD, "ana", "--level", "editor").err
    assert "refuse the local token" in add_account(PASSWORD, "Ana", "--heir-of", "local").err
    assert add_account(PASSWORD, "bob").code == 0 and "Choose another" in add_account(PASSWORD, "bob").err
    assert [(item["name"], item["level"]) for item in cli.json("accounts")] == [("ana", "admin"), ("bob", "editor")]
    assert "has accounts" in local.request_error(401, "GET /api/memories")

    token = server.create_client().request_json(
        "POST /api/sign-in", name="ANA", password=PASSWORD, token_name="laptop"
    )["token"]
    assert [(item["id"], item["owner"]) for item in server.create_client(token).request_json("GET /api/memories")] == [
        (memory["id"], "ana")
    ]
    assert find_tables_containing(sql, PASSWORD) == find_tables_containing(sql, token) == []
    assert find_tables_containing(sql, "$argon2id$") == ["accounts"]
    assert token not in cli("tokens", "--json").out


def test_sign_in_throttle_applies_equally_to_unknown_names(team_server, sql):
    anonymous_client = team_server.server.create_client()

    def sign_in(name, password=WRONG_PASSWORD):
        return anonymous_client.post("/api/sign-in", json={"name": name, "password": password})

    assert sign_in("ana").json() == sign_in("nobody").json()
    for name in ("ana", "nobody"):
        with ThreadPoolExecutor(8) as pool:
            assert sorted(item.status_code for item in pool.map(sign_in, [name] * 8)) == [401] * 4 + [429] * 4
    assert sign_in("ana", PASSWORD).headers["retry-after"] == "900"
    assert sign_in("bob", PASSWORD).status_code == 200
    assert find_tables_containing(sql, "nobody") == []

    team_server.root.request_json("PATCH /api/accounts/ana", password="a brand new password")
    assert sign_in("ana", "a brand new password").status_code == 200

    sql.execute("INSERT INTO sign_in_attempts SELECT n, address FROM sign_in_attempts, generate_series(1, 9) n")
    assert sign_in("vera", PASSWORD).status_code == 429
    sql.execute("UPDATE sign_in_attempts SET at = at - interval '15 minutes'")
    assert sign_in("vera", PASSWORD).status_code == 200


def test_revoked_token_is_rejected_on_next_request(team_server, cli):
    server, ana = team_server.server, team_server.ana
    issued = ana.request_json("POST /api/tokens", name="desktop")
    desktop = server.create_client(issued["token"])
    assert desktop.request_json("GET /api/me") == {"name": "ana", "level": "editor", "agent": False}
    assert {item["member"] for item in team_server.bob.request_json("GET /api/tokens")} == {"bob"}
    team_server.bob.request_error(404, f"DELETE /api/tokens/{issued['id']}")
    cli.json("tokens", "revoke", issued["id"])
    desktop.request_error(401, "GET /api/me")


def test_browser_token_ends_on_expiry_or_password_change(team_server, sql):
    server, ana = team_server.server, team_server.ana

    def create_browser_client():
        client = server.create_client()
        client.cookies["throughline_7464"] = server.issue_token("ana", "browser")
        assert client.request_json("GET /api/me")["name"] == "ana"
        return client

    expiring = create_browser_client()
    server.create_client(expiring.cookies["throughline_7464"]).request_error(401, "GET /api/me")
    sql.execute("UPDATE tokens SET expires_at = now() WHERE kind = 'browser'")
    expiring.request_error(401, "GET /api/me")

    signed_in = create_browser_client()
    ana.request_error(403, "POST /api/me/password", current=WRONG_PASSWORD, new="a brand new password")
    ana.request_json("POST /api/me/password", current=PASSWORD, new="a brand new password")
    signed_in.request_error(401, "GET /api/me")


def test_removed_member_loses_access_on_next_request(team_server, cli):
    ana = team_server.ana
    memory = ana.request_json("POST /api/memories", text="We use Celery.", project="ledger")["id"]
    cli.json("teams", "leave", "ana", "ana")
    ana.request_error(404, f"GET /api/memories/{memory}")
    cli.json("teams", "revoke", "vera", "ledger")
    team_server.vera.request_error(404, f"GET /api/memories/{memory}")
    cli.json("accounts", "remove", "ana")
    ana.request_error(401, "GET /api/me")
    assert team_server.bob.request_json(f"GET /api/memories/{memory}")["owner"] == "ana"
    assert "former member" in team_server.root.request_error(409, "POST /api/accounts", name="ana", password=PASSWORD)


def test_last_admin_cannot_be_removed_or_demoted(server, cli, sql):
    ana, bob = server.add_member("ana"), server.add_member("bob", "admin")
    with ThreadPoolExecutor(2) as pool:
        responses = list(
            pool.map(lambda actor, name: actor.delete(f"/api/accounts/{name}"), [ana, bob], ["bob", "ana"])
        )
    assert [item.status_code for item in responses].count(200) == 1

    (last,) = [item["name"] for item in cli.json("accounts")]
    client = {"ana": ana, "bob": bob}[last]
    assert "no admin" in client.request_error(409, f"DELETE /api/accounts/{last}")
    assert "no admin" in client.request_error(409, f"PATCH /api/accounts/{last}", level="editor")
    assert "no admin" in cli.error("accounts", "level", last, "viewer")
    with pytest.raises(psycopg.DatabaseError, match="no admin"):
        sql.execute("DELETE FROM accounts")


def test_agent_token_of_admin_has_only_agent_permissions(team_server, cli):
    agent = team_server.server.create_client(cli.json("tokens", "add", "root", "ci", "--agent")["token"])
    rule = agent.request_json("POST /api/memories", text="Always squash.", project="ledger", category="rule")
    assert (rule["author"], rule["status"]) == ("agent", "proposed")
    assert team_server.root.request_json(f"GET /api/audit?memory={rule['id']}")[0]["actor"] == "agent:root"
    agent.request_error(404, f"POST /api/memories/{rule['id']}/approve")
    agent.request_error(403, "POST /api/tokens", name="more")
    agent.request_error(403, "POST /api/accounts", name="mole", password=PASSWORD)
    agent.request_error(403, "POST /api/process")
    private = team_server.ingest_as("local", team_server.create_transcript("diary").prompt("Dear diary."))
    agent.request_error(403, f"POST /api/conversations/{private}/reassign", project="ledger")
    agent.request_error(403, "POST /api/forget", kind="project", id="ledger", yes=True)
