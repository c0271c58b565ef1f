import random
import re
from datetime import UTC, date, datetime

import pytest

from throughline.db.caller import Caller
from throughline.search.indexing.embeddings import embed_pending
from throughline.search.retrieval.query import build_phrase_pattern, parse_query
from throughline.search.retrieval.service import search_conversations

WEDNESDAY = datetime(2026, 4, 15, 9, tzinfo=UTC)
FRAGMENTS = [
    *'"""“”\'`\\%_*?+|^$.,:;()[]{}<>-/#\0\n\t\u00a0\u0301\u2028\u202e\ud83d\ufeff\x1cİßſKǅ²٣😀',
    *["gizmo", "gizmmo", "Café", "src/a_b.py", "--no-verify", "c++", "getUser", "9fceb02", "迁移", "очередь", "ran"],
    *[
        "in",
        "on",
        "the",
        "of",
        "last",
        "past",
        "this",
        "ago",
        "a few",
        "today",
        "friday",
        "may",
        "March",
        "sept",
        "Feb",
    ],
    *[
        "day",
        "weeks",
        "month",
        "years",
        "0",
        "1st",
        "29",
        "31",
        "999",
        "2000",
        "2024",
        "2099",
        "2026-02-30",
        "2026-13-01",
    ],
]


def generate_queries(count):
    generator = random.Random(4)
    for _ in range(count):
        text = "".join(
            generator.choice(FRAGMENTS) + generator.choice(["", " ", " "]) for _ in range(generator.randint(0, 9))
        )
        yield f'"{text}"' if generator.random() < 0.2 else text


def test_parse_query_keeps_invariants_for_random_input():
    for text in generate_queries(2000):
        query = parse_query(text, WEDNESDAY)

        assert "\0" not in query.text and query.text.encode().decode() == query.text
        assert len(set(query.terms)) == len(query.terms) and all(query.terms)
        assert all(part in query.text for part in query.phrases + query.literals)
        assert all(re.compile(build_phrase_pattern(phrase)) for phrase in query.phrases)
        assert all(start < stop and start <= WEDNESDAY for start, stop in query.dates.periods) if query.dates else True


def test_search_highlights_stay_inside_snippet_for_random_queries(home, cli, workspace):
    for text in generate_queries(5):
        home.create_claude_transcript().prompt(f"{text} {' '.join(FRAGMENTS)}")
    cli.json("ingest")
    embed_pending(workspace)

    with workspace.transaction(Caller("test")) as db:
        hits = [
            hit for text in generate_queries(100) for hit in search_conversations(db, text, limit=1, now=WEDNESDAY).hits
        ]

    assert len(hits) > 20
    assert all(0 <= start < stop <= len(hit.snippet) for hit in hits for start, stop in hit.highlights)


@pytest.mark.parametrize(
    ("words", "start", "stop"),
    [
        ("yesterday", "2026-04-14", "2026-04-15"),
        ("on Friday", "2026-04-10", "2026-04-11"),
        ("last week", "2026-04-06", "2026-04-13"),
        ("last month", "2026-03-01", "2026-04-01"),
        ("in December", "2025-12-01", "2026-01-01"),
        ("3 days ago", "2026-04-12", "2026-04-13"),
        ("8 May 2025", "2025-05-08", "2025-05-09"),
        ("Feb 29", "2024-02-29", "2024-03-01"),
    ],
)
def test_parse_query_separates_date_expression_from_terms(words, start, stop):
    query = parse_query(f"the gizmo {words}", WEDNESDAY)

    assert [timestamp.date() for timestamp in query.dates.periods[0]] == [
        date.fromisoformat(start),
        date.fromisoformat(stop),
    ]
    assert query.terms == ("gizmo",)


@pytest.mark.parametrize("text", ["it may fail", "a buffer of 2048", '"in March"'])
def test_parse_query_ignores_non_date_words(text):
    assert parse_query(text, WEDNESDAY).dates is None
