"""Scores search and recall's excerpts on real projects: `python -m evals.real_search MEMORIES.jsonl ARCHIVE...`.

Each archive is a home directory as a `.tar.zst`. Each line of MEMORIES.jsonl is a reference memory with `id`, `repo`,
`text`, `category`, `author`, `question`, `answer_terms`, `supersedes` and the `native_id` of each `evidence`.
Superseded memories and those of absent projects are skipped. A text answers a question if it contains every answer
term; `|` separates alternatives.
"""

import argparse
import json
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from evals.search_scoring import create_indexed_workspace
from throughline.db.caller import Caller, create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.base import Embedder
from throughline.inference.embeddings.factory import load_embedder
from throughline.inference.reranker import Reranker, load_reranker
from throughline.memory.embeddings import embed_memories
from throughline.memory.retrieval import recall_context
from throughline.memory.store import NewMemory, Quote, store_memory
from throughline.projects.scope import find_project, scope_to_project
from throughline.search.retrieval.service import search_conversations

_COLUMNS = ("first", "top 3", "search", "recall", "memories")
_LEGEND = """
first, top 3: a conversation that states the answer is the first hit, or among the first three.
search, recall: one of the command's first three excerpts contains the answer.
memories: one of recall's first three memories contains it. They are the reference memories themselves."""


@dataclass(frozen=True)
class ReferenceQuestion:
    project: str
    text: str
    answer_terms: list[str]
    # The conversations that state the answer, best first, and the reference memory.
    native_ids: tuple[str, ...]
    memory: NewMemory

    def is_answered_by(self, texts: Iterable[str]) -> bool:
        """Return whether one of `texts` contains every answer term."""
        return any(
            all(any(form.lower() in text.lower() for form in term.split("|")) for term in self.answer_terms)
            for text in texts
        )


def read_questions(path: Path) -> list[ReferenceQuestion]:
    """Read the questions of the memories that no other memory supersedes."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    superseded_keys = {(row["repo"], row["supersedes"]) for row in rows}
    return [
        ReferenceQuestion(
            row["repo"].rpartition("/")[2],
            row["question"],
            row["answer_terms"],
            tuple(evidence["native_id"] for evidence in row["evidence"]),
            # An agent's instruction cannot be active without approval.
            NewMemory(row["text"], *((row["category"], "person") if row["author"] == "user" else ("fact", "agent"))),
        )
        for row in rows
        if (row["repo"], row["id"]) not in superseded_keys
    ]


def iterate_scoped_questions(
    workspace: Workspace, questions: Iterable[ReferenceQuestion]
) -> Iterator[tuple[Session, ReferenceQuestion]]:
    """Yield each question whose project is stored, with a session scoped to that project."""
    for question in questions:
        with workspace.transaction(Caller("eval")) as db:
            if db.fetch_value("SELECT true FROM projects WHERE name = %s", [question.project]):
                with db.act_as(scope_to_project(db.caller, find_project(db, question.project))):
                    yield db, question


def _iterate_with_reference_memories(
    workspace: Workspace, questions: Sequence[ReferenceQuestion], embedder: Embedder
) -> Iterator[tuple[Session, ReferenceQuestion]]:
    """Like `iterate_scoped_questions`, but store the reference memories first, and roll them back afterwards."""
    with workspace.transaction(create_system_caller("eval")) as db, db.connection.transaction(force_rollback=True):
        for name in db.fetch_column("SELECT name FROM projects ORDER BY name"):
            project = find_project(db, name)
            project_questions = [question for question in questions if question.project == name]
            for question in project_questions:
                _store_reference_memory(db, question)
            embed_memories(db, embedder, project.id)
            with db.act_as(scope_to_project(Caller("eval"), project)):
                yield from ((db, question) for question in project_questions)


def _store_reference_memory(db: UnscopedSession, question: ReferenceQuestion) -> None:
    """Store the memory under its first conversation. The labels name no message, so any one serves as evidence."""
    for conversation_id, message_id, text in db.execute(
        "SELECT c.id, m.id, left(m.text, 100) FROM conversations c JOIN messages m ON m.conversation_id = c.id"
        " WHERE c.native_id = %s AND m.text ~ '^\\S' ORDER BY m.position LIMIT 1",
        [question.native_ids[0]],
    ).fetchall():
        memory_id = compute_public_id("memory", question.memory.text)
        quotes = [Quote(message_id, text)]
        store_memory(db, replace(question.memory, id=memory_id, conversation_id=conversation_id, quotes=quotes))


def score_question(
    db: Session, question: ReferenceQuestion, embedder: Embedder, reranker: Reranker | None
) -> tuple[bool, ...]:
    """Return the outcome of `question` for each of `_COLUMNS`."""
    hits = search_conversations(db, question.text, limit=3, embedder=embedder, reranker=reranker).hits
    is_relevant = [hit.native_id in question.native_ids for hit in hits]
    recalled = recall_context(db, question.text, embedder)
    return (
        any(is_relevant[:1]),
        any(is_relevant),
        question.is_answered_by(hit.excerpt for hit in hits),
        question.is_answered_by(excerpt.text for excerpt in recalled.excerpts[:3]),
        question.is_answered_by(memory.text for memory in recalled.memories[:3]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", type=Path)
    parser.add_argument("archives", type=Path, nargs="*")
    parser.add_argument("--workspace", type=Path, help="Keep the workspace here, so that a second run need not embed.")
    parser.add_argument("--deep", action="store_true", help="Score `search --deep`.")
    options = parser.parse_args()
    outcomes = defaultdict(list)
    with tempfile.TemporaryDirectory() as histories:
        for path in options.archives:
            with tarfile.open(path) as archive:
                archive.extractall(histories, filter="data")
        with create_indexed_workspace(Path(histories), options.workspace) as workspace:
            embedder = load_embedder(workspace.settings)
            reranker = load_reranker(workspace.settings, may_download=True) if options.deep else None
            for db, question in _iterate_with_reference_memories(workspace, read_questions(options.memories), embedder):
                outcomes[question.project].append(score_question(db, question, embedder, reranker))
    print(f"{'':26}{'questions':>10}", *(f"{name:>8}" for name in _COLUMNS))
    for project, rows in [*sorted(outcomes.items()), ("all", list(chain(*outcomes.values())))]:
        print(f"{project:26}{len(rows):10}", *(f"{sum(column) / len(rows):8.1%}" for column in zip(*rows, strict=True)))
    print(_LEGEND)


if __name__ == "__main__":
    main()
