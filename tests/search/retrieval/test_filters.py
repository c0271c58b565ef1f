import pytest


@pytest.fixture
def transcript(home, cli):
    transcript = home.create_claude_transcript().prompt("gizmo sprocket")
    cli.json("ingest")
    return transcript


def test_tool_filter_resolves_alias(cli, transcript):
    hits = cli.json("search", "gizmo", "--tool", "claude")["hits"]

    assert [hit["native_id"] for hit in hits] == [transcript.native_id]


def test_tool_filter_rejects_unknown_tool(cli):
    assert "claude-code" in cli.error("usage", "--tool", "claud")


def test_tool_filter_accepts_stored_tool_without_adapter(cli, sql, transcript):
    sql.execute("UPDATE conversations SET tool = 'uninstalled'")

    assert len(cli.json("conversations", "--tool", "uninstalled")) == 1


def test_time_filter_rejects_reversed_range(cli):
    assert "is not before `until`" in cli.error("search", "gizmo", "--since", "1d", "--until", "2w")
