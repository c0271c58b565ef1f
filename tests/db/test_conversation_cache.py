import pytest

from throughline.db.caller import Caller
from throughline.db.conversation_cache import ConversationCache

COMMIT = 'git commit -m "Round totals half to even"', "[main 1a2b3c4] Round totals half to even"


@pytest.fixture
def transcript(home, cli):
    transcript = home.create_claude_transcript().prompt("Fix the rounding of totals.").run(*COMMIT)
    cli.json("ingest")
    return transcript


@pytest.fixture
def load_texts(workspace):
    """Load message texts through a cache. Return them, and whether the cache had to read any."""
    read_ids = []

    def read_texts(db, ids):
        read_ids.extend(ids)
        return db.execute("SELECT conversation_id, text FROM messages WHERE conversation_id = ANY (%s)", [ids])

    cache = ConversationCache(read_texts)

    def load_cached_texts(revisions=None, projects=None):
        read_ids.clear()
        with workspace.transaction(Caller("test", projects=projects)) as db:
            items = cache.load_items(
                db, revisions or dict(db.execute("SELECT id, revision FROM conversations").fetchall())
            )
        return [text for texts in items.values() for text in texts], bool(read_ids)

    return load_cached_texts


def count_output_tokens(cli, *options):
    return sum(row["output_tokens"] for row in cli.json("usage", *options))


def test_load_items_does_not_reread_unchanged_conversation(transcript, load_texts):
    texts, _ = load_texts()

    assert load_texts() == (texts, False)


def test_load_items_includes_appended_message(transcript, cli, load_texts):
    load_texts()
    transcript.reply("Done.")
    cli.json("ingest")

    assert "Done." in load_texts()[0]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE messages SET text = 'changed' WHERE position = 0",
        "DELETE FROM messages WHERE position = 0",
        "INSERT INTO usage SELECT conversation_id, 'other', key, shared, model, at, 1, 1, 1, 1 FROM usage",
        "UPDATE usage SET repeated = true",
        "DELETE FROM usage",
    ],
)
def test_load_items_rereads_after_any_write(transcript, sql, load_texts, statement):
    load_texts()
    sql.execute(statement)

    assert load_texts()[1]


def test_load_items_does_not_keep_what_a_caller_read_after_losing_access(transcript, sql, load_texts):
    revisions = dict(sql.execute("SELECT id, revision FROM conversations").fetchall())

    assert load_texts(revisions, projects=()) == ([], True)
    assert "Fix the rounding of totals." in load_texts()[0]


def test_timeline_omits_cached_commit_subject_after_forget(transcript, cli):
    assert "half to even" in cli("timeline").out

    cli.json("forget", "memory", cli.json("remember", "Round totals half to even", "--personal")["id"], "--yes")

    assert "half to even" not in cli("timeline").out


def test_usage_splits_cached_slot_at_time_bound(transcript, cli):
    transcript.reply("Done.")
    cli.json("ingest")

    assert count_output_tokens(cli) == 20
    assert count_output_tokens(cli, "--since", "2026-03-02T09:00:20") == 10
    assert count_output_tokens(cli, "--until", "2026-03-02T09:00:20") == 10
