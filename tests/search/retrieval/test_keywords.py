import pytest


def search_native_ids(cli, *arguments):
    return [hit["native_id"] for hit in cli.json("search", *arguments)["hits"]]


def get_highlights(cli, query):
    hit = cli.json("search", query)["hits"][0]
    return [hit["snippet"][start:stop] for start, stop in hit["highlights"]]


def test_search_ranks_rare_terms_above_repeated_terms(home, cli):
    short = home.create_claude_transcript().prompt("the token refresh raced with logout")
    log = home.create_claude_transcript().prompt("fix the bug " * 300).prompt("fix the bug " * 300)
    for number in range(5):
        home.create_claude_transcript().prompt(f"fix bug {number} in some other unrelated place")
    cli.json("ingest")

    hits = search_native_ids(cli, "How did we fix the token refresh bug?")

    assert hits[0] == short.native_id
    assert hits.count(log.native_id) == 1


def test_search_matches_normalized_token_variants(home, cli):
    texts = {
        "call parseHTTPHeader first": ["parseHTTPHeader", "parse_http_header", "header", "parsing"],
        "see src/rate_limit.py": ["src/rate_limit.py", "rate_limit", "limits"],
        "commit with --no-verify": ["--no-verify"],
        "written in C++ long ago": ["c++"],
        "broke in 9fceb02d0ae598e95dc970b74767f19372d61af8": ["9fceb02", "9fceb02d0ae598e95dc970b74767f19372d61af8"],
        "我们决定使用数据库迁移和Redis缓存": ["迁移", "redis 缓存", "库"],
        "Мы выбрали очереди сообщений": ["очередь", "СООБЩЕНИЯ"],
        "the café’s Straße": ["cafe", "CAFE\u0301", "strasse"],
    }
    sessions = {text: home.create_claude_transcript().prompt(text) for text in texts}
    cli.json("ingest")

    for text, queries in texts.items():
        for query in queries:
            assert search_native_ids(cli, query)[:1] == [sessions[text].native_id], query
    assert get_highlights(cli, "迁移") == ["迁移"]
    assert get_highlights(cli, "cafe") == ["café"]


def test_search_requires_quoted_phrase(home, cli):
    exact = home.create_claude_transcript().prompt("the Café\nexport is to be or not to be")
    home.create_claude_transcript().prompt("export the cafe, and export the cafe again")
    cli.json("ingest")

    assert search_native_ids(cli, '"cafe export"') == [exact.native_id]
    assert search_native_ids(cli, '"to be or"') == [exact.native_id]
    assert search_native_ids(cli, '"export cafe" again') == []


@pytest.mark.parametrize(
    "query", ["", " ", '"', "%", "the of", "foo:bar", "\\", "'; DROP TABLE messages; --", '"(["', "\u0301", "x" * 5000]
)
def test_search_returns_no_hits_for_degenerate_query(home, cli, query):
    home.create_claude_transcript().prompt("something else")
    cli.json("ingest")

    assert search_native_ids(cli, query) == []


def test_search_keeps_matching_terms_of_very_long_query(home, cli):
    session = home.create_claude_transcript().prompt("zebra okapi giraffe")
    cli.json("ingest")

    filler = " ".join(f"q{number}z" for number in range(50_000))

    assert search_native_ids(cli, f"zebra okapi giraffe {filler}") == [session.native_id]


def test_search_rejects_overlong_query(cli):
    assert "at most" in cli.error("search", "x " * 600_000)


def test_search_applies_each_filter(home, cli):
    march = home.create_claude_transcript(at="2026-03-02T09:00Z").prompt("gizmo")
    april = home.create_codex_transcript(at="2026-04-02T09:00Z").prompt("hello").reply("gizmo")
    cli.json("ingest")

    assert search_native_ids(cli, "gizmo", "--tool", "codex") == [april.native_id]
    assert search_native_ids(cli, "gizmo", "--kind", "prompt") == [march.native_id]
    assert search_native_ids(cli, "gizmo", "--since", "2026-04-01") == [april.native_id]
    assert search_native_ids(cli, "gizmo", "--until", "2026-03-02") == [march.native_id]


def test_search_rejects_invalid_filter_values(cli):
    assert "tool_result" in cli.error("search", "gizmo", "--kind", "output")
    assert "not a time" in cli.error("search", "gizmo", "--since", "03/02/2026")


def test_search_highlights_error_inside_long_failed_output(home, cli):
    home.create_claude_transcript().run(
        "make", "ok line\n" * 900 + "ImportError: no module named wombat\n" + "ok line\n" * 900, 1
    )
    cli.json("ingest")

    assert get_highlights(cli, "wombat") == ["wombat"]


def test_thread_returns_messages_around_hit(home, cli):
    session = home.create_claude_transcript()
    for number in range(20):
        session.prompt(f"turn{number}x")
    cli.json("ingest")
    message_id = cli.json("search", "turn10x")["hits"][0]["message_id"]

    thread = cli.json("thread", message_id[:8], "--before", 1, "--after", 1)

    assert [message["text"] for message in thread["messages"]] == ["turn9x", "turn10x", "turn11x"]


def test_thread_rejects_unknown_message_id(cli):
    assert "No message" in cli.error("thread", "nonsense")


def test_cli_escapes_control_characters_in_stored_text(home, cli):
    session = home.create_claude_transcript().prompt("gizmo \x1b]0;owned\x07 \x1b[2J \x9b1m [bold]kept[/bold]")
    cli.json("ingest")

    for command in (["search", "gizmo"], ["conversations"], ["show", session.native_id]):
        out = cli(*command).out
        assert "[bold]kept[/bold]" in out
        assert not {"\x1b", "\x07", "\x9b"} & set(out)
