"""Joins data/real-sentences.tsv, which holds labels but no text, with the digests of the training projects."""

import csv
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evals.classifier.invented_data import DATA_DIRECTORY
from throughline.db.caller import create_system_caller
from throughline.db.workspace import Workspace
from throughline.inference.classifier.encoding import Role
from throughline.memory.extraction.classification import build_turn
from throughline.memory.extraction.digest import load_digest
from throughline.text.answers import parse_answers
from throughline.text.sentences import split_sentences

LABELS_PATH = DATA_DIRECTORY / "real-sentences.tsv"
# Projects are grouped so that each fold has about a third of the labelled sentences.
PROJECT_FOLDS = {
    **dict.fromkeys(["cli", "agent-swarm", "agent-tail", "portfolio"], 0),
    **dict.fromkeys(["lightfast", "forge", "cipher-box", "cyspbot", "duet"], 1),
    **dict.fromkeys(["bmad-module-skill-forge", "neuralips26", "optimize-anything", "vibereq"], 2),
}
_SELECT_CONVERSATIONS = """
    SELECT c.id, p.name AS project, c.next_position FROM conversations c JOIN projects p ON p.id = c.project_id
    WHERE p.name = ANY(%s) ORDER BY p.name, c.started_at, c.id
"""


class RealTurn(NamedTuple):
    message_id: str
    fold: int
    role: Role
    sentences: list[str]
    # The sentences of the reply that a prompt responds to.
    previous: list[str]


class SentenceLabel(NamedTuple):
    # The mean, over its readings, of the probability that the sentence passes the rubric.
    score: float
    category: str | None


def hash_sentence(text: str) -> str:
    """Return the id under which the label of `text` is stored."""
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def load_turns(workspace: Workspace) -> Iterator[RealTurn]:
    """Yield the turns of the training projects in order, split as the classifier splits them."""
    with workspace.transaction(create_system_caller("training")) as db:
        for conversation in db.fetch_named(_SELECT_CONVERSATIONS, [list(PROJECT_FOLDS)]):
            for entry in load_digest(db, conversation.id, 0, conversation.next_position):
                if entry.source != "plan":
                    turn = build_turn(entry)
                    parts = parse_answers(turn.text) if turn.role == "answer" else split_sentences(turn.text)
                    previous = [sentence.text for sentence in split_sentences(turn.previous or "")]
                    fold = PROJECT_FOLDS[conversation.project]
                    yield RealTurn(entry.message_id, fold, turn.role, [part.text for part in parts], previous)


def load_labels() -> dict[str, SentenceLabel]:
    """Return the labels by sentence hash."""
    with LABELS_PATH.open(newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {row["hash"]: SentenceLabel(float(row["score"]), row["category"] or None) for row in rows}


def load_json_lines(path: Path | None) -> list[dict[str, Any]]:
    """Return the objects in the file at `path`, or none if `path` is None."""
    return [json.loads(line) for line in path.read_text().splitlines()] if path else []
