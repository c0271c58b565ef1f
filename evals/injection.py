"""Scores the prompt hook on the stories: silence on unrelated prompts, and the current answer on related ones.

python -m evals.injection [STORIES.jsonl] [--misses]

The prompts in data/prompts.json are model-written. The rows marked "tuning", among them a busy project of forty
memories that are given, not extracted, informed the thresholds, with evals/prompt_replay.py. Another story's
prompt is now and then truly related, so that row is a lower bound. A related prompt counts only if the current memory
is injected, so those rows also pay for whatever the classifier failed to extract.
"""

import argparse
import json
import uuid
from collections.abc import Iterator
from pathlib import Path

from evals.stories import STORIES, Story, create_story_workspace, get_story_directory, read_stories
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.hooks.handlers import handle_hook
from throughline.jobs.runner import process_pending
from throughline.memory.lifecycle import store_stated_memory
from throughline.memory.store import NewMemory
from throughline.projects.scope import get_writable_project

PROMPTS = Path(__file__).parent / "data/prompts.json"
BUSY = {"project": "busy"}
# A set's name, a story, a prompt, and the terms that should be injected, or None if nothing should be.
Case = tuple[str, Story, str, list[str] | None]


def generate_cases(stories: list[Story]) -> Iterator[Case]:
    """Yield the related and unrelated prompts for each story."""
    prompts = json.loads(PROMPTS.read_text(encoding="utf-8"))
    for story, other in zip(stories, [*stories[1:], stories[0]], strict=True):
        for prompt, term in prompts["related"].get(story["project"], []):
            yield "answered, tuning prompts", story, prompt, [term]
        for prompt, term in prompts["related_unseen"].get(story["project"], []):
            yield "answered, unseen prompts", story, prompt, [term]
        for question in story["questions"]:
            yield "answered, the stories' questions", story, question["q"], question["current"]
        yield from (("silent, tuning prompts", story, prompt, None) for prompt in prompts["unrelated"])
        yield from (("silent, unseen prompts", story, prompt, None) for prompt in prompts["unrelated_unseen"])
        turns = [turn["text"] for session in other["sessions"] for turn in session["turns"] if turn["role"] == "user"]
        for prompt in turns + [question["q"] for question in other["questions"]]:
            yield "silent, another story's prompts", story, prompt, None
    for memory, related in prompts["busy_project"].items():
        yield from (("answered, busy project (tuning)", BUSY, prompt, [memory.lower()]) for prompt in related)
    for prompt in prompts["busy_project_unrelated"] + prompts["unrelated"]:
        yield "silent, busy project (tuning)", BUSY, prompt, None


def add_busy_project(workspace: Workspace) -> None:
    """Store and process the memories of the project `BUSY`."""
    with workspace.transaction(Caller("eval")) as db:
        project = get_writable_project(db, get_story_directory(BUSY))
        for text in json.loads(PROMPTS.read_text(encoding="utf-8"))["busy_project"]:
            store_stated_memory(db, NewMemory(text, "decision", "person", project_id=project.id))
    process_pending(workspace)


def run_prompt_hook(workspace: Workspace, story: Story, prompt: str, with_models: bool) -> str:
    """Return the text that the prompt hook injects for `prompt`."""
    payload = {"session_id": uuid.uuid4().hex, "cwd": get_story_directory(story), "prompt": prompt}
    request = {"event": "prompt", "tool": "claude-code", "payload": payload}
    return str(handle_hook(workspace, request, with_models=with_models)["text"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", type=Path, nargs="?", default=STORIES)
    parser.add_argument("--misses", action="store_true")
    arguments = parser.parse_args()
    stories = read_stories(arguments.stories)
    with create_story_workspace(stories) as workspace:
        add_busy_project(workspace)
        for with_models in (True, False):
            outcomes: dict[str, list[bool]] = {}
            for name, story, prompt, terms in generate_cases(stories):
                lines = run_prompt_hook(workspace, story, prompt, with_models).lower().splitlines()
                # Only a memory's own words count: not its date, its id, or what it replaced.
                claims = " ".join(line.split(" it replaced:")[0].rpartition(" (")[0] for line in lines)
                is_correct = all(term in claims for term in terms) if terms else not lines
                outcomes.setdefault(name, []).append(is_correct)
                if arguments.misses and not is_correct:
                    print(f"{name}: {prompt!r} -> {claims.strip()}")
            print("With the service (meaning and keywords):" if with_models else "Without it (keywords alone):")
            for name, results in sorted(outcomes.items()):
                print(f"  {name}: {sum(results)} of {len(results)} ({sum(results) / len(results):.1%})")


if __name__ == "__main__":
    main()
