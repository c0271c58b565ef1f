"""Measures the prompts of `extract next`: `python -m evals.extraction_cost HOME [--memories FILE]`.

HOME is a workspace directory with ingested history. Every batch is answered with an empty list and then rolled back,
so the prompts hold no related memories: the upper bound adds their maximum length to each. With `--memories`, it also
reports how many labelled memories have their answer term in the condensed evidence, and would count as supported.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.inference.llm.budget import BYTES_PER_TOKEN
from throughline.memory.extraction.digest import load_digest
from throughline.memory.extraction.llm.batches import lease_batch
from throughline.memory.extraction.llm.condense import condense_digest
from throughline.memory.extraction.llm.request import MAX_MEMORIES_LENGTH
from throughline.memory.extraction.llm.response import ExtractionResponse
from throughline.memory.extraction.llm.submission import submit_response
from throughline.memory.extraction.llm.validation import MIN_SUPPORT, compute_support


def print_prompt_sizes(db: Session) -> None:
    """Lease every batch, and print the estimated input tokens per conversation."""
    conversation_count = db.fetch_value("SELECT count(*) FROM conversations WHERE relation IS DISTINCT FROM 'subagent'")
    prompts = []
    while (batch := lease_batch(db)).batch_id and batch.prompt:
        prompts.append(batch.prompt)
        submit_response(db, batch.batch_id, ExtractionResponse([]))
    byte_count = sum(len(prompt.encode()) for prompt in prompts)
    lower, upper = (
        size // BYTES_PER_TOKEN // conversation_count
        for size in (byte_count, byte_count + len(prompts) * MAX_MEMORIES_LENGTH)
    )
    print(f"{conversation_count} conversations in {len(prompts)} batches: {lower} to {upper} tokens per conversation")
    print(f"Longest prompt: {max(map(len, prompts)) + MAX_MEMORIES_LENGTH} characters at most")


def print_coverage(db: Session, memories_path: Path) -> None:
    """Print how many labelled memories survive condensing and the support check, and how many mismatched ones do."""
    entries, condensed_texts = {}, {}
    for conversation_id, stop in db.execute("SELECT id, next_position FROM conversations").fetchall():
        digest = load_digest(db, conversation_id, 0, stop)
        entries |= {entry.message_id: entry for entry in digest}
        condensed_texts |= {entry.message_id: text.lower() for entry, text in condense_digest(digest, set())}
    projects = set(db.fetch_column("SELECT name FROM projects"))
    memories = [json.loads(line) for line in memories_path.read_text(encoding="utf-8").splitlines()]
    memories = [memory for memory in memories if memory["repo"] in projects]
    counts, generator = Counter[str](), random.Random(0)
    for memory in memories:
        ids = [evidence["message_id"] for evidence in memory["evidence"] if evidence["message_id"] in entries]
        if not ids:
            continue
        cited_entries = [entries[message_id] for message_id in ids]
        other = generator.choice([other for other in memories if other["repo"] == memory["repo"]])
        shown_text = " ".join(condensed_texts.get(message_id, "") for message_id in ids)
        counts["in the digest"] += 1
        counts["answer term shown"] += any(term in shown_text for term in memory["answer_terms"][0].split("|"))
        counts["supported"] += compute_support(memory["text"], cited_entries) >= MIN_SUPPORT
        counts["another memory's text supported"] += compute_support(other["text"], cited_entries) >= MIN_SUPPORT
    print(f"Of {len(memories)} labelled memories: {dict(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--memories", type=Path)
    arguments = parser.parse_args()
    with Workspace(arguments.home).transaction(Caller("eval")) as db, db.connection.transaction(force_rollback=True):
        print_prompt_sizes(db)
        if arguments.memories:
            print_coverage(db, arguments.memories)


if __name__ == "__main__":
    main()
