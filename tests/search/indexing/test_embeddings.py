from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from throughline.errors import UnavailableError
from throughline.search.indexing.embeddings import embed_pending


def count_vectors_by_model(sql):
    return sql.execute("SELECT model, vector_dims(vector), count(*) FROM passage_vectors GROUP BY 1, 2").fetchall()


def add_prompts(session, name, count):
    for number in range(count):
        session.prompt(f"{name} turn{number}")
    return session


def test_embed_pending_embeds_only_speech_once_newest_first(home, cli, workspace, embedder):
    long_text = " ".join(f"word{number}" for number in range(600))
    old = home.create_claude_transcript().prompt(long_text).think("musing").run("make", "tool output")
    home.create_codex_transcript(at="2026-04-01").prompt("newer")
    cli.json("ingest")
    progress = []

    count = embed_pending(workspace, lambda completed_count, total: progress.append((completed_count, total)))

    assert (embedder.texts[0], "".join(embedder.texts[1:])) == ("newer", long_text)
    assert progress == [(1, count), (count, count)]
    assert embed_pending(workspace) == 0
    old.reply("added later")
    cli.json("ingest")
    assert (embed_pending(workspace), embedder.texts[count:]) == (1, ["added later"])


def test_embed_pending_resumes_after_failure(home, cli, workspace, embedder):
    add_prompts(home.create_claude_transcript(), "older", 1)
    add_prompts(home.create_claude_transcript(at="2026-04-01"), "newer", 100)
    cli.json("ingest")
    assert "covers 0 of 2" in cli.json("search", "older")["notices"][0]
    embed_pending(workspace, limit=1)
    embedder.response_override = 500, ""
    with pytest.raises(UnavailableError):
        embed_pending(workspace)
    embedder.response_override = None

    assert embed_pending(workspace, limit=36) == 36
    partial = cli.json("search", "older")
    assert len(partial["hits"]) == 1 and "covers 1 of 2" in partial["notices"][0]
    assert embed_pending(workspace) == 1
    assert cli.json("search", "older")["notices"] == []


def test_concurrent_workers_embed_each_passage_once(home, cli, workspace, embedder):
    for name in "abc":
        add_prompts(home.create_claude_transcript(), name, 5)
    cli.json("ingest")
    embedder.on_request = Barrier(3, timeout=60).wait

    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(embed_pending, [workspace] * 3))

    assert counts == [5, 5, 5]
    assert len(embedder.texts) == len(set(embedder.texts)) == 15


def test_model_change_never_mixes_vector_spaces(home, cli, workspace, sql, embedder):
    older = home.create_claude_transcript().prompt("gizmo sprocket")
    home.create_claude_transcript(at="2026-04-01").prompt("widget flange")
    cli.json("ingest")
    embed_pending(workspace)

    # Another dimension, the same dimension again, and more dimensions than an HNSW index allows.
    for model, dimensions in (("second-64", 64), ("third-64", 64), ("fourth-3072", 3072)):
        embedder.configure_model(model)
        assert embed_pending(workspace, limit=1) == 1
        halfway = cli.json("search", "gizmo sprocket")
        assert [hit["native_id"] for hit in halfway["hits"]] == [older.native_id]
        assert "covers 1 of 2" in halfway["notices"][0]
        assert cli.json("related", older.native_id)["hits"] == []
        assert embed_pending(workspace) == 1
        assert count_vectors_by_model(sql) == [(f"ollama:{model}", dimensions, 2)]
        assert cli.json("search", "gizmo sprocket", "--explain")["hits"][0]["explanation"]["topic"] > 5


