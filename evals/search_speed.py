"""Times searches in this process, with the model loaded: `python -m evals.search_speed`.

It uses the workspace that the environment names, which should have been ingested and processed. No query was used to
choose a weight or a budget: they are runs of words from the workspace's own messages, and the held-out coding set.
"""

import argparse
import random
import time
from statistics import median, quantiles

from evals import coding_search
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.search.retrieval.service import search_conversations

_WARM_UP = 10


def sample_queries(workspace: Workspace, kinds: list[str], count: int, seed: int) -> list[str]:
    """Return up to `count` runs of two to eight words from stored messages of `kinds`."""
    rng = random.Random(seed)
    with workspace.transaction(Caller("eval")) as db:
        texts = db.fetch_column(
            "SELECT left(text, 600) FROM messages WHERE (conversation_id, position) IN"
            " (SELECT conversation_id, position FROM passages WHERE kind = ANY (%s) AND term_count >= 10"
            " ORDER BY hashtextextended(conversation_id || position, %s) LIMIT %s)",
            [kinds, seed, count],
        )
    queries = []
    for text in texts:
        words, length = text.replace('"', " ").split(), rng.randint(2, 8)
        start = rng.randrange(max(len(words) - length, 1))
        queries.append(" ".join(words[start : start + length]))
    return queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100, help="How many to draw from speech, and from tools' text.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    workspace = Workspace.from_environment()
    embedder = load_embedder(workspace.settings)
    query_sets = {
        "from speech": sample_queries(workspace, ["prompt", "reply"], options.queries, options.seed),
        "from tools' text": sample_queries(workspace, ["tool_call", "tool_result"], options.queries, options.seed),
        "questions": [question.text for question in coding_search.load_questions() if "held-out" in question.groups],
    }
    notices = set()

    def measure_milliseconds(query: str) -> float:
        started = time.perf_counter()
        with workspace.transaction(Caller("eval")) as db:
            notices.update(
                text
                for text in search_conversations(db, query, embedder=embedder).notices
                if "No match for" not in text
            )
        return 1000 * (time.perf_counter() - started)

    for query in sample_queries(workspace, ["reply"], _WARM_UP, options.seed + 1):
        measure_milliseconds(query)
    timings = {name: [measure_milliseconds(query) for query in queries] for name, queries in query_sets.items()}
    timings["all"] = [duration for times in timings.values() for duration in times]
    for name, times in timings.items():
        p95 = quantiles(times, n=20)[-1]
        print(f"{name:18}{len(times):5} queries   median {median(times):6.1f} ms   p95 {p95:6.1f} ms")
    print(*notices, sep="\n")


if __name__ == "__main__":
    main()
