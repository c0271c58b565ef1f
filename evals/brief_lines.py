"""Writes the memory lines of each project's brief, with their evidence, for a blind reading against a rubric.

python -m evals.brief_lines OUTPUT [--project NAME]... [--tool claude-code]

It reads the workspace that the environment names, which must be processed, and changes nothing in it.
"""

import argparse
from pathlib import Path

from evals.prompt_replay import list_projects
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.memory.queries import load_memories
from throughline.sync.client.reads import preview_brief
from throughline.text.formatting import truncate_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--project", action="append", default=[])
    parser.add_argument("--tool", default="claude-code")
    arguments = parser.parse_args()
    entries = []
    workspace = Workspace.from_environment()
    with workspace.transaction(Caller("eval")) as db:
        for project in list_projects(db, arguments.project):
            items = preview_brief(db, workspace, project, arguments.tool).items
            ids = [source_id for item in items for entity, source_id in item.sources if entity == "memory"]
            for memory in load_memories(db, list(dict.fromkeys(ids))):
                author = "user" if memory.author == "person" else "agent"
                quotes = [f"   Evidence: {truncate_text(evidence.quote, 400)}" for evidence in memory.evidence[:2]]
                entries.append("\n".join([f"[{project.name}, {author}] {memory.text}", *quotes]))
    text = "".join(f"{number}. {entry}\n\n" for number, entry in enumerate(entries, 1))
    arguments.output.write_text(text, encoding="utf-8")
    print(f"Wrote {len(entries)} memory lines to {arguments.output}.")


if __name__ == "__main__":
    main()
