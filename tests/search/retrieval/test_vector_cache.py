import pytest

from throughline.search.indexing.embeddings import embed_pending
from throughline.search.retrieval import vector_cache


@pytest.fixture
def transcript(home, cli, workspace, embedder):
    vector_cache.get_vector_cache.cache_clear()
    home.create_codex_transcript().prompt("flange bracket")
    transcript = home.create_claude_transcript().prompt("gizmo sprocket")
    cli.json("ingest")
    embed_pending(workspace)
    return transcript


def search_scores(cli, query):
    return [(hit["snippet"], hit["explanation"]) for hit in cli.json("search", query, "--explain")["hits"]]


def test_search_uses_vectors_added_after_caching(transcript, cli, workspace):
    search_scores(cli, "gizmo sprocket")
    transcript.prompt("widget grommet")
    cli.json("ingest")
    embed_pending(workspace)

    scores = search_scores(cli, "widget grommet")

    vector_cache.get_vector_cache.cache_clear()
    assert scores == search_scores(cli, "widget grommet")
    assert scores[0][0] == "widget grommet"


def test_search_omits_cached_conversation_after_forget(transcript, cli):
    assert search_scores(cli, "gizmo sprocket")

    cli.json("forget", "conversation", transcript.native_id, "--yes")

    assert search_scores(cli, "gizmo sprocket") == []


def test_search_scores_do_not_depend_on_eviction(transcript, cli, monkeypatch):
    expected = search_scores(cli, "gizmo bracket")
    monkeypatch.setattr(vector_cache, "_MAX_PASSAGE_BYTES", 0)

    assert [search_scores(cli, "gizmo bracket") for _ in range(2)] == [expected, expected]
    assert not vector_cache.get_vector_cache(256)._passages
