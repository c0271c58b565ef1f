"""The security middleware and error responses."""

import os
import re
import stat

import pytest
from fastapi.routing import iter_route_contexts

from tests.serving import URL, Server
from throughline.auth.local_token import create_one_time_link, get_local_token
from throughline.db.workspace import Workspace
from throughline.web.authentication import compute_csrf_token
from throughline.web.middleware import MAX_BODY_BYTES

PERSONAL_MEMORY = {"text": "I prefer tabs.", "personal": True}


def test_non_public_routes_require_token(server, cli, workspace):
    token = cli.json("token")["token"]
    assert stat.S_IMODE((workspace.home / "token").stat().st_mode) == 0o600
    routes = [(verb, route.path) for route in iter_route_contexts(server.app.routes) for verb in route.methods or ()]
    assert len(routes) > 50
    anonymous_client = server.create_client()
    public_paths = {
        path
        for method, path in routes
        if anonymous_client.request(method, re.sub(r"{.*?}", "1234", path)).headers.get("www-authenticate") != "Bearer"
    }
    assert public_paths <= {"/api/health", "/api/sign-in", "/sign-in"}
    assert anonymous_client.request_json("GET /api/health") == {"status": "ok"}
    assert "throughline token" in server.create_client(token[:-1]).request_error(401, "GET /api/memories")
    assert anonymous_client.get("/api/memories", params={"token": token}).status_code == 401
    assert anonymous_client.get("/static/%2e%2e/api/memories").status_code == 404
    assert server.create_client(token).request_json("GET /api/me") == {
        "name": "local",
        "level": "admin",
        "agent": False,
    }


def test_foreign_host_or_origin_is_rejected_despite_token(server, workspace):
    client = server.create_local_client()

    def get_status(**headers):
        return client.get("/api/me", headers=headers).status_code

    assert {get_status(host=name) for name in ("localhost", "127.0.0.1:7464", "[::1]:7464", "LOCALHOST:1")} == {200}
    assert {get_status(host=name) for name in ("site.test", "localhost.site.test", "localhost:1@site.test", "")} == {
        403
    }
    assert get_status(origin=URL) == 200
    assert {get_status(origin=name) for name in ("http://site.test", "http://localhost:3000", "null", "")} == {403}
    assert server.create_client().get("/api/health", headers={"host": "site.test"}).status_code == 403
    preflight = client.options("/api/memories", headers={"origin": "http://site.test"})
    assert "access-control-allow-origin" not in preflight.headers

    client = Server(workspace, allowed_hosts=["memory.test", "fd00::7"]).create_local_client()
    assert get_status(host="memory.test", origin="https://memory.test") == get_status(host="[fd00::7]:7464") == 200


def test_one_time_link_signs_in_one_browser(server, workspace):
    link, browser = create_one_time_link(workspace.home, URL), server.create_client()
    browser.base_url = link.partition("/enter")[0]
    cookie = browser.get(link).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and get_local_token(workspace.home) not in cookie
    assert server.create_client().get(link).status_code == 401
    assert browser.request_json("GET /api/memories") == []
    # The cookie is not a bearer token.
    server.create_client(browser.cookies["throughline_7464"]).request_error(401, "GET /api/memories")


@pytest.fixture
def signed_in_client(server, workspace):
    link, client = create_one_time_link(workspace.home, URL), server.create_client()
    client.base_url = link.partition("/enter")[0]
    client.get(link)
    return client


def test_cookie_writes_require_csrf_token(signed_in_client):
    browser = signed_in_client
    assert "Reload the page" in browser.request_error(403, "POST /api/memories", **PERSONAL_MEMORY)
    assert browser.post("/api/memories", json=PERSONAL_MEMORY, headers={"x-csrf-token": "0" * 64}).status_code == 403
    csrf = compute_csrf_token(browser.cookies["throughline_7464"])
    assert browser.post("/api/memories", json=PERSONAL_MEMORY, headers={"x-csrf-token": csrf}).status_code == 200
    assert [entry["actor"] for entry in browser.request_json("GET /api/audit")] == ["dashboard"]


def test_deleting_token_file_revokes_cookie(signed_in_client, workspace):
    assert signed_in_client.request_json("GET /api/memories") == []
    (workspace.home / "token").unlink()
    signed_in_client.request_error(401, "GET /api/memories")


def test_expired_link_is_rejected(server, workspace):
    link = create_one_time_link(workspace.home, URL)
    for link_path in (workspace.home / "links").iterdir():
        os.utime(link_path, (0, 0))
    response = server.create_client().get(link)
    assert response.status_code == 401 and "set-cookie" not in response.headers


def test_every_response_has_security_headers(server):
    responses = [
        server.create_local_client().get(path)
        for path in ("/", "/api/memories", "/api/nothing", "/api/memories?limit=0")
    ]
    for response in [
        *responses,
        server.create_client().get("/"),
        server.create_client().get("/", headers={"host": "site.test"}),
    ]:
        policy = dict(
            directive.strip().split(" ", 1) for directive in response.headers["content-security-policy"].split(";")
        )
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert (response.headers["x-content-type-options"], response.headers["cache-control"]) == (
            "nosniff",
            "no-store",
        )


def test_oversized_body_is_rejected_with_or_without_content_length(server):
    oversized_body = b" " * (MAX_BODY_BYTES + 1)
    for client, path in [(server.create_local_client(), "/api/memories"), (server.create_client(), "/api/sign-in")]:
        for content in (oversized_body, iter([oversized_body])):
            response = client.post(path, content=content)
            assert response.status_code == 413 and "1,000,000 bytes at most" in response.json()["detail"]


def test_internal_error_leaks_no_request_text(server, monkeypatch, caplog):
    def raise_error(db, state, *_):
        raise ValueError(state)

    monkeypatch.setattr("throughline.memory.conflicts.queries.list_conflicts", raise_error)
    detail = server.create_local_client().request_error(500, "GET /api/conflicts?state=quokka")
    logged = "".join(record.getMessage() for record in caplog.records if record.name.startswith("throughline"))
    assert "ValueError" in logged and "quokka" not in detail + logged


def test_database_outage_error_omits_address(home):
    offline_server = Server(Workspace(home.path, f"host={home.path}/nowhere dbname=quokka"))
    for detail in (
        offline_server.create_client().request_error(503, "GET /api/health"),
        offline_server.create_local_client().request_error(503, "GET /api/memories"),
    ):
        assert "cannot be reached" in detail and "nowhere" not in detail
