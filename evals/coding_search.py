"""Searches real coding sessions, all projects pooled: `python -m evals.coding_search FOLDER`.

FOLDER holds the public samples. The questions, in data/search_questions.jsonl, were written and labelled by a language
model, and name the samples by their native ids.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from evals.search_scoring import Question, create_indexed_workspace, print_scores

_QUESTIONS = Path(__file__).parent / "data/search_questions.jsonl"


def load_questions() -> Iterator[Question]:
    """Yield the labelled search questions."""
    for row in map(json.loads, _QUESTIONS.read_text(encoding="utf-8").splitlines()):
        style, part = row["style"], row["part"]
        groups = ("all", part, style, f"{style}, {part}") if row["native_ids"] else (f"{style}, {part}",)
        yield Question(row["question"], frozenset(row["native_ids"]), groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--workspace", type=Path, help="Keep the workspace here, so that a second run need not embed.")
    parser.add_argument("--deep", action="store_true", help="Also score `search --deep`, which takes minutes.")
    options = parser.parse_args()
    with create_indexed_workspace(options.samples, options.workspace) as workspace:
        print_scores(workspace, list(load_questions()), deep=options.deep)


if __name__ == "__main__":
    main()
