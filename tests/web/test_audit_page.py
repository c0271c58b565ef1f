"""The audit page's sentences and filters."""

import csv
import html
import re

import pytest

from tests.serving import PASSWORD
from tests.web.story import CELERY, DRAMATIQ, POSTGRES, REDIS, create_story
from tests.web.test_pages import DashboardClient, sign_in_member


@pytest.fixture
def story(home, cli, stub_classifier):
    return create_story(home, cli, stub_classifier)


def list_sentences(dashboard, query=""):
    rows = re.findall(r"</svg><p>(.*?)</p>", dashboard.get_page(f"/audit?{query}"))
    return [html.unescape(re.sub(r"<[^>]+>", "", row)) for row in rows]


def test_audit_describes_memory_changes_as_sentences(story, server, cli):
    dashboard = DashboardClient(server.create_local_client())
    [conflict] = cli.json("conflicts", "list", "--state", "open", "--all")
    dashboard.client.post("/conflicts/resolve", data={"id": conflict["id"], "keep": "earlier"})
    dashboard.client.post("/memories/pin", data={"id": story.memories[DRAMATIQ]})

    assert {
        f"You kept “{REDIS}” over “{POSTGRES}”",
        f"You pinned “{DRAMATIQ}”",
        f"Extracted “{CELERY}”",
        f"Superseded “{CELERY}” with “{DRAMATIQ}”",
        f"A conflict was found between “{REDIS}” and “{POSTGRES}”",
    } <= set(list_sentences(dashboard))


def test_audit_applies_each_filter(story, server):
    dashboard = DashboardClient(server.create_local_client())
    dashboard.client.post("/memories/pin", data={"id": story.memories[DRAMATIQ]})

    assert list_sentences(dashboard, "actor=api") == [f"You pinned “{DRAMATIQ}”"]
    assert sorted(list_sentences(dashboard, "topic=conflicts")) == [
        f"A change was noted from “{CELERY}” to “{DRAMATIQ}”",
        f"A conflict was found between “{REDIS}” and “{POSTGRES}”",
    ]
    assert list_sentences(dashboard, "until=2020-01-01") == []
    assert list_sentences(dashboard, "since=2020-01-01") == list_sentences(dashboard)


def test_audit_names_other_members(home, cli, server):
    home.create_claude_transcript().prompt("Hello")
    cli.json("ingest")
    server.add_member("ana")
    ana = sign_in_member(server, "ana")
    ana.submit_form("/accounts", name="ben", password=PASSWORD, level="admin")
    ana.submit_form("/teams/join", team="ana", name="ben")
    ana.submit_form("/teams/grant", team="ana", name="ledger")

    assert {
        "ana added the account ben",
        "ana added ben to the team ana",
        "ana granted “ledger” to the team ana",
    } <= set(list_sentences(sign_in_member(server, "ben"), "topic=team"))


def test_audit_download_applies_page_filters(home, cli, server, stub_classifier):
    home.write_settings('[embedding]\nprovider = "none"\n')
    dashboard = DashboardClient(server.create_local_client())
    dashboard.client.post(f"/api/memories/{cli.json('remember', '--personal', CELERY)['id']}/pin")
    [url] = re.findall(r'href="([^"]*format=csv[^"]*)"', dashboard.get_page("/audit?actor=api"))

    rows = csv.DictReader(dashboard.get_page(html.unescape(url)).splitlines())

    assert [row["actor"] for row in rows] == ["api"]
