"""A browser sends cookies to every port of a host. Other local servers must not obtain a usable credential."""

from urllib.parse import urlsplit

import pytest

from tests.serving import URL
from throughline.auth.local_token import create_one_time_link, get_local_token
from throughline.web.authentication import compute_csrf_token

CHROME = {"user-agent": "Mozilla/5.0 AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"}
SAFARI = {"user-agent": "Mozilla/5.0 AppleWebKit/605.1.15 Version/18.0 Safari/605.1.15"}


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]", f"throughline-{'0' * 24}.localhost"])
def test_local_credentials_are_rejected_on_other_hosts(server, workspace, host):
    link = create_one_time_link(workspace.home, URL)
    assert server.create_client().get(link, headers={"host": f"{host}:7464"}).status_code == 401
    cookie = server.create_client().get(link).headers["set-cookie"].partition(";")[0]

    def get_status(authority):
        return server.create_client().get("/api/memories", headers={"host": authority, "cookie": cookie}).status_code

    assert (get_status(urlsplit(link).netloc), get_status(f"{host}:7464")) == (200, 401)


def test_unauthenticated_responses_omit_the_private_host(server, workspace):
    private_host = urlsplit(create_one_time_link(workspace.home, URL)).hostname

    for path in ("/", "/enter", "/enter?code=x", "/sign-in", "/api/health", "/api/me"):
        response = server.create_client().get(path, headers=CHROME)
        assert private_host not in f"{response.headers.items()} {response.text}"


def test_private_host_depends_only_on_workspace(tmp_path):
    first, repeated, other = (urlsplit(create_one_time_link(tmp_path / name, URL)).hostname for name in "aab")

    assert first == repeated != other


def test_link_for_a_non_loopback_address_is_the_sign_in_page(tmp_path):
    assert create_one_time_link(tmp_path, "http://192.0.2.1:7464") == "http://192.0.2.1:7464/sign-in"


def test_basic_authentication_rejects_invalid_credentials(server, workspace):
    client, token = server.create_client(), get_local_token(workspace.home)
    assert client.get("/sign-in?prompt").headers["www-authenticate"].startswith("Basic")
    assert client.get("/api/me", auth=("", token[:-1])).status_code == 401
    assert client.get("/api/me", headers={"authorization": "Basic /w"}).status_code == 401


def test_basic_authentication_requires_csrf_token_for_writes(server, workspace):
    client, token, memory = (
        server.create_client(),
        get_local_token(workspace.home),
        {"text": "I prefer tabs.", "personal": True},
    )
    client.auth = ("anyone", token)

    assert client.get("/sign-in?prompt").headers["location"] == "/"
    client.request_error(403, "POST /api/memories", **memory)
    assert (
        client.post("/api/memories", json=memory, headers={"x-csrf-token": compute_csrf_token(token)}).status_code
        == 200
    )
    assert not client.cookies


def test_basic_authentication_is_rejected_once_accounts_exist(server, workspace):
    server.add_member("ada")

    assert server.create_client().get("/api/me", auth=("", get_local_token(workspace.home))).status_code == 401


def test_member_sign_in_redirects_to_a_random_host_only_in_browsers_that_resolve_it(server):
    server.add_member("ada")

    first, second = (server.create_client().get("/sign-in", headers=CHROME).headers["location"] for _ in range(2))

    assert first != second and first.endswith(".localhost:7464/sign-in")
    assert server.create_client().get(first, headers=CHROME).status_code == 200
    assert server.create_client().get("/sign-in", headers=SAFARI).status_code == 200


def test_link_with_browser_credentials_cannot_call_the_model(server, workspace):
    client = server.create_client()
    client.auth = ("anyone", get_local_token(workspace.home))

    assert "another site" in client.request_error(403, "GET /api/ask?q=jobs")
