"""The offer of extraction by the user's agent."""

import io
import re

import pytest

from tests.serving import URL
from tests.web.test_pages import DashboardClient
from throughline.auth.local_token import create_one_time_link
from throughline.cli.context import CLIContext
from throughline.cli.llm_formatting import take_extraction_offer
from throughline.cli.terminal import Terminal

OFFER = re.compile(r"about [\d,]+ tokens for 1 conversation")


@pytest.fixture(autouse=True)
def ingest_conversation(home, cli):
    home.create_claude_transcript().prompt("The ledger uses Postgres.")
    cli.json("ingest")


def test_cli_offer_is_made_once(home, workspace):
    cli_context = CLIContext(Terminal(io.StringIO(), io.StringIO()), home.path, workspace)

    assert OFFER.search(take_extraction_offer(cli_context))
    assert take_extraction_offer(cli_context) is None


def test_setup_offers_extraction_without_recording_consent(home, cli, sql):
    home.write_settings('[models.extract]\nprovider = "claude"')

    result = cli("setup", "--tool", "claude-code", "--no-service", "--yes")

    assert "1,500 tokens per conversation" in result.out
    assert sql.execute("SELECT count(*) FROM model_consents").fetchone() == (0,)


def test_dashboard_shows_offer_until_dismissed(server, workspace):
    dashboard, link = DashboardClient(server.create_client()), create_one_time_link(workspace.home, URL)
    dashboard.client.base_url = link.partition("/enter")[0]
    dashboard.client.get(link)
    assert OFFER.search(dashboard.get_page("/"))

    assert not OFFER.search(dashboard.submit_form("/extraction-offer/dismiss"))