def test_deleting_passage_deletes_its_vector(home, cli, workspace, sql, embedder):
    edited, forgotten = (
        home.create_claude_transcript().prompt("kept").prompt("first draft"),
        home.create_claude_transcript().prompt("private"),
    )
    cli.json("ingest")
    embed_pending(workspace)

    cli.json("forget", "conversation", forgotten.native_id, "--yes")
    edited.path.write_text(edited.path.read_text().replace("first draft", "the second draft"))
    cli.json("ingest")

    assert count_vectors_by_model(sql) == [("ollama:first-256", 256, 1)]
    assert sql.execute("SELECT count(*) FROM conversation_vectors").fetchone() == (0,)
    assert (embed_pending(workspace), embedder.texts[-1]) == (1, "the second draft")


def test_conversation_forgotten_during_inference_gets_no_vector(home, cli, workspace, sql, embedder):
    session = home.create_claude_transcript().prompt("private")
    cli.json("ingest")
    embedder.on_request = lambda: cli.json("forget", "conversation", session.native_id, "--yes")

    assert (embed_pending(workspace), embedder.texts, count_vectors_by_model(sql)) == (0, ["private"], [])


def test_remote_embedder_sends_no_secret_except_configured_key(home, cli, workspace, embedder, monkeypatch):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    embedder.configure_model("first-256", "openai", 'api_key = "configured"')
    home.create_claude_transcript().prompt(f"deploy with {secret}").reply("gizmo sprocket")
    cli.json("ingest")
    embed_pending(workspace)

    assert cli.json("search", f"gizmo sprocket {secret}")["hits"][0]["snippet"] == "gizmo sprocket"
    assert embedder.keys == {"Bearer configured"}
    assert secret not in " ".join(embedder.texts)


@pytest.mark.parametrize("padding_length", [0, 3970])
def test_remote_embedder_is_sent_no_secret_from_recall(cli, embedder, padding_length):
    cli.json("remember", "The gizmo needs a sprocket.", "--personal")
    cli.json("process")

    cli.json("recall", f"gizmo {'x' * padding_length} ghp_{'a1B2c3D4e5F6' * 3}")

    assert embedder.texts[-1].startswith("gizmo ")
    assert "ghp_" not in embedder.texts[-1]


def test_search_falls_back_to_keywords_when_embedder_fails(home, cli, workspace, embedder):
    home.create_claude_transcript().prompt("gizmo")
    cli.json("ingest")
    embed_pending(workspace)

    def get_notice():
        results = cli.json("search", "gizmo")
        assert len(results["hits"]) == 1
        return results["notices"][0]

    for status, body, cause in [
        (401, "bad key sk-123", "answered 401"),
        (200, "<html>Sign in</html>", "did not answer with vectors"),
        (200, '{"embeddings": []}', "one vector for each text"),
    ]:
        embedder.response_override = status, body
        assert "Only keywords" in get_notice() and cause in get_notice() and "sk-123" not in get_notice()
    embedder.shutdown()
    embedder.server_close()
    assert "cannot be reached" in get_notice()


def test_invalid_model_directory_leaves_passages_pending(home, cli, workspace, stub_classifier):
    home.create_claude_transcript().prompt("gizmo")
    cli.json("ingest")
    home.write_settings(f'[embedding]\nfolder = "{home.path}"')
    with pytest.raises(UnavailableError, match=r"needs tokenizer\.json"):
        embed_pending(workspace)

    for name in ("tokenizer.json", "model.onnx"):
        (home.path / name).write_text("cut short")
    with pytest.raises(UnavailableError, match="could not be loaded"):
        embed_pending(workspace)

    home.write_settings("")
    assert cli.json("process")["passages_embedded"] == 1


def test_local_model_embeds_only_openings_of_exchange(home, cli, workspace, sql):
    long_text = "The export is slow. " * 300
    home.create_claude_transcript().prompt(long_text).reply(f"First: {long_text}").run("make", "ok").reply(long_text)
    cli.json("ingest")

    embed_pending(workspace)

    rows = sql.execute("SELECT position, count(*) FROM passage_vectors GROUP BY 1 ORDER BY 1").fetchall()
    assert rows == [(0, 2), (4, 3)]
