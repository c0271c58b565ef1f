"""Signing in continues to the requested page."""

from urllib.parse import urlencode

from tests.serving import PASSWORD


def test_sign_in_redirects_to_requested_page(server):
    server.add_member("ana")
    client = server.create_client()
    sign_in_url = client.get("/search?q=a%26b&tool=codex").headers["location"]
    assert f'action="{sign_in_url}"' in client.get(sign_in_url).text

    response = client.post(sign_in_url, data={"name": "ana", "password": PASSWORD})

    assert response.headers["location"] == "/search?q=a%26b&tool=codex"


def test_sign_in_ignores_target_on_another_site(server):
    client = server.create_local_client()

    for target in ("https://site.test/", "//site.test", "/\\site.test", "/\t/site.test", "javascript:1"):
        assert client.get(f"/sign-in?{urlencode({'next': target})}").headers["location"] == "/", target
