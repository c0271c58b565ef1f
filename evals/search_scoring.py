"""What the search evaluations share: a throwaway workspace, and a table of how often the right conversation leads."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from throughline.db.caller import Caller
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.base import NullEmbedder
from throughline.inference.embeddings.factory import load_embedder
from throughline.inference.reranker import load_reranker
from throughline.ingest.service import run_ingest
from throughline.projects.scope import find_project, scope_to_project
from throughline.search.indexing.embeddings import embed_pending
from throughline.search.retrieval.service import search_conversations


@dataclass(frozen=True)
class Question:
    text: str
    # Any of these conversations is a right answer. With none, the right answer is nothing.
    native_ids: frozenset[str]
    # The rows of the table that it counts towards.
    groups: tuple[str, ...]
    project: str | None = None


@contextmanager
def create_indexed_workspace(histories: Path, workspace_directory: Path | None) -> Iterator[Workspace]:
    """Yield a workspace with default settings that has ingested and embedded `histories`."""
    with tempfile.TemporaryDirectory() as temporary:
        workspace = Workspace((workspace_directory or Path(temporary)).absolute())
        try:
            run_ingest(workspace, [histories.absolute()])
            embed_pending(workspace)
            yield workspace
        finally:
            workspace.close()
            PrivateServer(workspace.home).stop()


def print_scores(workspace: Workspace, questions: Sequence[Question], *, deep: bool = False) -> None:
    """Print hit@1, hit@5 and the empty-result rate for each configuration and question group."""
    print(f"{'':38}{'questions':>10}{'hit@1':>8}{'hit@5':>8}{'nothing':>9}")
    default = load_embedder(workspace.settings)
    configurations = {"default": (default, None), "keywords only": (NullEmbedder(), None)} | (
        {"deep": (default, load_reranker(workspace.settings, may_download=True))} if deep else {}
    )
    for name, (embedder, reranker) in configurations.items():
        outcomes = defaultdict(list)
        for question in questions:
            with workspace.transaction(Caller("eval")) as db:
                project = question.project and find_project(db, question.project, workspace.home)
                with db.act_as(scope_to_project(db.caller, project) if project else db.caller):
                    hits = search_conversations(db, question.text, limit=5, embedder=embedder, reranker=reranker).hits
            is_correct = [hit.native_id in question.native_ids for hit in hits]
            for group in question.groups:
                outcomes[group].append((any(is_correct[:1]), any(is_correct), not hits))
        for group, rows in sorted(outcomes.items()):
            top_one, top_five, empty_rate = (sum(column) / len(rows) for column in zip(*rows, strict=True))
            print(f"{name:15}{group:23}{len(rows):10}{top_one:8.1%}{top_five:8.1%}{empty_rate:9.1%}")
