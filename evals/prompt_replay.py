"""Replays a workspace's prompts in order through the prompt hook's selection, against the memories stated by then.

python -m evals.prompt_replay OUTPUT [--project NAME]... [--limit 60] [--keywords-only]

It reads the workspace that the environment names, which must be processed, and changes nothing in it. It prints the
share of prompts that get an injection, and writes a random sample of them to OUTPUT for a blind reading. No brief is
replayed, so a memory that a real conversation would have had from its brief can be injected here.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from throughline.continuity.agents.context import AgentSession, ContextWindow, scope_to_agent
from throughline.continuity.briefs.relevance import select_relevant_memories
from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.base import Embedder
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.recall import RecalledMemory
from throughline.projects.scope import Project, find_project
from throughline.text.formatting import truncate_text

_SELECT_PROMPTS = """
    SELECT m.conversation_id, c.tool, m.at, left(m.text, 8000) AS text
    FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE c.project_id = %s AND c.relation IS DISTINCT FROM 'subagent' AND m.kind = 'prompt' AND m.origin = 'user'
    ORDER BY m.at, m.position
"""
# A model writes a memory after reading all its evidence, so the text did not exist before the last of it.
_SELECT_UNWRITTEN_IDS = "SELECT DISTINCT memory_id FROM evidence WHERE at >= %s"


@dataclass(frozen=True)
class Prompt:
    """A user's prompt in a stored conversation."""

    conversation_id: str
    tool: str
    at: datetime
    text: str


def list_projects(db: Session, names: list[str]) -> list[Project]:
    """Return the projects in `names`, or all projects if it is empty."""
    return [find_project(db, name) for name in names or db.fetch_column("SELECT id FROM projects ORDER BY name")]


def replay_prompts(
    db: Session, project: Project, embedder: Embedder | None
) -> Iterator[tuple[Prompt, list[RecalledMemory]]]:
    """Yield each prompt of `project` with the memories that the hook injects, each once per conversation."""
    injected_ids: defaultdict[str, set[str]] = defaultdict(set)
    for prompt in db.fetch_rows(Prompt, _SELECT_PROMPTS, [project.id]):
        agent_session = AgentSession(prompt.tool, project, prompt.conversation_id)
        unwritten_ids = db.fetch_column(_SELECT_UNWRITTEN_IDS, [prompt.at])
        context = ContextWindow(injected_ids=frozenset([*injected_ids[prompt.conversation_id], *unwritten_ids]))
        with scope_to_agent(db, agent_session):
            memories = select_relevant_memories(db, prompt.text, embedder, agent_session, context, as_of=prompt.at)
        injected_ids[prompt.conversation_id].update(memory.id for memory in memories)
        yield prompt, memories


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--project", action="append", default=[])
    parser.add_argument("--limit", type=int, default=60)
    parser.add_argument("--keywords-only", action="store_true", help="Select as a hook does without the service.")
    arguments = parser.parse_args()
    workspace = Workspace.from_environment()
    embedder = None if arguments.keywords_only else load_embedder(workspace.settings, is_background=False)
    with workspace.transaction(Caller("eval")) as db:
        results = [
            (project, prompt, memories)
            for project in list_projects(db, arguments.project)
            for prompt, memories in replay_prompts(db, project, embedder)
        ]
    injections = [result for result in results if result[2]]
    memory_count = sum(len(memories) for _, _, memories in injections)
    print(f"{len(injections)} of {len(results)} prompts get an injection, with {memory_count} memories in all.")
    sample = random.Random(0).sample(injections, min(arguments.limit, len(injections)))
    with arguments.output.open("w", encoding="utf-8") as file:
        for number, (project, prompt, memories) in enumerate(sample, 1):
            print(f"{number}. [{project.name}] Prompt: {truncate_text(prompt.text, 900)}", file=file)
            for index, memory in enumerate(memories, 1):
                print(f"   {number}.{index} Injected: {memory.text}", file=file)
            print(file=file)


if __name__ == "__main__":
    main()
