"""Scores reflection on reference memories.

    python -m evals.reference_reflection MEMORIES.jsonl [--misses] [--workspace DIRECTORY]

Each line has `repo`, `id`, `text`, `category`, `author`, `evidence` and `supersedes`. The memories are stored in the
order of their first evidence, or else in file order. A reversal is flagged if it is superseded or in an open
conflict. Any other conflict, supersession or merge is an error, unless a chain of reversals links the two memories.

To score it with a model, pass a new `--workspace`, which is kept. An agent then answers the batches of doubtful pairs
that `THROUGHLINE_HOME=DIRECTORY throughline extract next --all` returns. The same command scores the workspace again.
"""

import argparse
import json
import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from evals.search_scoring import create_indexed_workspace
from throughline.db.caller import create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.jobs.reflection import reflect_pending
from throughline.memory.schemas import USER_ONLY_CATEGORIES
from throughline.memory.store import NewMemory, Quote, store_memory

type Reference = dict[str, Any]
type Pair = tuple[str, str]

_START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
_SELECT_RELATIONS = """
    SELECT 'conflict', earlier_id, later_id FROM conflicts WHERE state = 'open'
    UNION ALL SELECT 'supersession', id, superseded_by FROM memory_chunks WHERE status = 'superseded'
    UNION ALL SELECT 'merge', id, merged_into FROM memory_chunks WHERE status = 'merged'
    UNION ALL SELECT 'doubtful', earlier_id, later_id FROM doubtful_pairs
"""


def write_history(path: Path, references: list[Reference]) -> None:
    """Write each reference as a message of the conversation that states it, in the plain format."""
    records = []
    for index, reference in enumerate(references):
        conversation = {"conversation": reference["evidence"][0]["native_id"]}
        kind = "reply" if reference["author"] == "agent" else "prompt"
        timestamp = (_START_TIME + timedelta(minutes=index)).isoformat()
        records += [
            {"type": "conversation", **conversation, "cwd": f"/reference/{reference['repo']}"},
            {"type": "message", **conversation, "kind": kind, "at": timestamp, "text": reference["text"]},
        ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def store_references(db: UnscopedSession, references: list[Reference]) -> None:
    """Store every reference as an active memory, and leave no message pending for an extractor."""
    messages = db.execute("SELECT conversation_id, id, text FROM messages ORDER BY at").fetchall()
    for reference, (conversation_id, message_id, text) in zip(references, messages, strict=True):
        author = "agent" if reference["author"] == "agent" else "person"
        is_allowed = author == "person" or reference["category"] not in USER_ONLY_CATEGORIES
        category = reference["category"] if is_allowed else "pattern"
        memory = NewMemory(text, category, author, conversation_id=conversation_id, quotes=[Quote(message_id, text)])
        store_memory(db, replace(memory, id=compute_memory_id(reference)))
    db.execute("UPDATE conversations SET extracted_position = next_position, llm_extracted_position = next_position")


def compute_memory_id(reference: Reference) -> str:
    """Return the id under which `reference` is stored."""
    return compute_public_id("reference", reference["id"])


def load_relations(workspace: Workspace, references: list[Reference]) -> dict[str, set[Pair]]:
    """Return the pairs of reference ids in each kind of relation."""
    reference_ids = {compute_memory_id(reference): reference["id"] for reference in references}
    relations: dict[str, set[Pair]] = {kind: set() for kind in ("conflict", "supersession", "merge", "doubtful")}
    with workspace.transaction(create_system_caller("eval")) as db:
        for kind, first_id, second_id in db.execute(_SELECT_RELATIONS):
            relations[kind].add((reference_ids[first_id], reference_ids[second_id]))
    return relations


def reflect_on_references(references: list[Reference], workspace_directory: Path | None) -> dict[str, set[Pair]]:
    """Store `references` in a new workspace, run local reflection, and return the relations."""
    with tempfile.TemporaryDirectory() as directory:
        history_path = Path(directory) / "history.jsonl"
        write_history(history_path, references)
        with create_indexed_workspace(history_path, workspace_directory) as workspace:
            with workspace.transaction(create_system_caller("eval")) as db:
                store_references(db, references)
            reflect_pending(workspace)
            return load_relations(workspace, references)


def find_chained_reversals(reversals: set[Pair]) -> set[Pair]:
    """Return the transitive closure of the (earlier, later) `reversals`."""
    chained = reversals | {(first, last) for first, middle in reversals for other, last in reversals if middle == other}
    return chained if chained == reversals else find_chained_reversals(chained)


def print_scores(references: list[Reference], relations: dict[str, set[Pair]], *, with_misses: bool) -> None:
    """Print the flagged reversals and the errors of each kind."""
    texts = {reference["id"]: reference["text"] for reference in references}
    reversals = {(reference["supersedes"], reference["id"]) for reference in references if reference["supersedes"]}
    flagged = reversals & (relations["conflict"] | relations["supersession"])
    real_pairs = find_chained_reversals(reversals)
    misses = {
        "false conflicts": relations["conflict"] - real_pairs,
        "wrong supersessions": relations["supersession"] - real_pairs,
        "wrong merges": relations["merge"],
        "missed reversals": reversals - flagged,
    }
    print(f"{len(references)} memories; {len(flagged)} of {len(reversals)} reversals flagged", end=", ")
    print(f"{len(flagged & relations['supersession'])} by supersession")
    for name, pairs in misses.items():
        print(f"{name}: {len(pairs)}")
        for earlier_id, later_id in sorted(pairs) if with_misses else ():
            print(f"  {texts[earlier_id]} | {texts[later_id]}")
    doubtful = relations["doubtful"]
    print(f"pairs for a model to review: {len(doubtful)}, with {len(doubtful & reversals)} of the reversals")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", type=Path)
    parser.add_argument("--misses", action="store_true", help="print the texts of every error")
    parser.add_argument("--workspace", type=Path, help="keep the workspace here, or score the one that is here")
    arguments = parser.parse_args()
    references = [json.loads(line) for line in arguments.memories.read_text(encoding="utf-8").splitlines()]
    for reference in references:
        # An id is unique only within its project.
        for key in ("id", "supersedes"):
            reference[key] = reference[key] and f"{reference['repo']}/{reference[key]}"
    references.sort(key=lambda reference: reference["evidence"][0].get("at", ""))
    if arguments.workspace and arguments.workspace.exists():
        with closing(Workspace(arguments.workspace.absolute())) as workspace:
            relations = load_relations(workspace, references)
    else:
        relations = reflect_on_references(references, arguments.workspace)
    print_scores(references, relations, with_misses=arguments.misses)


if __name__ == "__main__":
    main()
