"""Scores what holds now, end to end: transcript files, ingest, process, recall and conflicts.

python -m evals.stories [STORIES.jsonl] [--misses]
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evals.search_scoring import create_indexed_workspace
from evals.transcripts import ClaudeCodeTranscript, CodexTranscript
from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.jobs.runner import process_pending
from throughline.memory.conflicts.queries import list_conflicts
from throughline.memory.retrieval import recall_context
from throughline.memory.schemas import Memory
from throughline.projects.scope import find_project, scope_to_project

STORIES = Path(__file__).parent / "data/stories.jsonl"
Story = dict[str, Any]


def read_stories(path: Path = STORIES) -> list[Story]:
    """Load the stories from a JSON Lines file."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def get_story_directory(story: Story) -> str:
    """Return the working directory of the story's project."""
    return f"/stories/{story['project']}"


@contextmanager
def create_story_workspace(
    stories: list[Story], prepare: Callable[[Workspace], None] = lambda _: None
) -> Iterator[Workspace]:
    """Yield a temporary workspace that has ingested and processed `stories`."""
    with tempfile.TemporaryDirectory() as home:
        for story in stories:
            for session in story["sessions"]:
                writer = CodexTranscript if session["tool"] == "codex" else ClaudeCodeTranscript
                transcript = writer(Path(home), get_story_directory(story), session["date"])
                for turn in session["turns"]:
                    (transcript.prompt if turn["role"] == "user" else transcript.reply)(turn["text"])
        with create_indexed_workspace(Path(home), None) as workspace:
            prepare(workspace)
            for problem in process_pending(workspace).problems:
                print(problem)
            yield workspace


def score_story(db: Session, workspace: Workspace, story: Story, misses: list[str]) -> Counter[str]:
    """Count correct recalls and detected conflicts for `story`, appending failures to `misses`."""
    counts: Counter[str] = Counter()
    for question in story["questions"]:
        first = recall_context(db, question["q"], load_embedder(workspace.settings)).memories[:1]
        text = first[0].text.lower() if first else ""
        is_current = all(term in text for term in question["current"])
        is_outdated = not is_current and any(term in text for term in question["outdated"])
        counts.update(questions=1, current=is_current, outdated=is_outdated)
        if not is_current:
            misses.append(f"{story['id']} {'outdated' if is_outdated else 'missed'}: {question['q']} -> {text}")
    conflicts = list_conflicts(db)
    for expected in story["conflicts"]:
        found = any(
            _contains_term(conflict.earlier, expected["a"]) and _contains_term(conflict.later, expected["b"])
            for conflict in conflicts
        )
        counts.update(conflicts=1, found=found)
        if not found:
            misses.append(f"{story['id']} conflict not found: {expected}")
    if not story["conflicts"] and not any(question["outdated"] for question in story["questions"]):
        counts.update(calm_stories=1, false_alarms=len(conflicts))
        misses += [
            f"{story['id']} false alarm: {conflict.earlier.text} | {conflict.later.text}" for conflict in conflicts
        ]
    return counts


def _contains_term(memory: Memory, term: str) -> bool:
    return term in memory.text.lower()


def print_scores(workspace: Workspace, stories: list[Story], with_misses: bool = False) -> None:
    """Print recall and conflict scores over `stories`."""
    total: Counter[str] = Counter()
    misses: list[str] = []
    with workspace.transaction(Caller("eval")) as db:
        for story in stories:
            with db.act_as(scope_to_project(db.caller, find_project(db, get_story_directory(story)))):
                total.update(score_story(db, workspace, story, misses))
    if with_misses:
        print(*misses, sep="\n")
    for name, of in (("current", "questions"), ("outdated", "questions"), ("found", "conflicts")):
        print(f"{name}: {total[name]} of {total[of]} {of} ({total[name] / total[of]:.1%})")
    print(f"false alarms: {total['false_alarms']} in {total['calm_stories']} stories with no change")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", type=Path, nargs="?", default=STORIES)
    parser.add_argument("--misses", action="store_true")
    arguments = parser.parse_args()
    stories = read_stories(arguments.stories)
    with create_story_workspace(stories) as workspace:
        print_scores(workspace, stories, arguments.misses)


if __name__ == "__main__":
    main()
