"""Scores extraction on real projects: `python -m evals.real_projects MEMORIES.jsonl ARCHIVE...`.

The arguments are those of `evals.real_search`. With `--workspace` and no archive, an existing workspace is scored as it
is, for example after a language model has extracted its memories. Precision needs a blind reading of `--sample`.
"""

import argparse
import random
import tarfile
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from evals.real_search import iterate_scoped_questions, read_questions
from evals.search_scoring import create_indexed_workspace
from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.jobs.runner import process_pending
from throughline.memory.queries import list_memories
from throughline.memory.retrieval import recall_context
from throughline.memory.schemas import Evidence

_RESULT_COUNT = 3
_EVIDENCE_COUNT = 3
_CONTEXT_LENGTH = 300
_MEMORY_COUNTS = """
    SELECT p.name, m.status, count(*) FROM memory_chunks m JOIN projects p ON p.id = m.project_id GROUP BY 1, 2
    UNION ALL
    SELECT p.name, 'conflicts', count(*) FROM conflicts c JOIN memory_chunks m ON m.id = c.later_id
    JOIN projects p ON p.id = m.project_id WHERE c.state = 'open' GROUP BY 1
"""
_COUNT_COLUMNS = ("active", "proposed", "superseded", "conflicts", "questions")
_RATE_COLUMNS = ("by memory", "or excerpt")


def print_scores(workspace: Workspace, memories_path: Path) -> None:
    """Print each project's memory counts, and the questions that the first memories or excerpts answer."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with workspace.transaction(Caller("eval")) as db:
        for project, column, count in db.execute(_MEMORY_COUNTS):
            counts[project][column] = count
    embedder = load_embedder(workspace.settings)
    for db, question in iterate_scoped_questions(workspace, read_questions(memories_path)):
        result = recall_context(db, question.text, embedder)
        by_memory = question.is_answered_by(memory.text for memory in result.memories[:_RESULT_COUNT])
        by_excerpt = question.is_answered_by(excerpt.text for excerpt in result.excerpts[:_RESULT_COUNT])
        counts[question.project].update({"questions": 1, "by memory": by_memory, "or excerpt": by_memory or by_excerpt})
    print(f"{'':26}", *(f"{column:>11}" for column in _COUNT_COLUMNS + _RATE_COLUMNS))
    for project, row in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
        rates = (f"{row[column] / max(1, row['questions']):11.1%}" for column in _RATE_COLUMNS)
        print(f"{project:26}", *(f"{row[column]:11}" for column in _COUNT_COLUMNS), *rates)


def _format_evidence(db: Session, evidence: Evidence) -> str:
    kind, message = db.execute(
        "SELECT kind, text FROM messages WHERE conversation_id = %s AND id = %s",
        [evidence.conversation_id, evidence.message_id],
    ).fetchone()
    before, quote, after = message.partition(evidence.quote)
    context = " ".join((before[-_CONTEXT_LENGTH:] + quote + after[:_CONTEXT_LENGTH]).split())
    return f"   Evidence ({kind}): {context}\n"


def format_sample(db: Session, size: int) -> str:
    """Return random active memories with their evidence in context, and nothing that identifies their extractor."""
    memories = sorted(list_memories(db), key=lambda memory: memory.id)
    items = []
    for number, memory in enumerate(random.Random(0).sample(memories, min(size, len(memories))), 1):
        quotes = "".join(_format_evidence(db, evidence) for evidence in memory.evidence[:_EVIDENCE_COUNT])
        items.append(f"{number}. [{memory.project}, {memory.author}] {memory.text}\n{quotes}")
    return "\n".join(items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", type=Path)
    parser.add_argument("archives", type=Path, nargs="*")
    parser.add_argument("--workspace", type=Path, help="Keep the workspace here, or score the one that is here.")
    parser.add_argument("--sample", type=Path, help="Write random active memories here, for a blind reading.")
    parser.add_argument("--sample-size", type=int, default=100)
    options = parser.parse_args()
    if not options.archives and not options.workspace:
        parser.error("pass at least one archive, or --workspace")
    with tempfile.TemporaryDirectory() as histories:
        for path in options.archives:
            with tarfile.open(path) as archive:
                archive.extractall(histories, filter="data")
        with (
            create_indexed_workspace(Path(histories), options.workspace)
            if options.archives
            else closing(Workspace(options.workspace.absolute()))
        ) as workspace:
            if options.archives:
                print(*process_pending(workspace).problems, sep="\n")
            print_scores(workspace, options.memories)
            if options.sample:
                with workspace.transaction(Caller("eval")) as db:
                    options.sample.write_text(format_sample(db, options.sample_size), encoding="utf-8")


if __name__ == "__main__":
    main()
