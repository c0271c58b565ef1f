"""Ingests a directory of real stores into a scratch workspace, and checks the result: `python -m evals.samples FOLDER`.

FOLDER holds generated/TOOL/{home,expected.json}, which are compared field by field with what the database then
gives a user, and public/NAME, which must give conversations and no problem.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from throughline.db.caller import Caller, create_system_caller
from throughline.db.server import PrivateServer
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.ingest.service import run_ingest
from throughline.insights.usage import list_daily_usage, sum_tokens, summarize_usage
from throughline.search.retrieval.query import Filters

_RECORDED_HOME = "/home/dev"
_SIDE_CALL = (7, 0, 3)
_MAX_SIDE_CALL_COUNT = 10
_CONVERSATIONS = """
    SELECT c.id, c.native_id, c.cwd, parent.native_id AS parent, c.relation
    FROM conversations c LEFT JOIN conversations parent ON parent.id = c.parent_id
"""
_COMMANDS = """
    SELECT call.text, result.exit_code FROM messages call
    LEFT JOIN messages result
        ON (result.conversation_id, result.call_id, result.kind) = (call.conversation_id, call.call_id, 'tool_result')
    WHERE call.conversation_id = %s AND call.action = 'run' ORDER BY call.position
"""
_TOKENS = """
    SELECT sum(input_tokens + cache_write_tokens)::int, sum(cached_tokens)::int, sum(output_tokens)::int
    FROM usage WHERE conversation_id = %s
"""


@dataclass(frozen=True)
class StoredConversation:
    id: str
    native_id: str
    cwd: str | None
    parent: str | None
    relation: str | None


@dataclass(frozen=True)
class KnownDifference:
    """A way in which a client's own files differ from what it was served. No tool means any."""

    tool: str | None
    field: str
    reason: str
    covers: Callable[[Any, Any], bool]


KNOWN_DIFFERENCES = [
    KnownDifference(
        None,
        "tokens_served",
        "title and compaction calls are real usage, and expected.json counts scripted replies alone",
        lambda reference, actual: any(
            actual == tuple(figure + calls * more for figure, more in zip(reference, _SIDE_CALL, strict=True))
            for calls in range(1, _MAX_SIDE_CALL_COUNT)
        ),
    ),
    KnownDifference(
        "aider",
        "tokens_served",
        "aider logs only its own rounded estimate",
        lambda reference, actual: actual[0] and actual[2],
    ),
    KnownDifference(
        "cline",
        "tokens_served",
        "Cline leaves reasoning out of the output tokens that it stores",
        lambda reference, actual: actual[:2] == reference[:2] and 0 < actual[2] < reference[2],
    ),
    KnownDifference(
        "continue",
        "commands",
        "Continue stores no exit code for a command that fails with nothing on stderr",
        lambda reference, actual: (
            actual == [(text, code if (text, code) in actual else None) for text, code in reference]
        ),
    ),
]


def compare_sample(db: Session, expected: dict[str, Any], home: Path) -> Iterator[tuple[str, str, object, object]]:
    """Yield (conversation, field, expected value, stored value) for each compared field."""
    expected_by_id = {conversation["native_id"]: conversation for conversation in expected["conversations"]}
    stored = db.fetch_rows(StoredConversation, _CONVERSATIONS)
    yield "all", "conversations", sorted(expected_by_id), sorted(row.native_id for row in stored)
    prompts = db.fetch_column("SELECT text FROM messages WHERE kind = 'prompt'")
    yield (
        "all",
        "not_speech",
        [],
        [text for text in expected["not_speech"] if any(text in prompt for prompt in prompts)],
    )
    by_conversation = [db.execute(_TOKENS, [row.id]).fetchall()[0] for row in stored]
    totals = sum_tokens(summarize_usage(list_daily_usage(db, Filters())))
    summed = tuple(sum(filter(None, figures)) for figures in zip(*by_conversation, strict=True))
    yield "all", "usage", summed, (totals.input_tokens, totals.cached_tokens, totals.output_tokens)
    for row in stored:
        if row.native_id in expected_by_id:
            yield from (
                (row.native_id, *field) for field in _compare_fields(db, row, expected_by_id[row.native_id], home)
            )


def _compare_fields(
    db: Session, stored: StoredConversation, reference: dict[str, Any], home: Path
) -> Iterator[tuple[str, object, object]]:
    def texts(kind: str) -> list[str]:
        query = "SELECT text FROM messages WHERE conversation_id = %s AND kind = %s ORDER BY position"
        return db.fetch_column(query, [stored.id, kind])

    def written(scripted: list[str]) -> list[str]:
        return [text for text in scripted if text and text not in reference.get("not_stored", ())]

    def as_recorded(path: str) -> str:
        """A tool that records no directory reports the location of its log, and the sample has been moved."""
        return path.replace(str(home), _RECORDED_HOME)

    yield "cwd", reference["cwd"], stored.cwd and as_recorded(stored.cwd)
    yield "parent", (reference["parent"], reference["relation"]), (stored.parent, stored.relation)
    for name, kind in (("user_said", "prompt"), ("assistant_said", "reply"), ("thinking", "thinking")):
        yield name, written(reference[name]), texts(kind)
    for name, kind, parts in (
        ("compaction_summaries", "summary", written(reference["compaction_summaries"])),
        ("delegated_prompt", "injected", written([reference.get("delegated_prompt", "")])),
    ):
        yield name, parts, [part for part in parts if any(part in text for text in texts(kind))]
    commands = [(run["command"], run["exit_code"]) for run in reference["commands"]]
    yield "commands", commands, db.execute(_COMMANDS, [stored.id]).fetchall()
    edited = db.fetch_column(
        "SELECT unnest(files) FROM messages WHERE conversation_id = %s AND action = 'edit'", [stored.id]
    )
    yield "files_edited", set(reference["files_edited"]), set(map(as_recorded, edited))
    served = tuple(
        reference["tokens_served"][name] for name in ("input_uncached", "input_cached", "output_with_reasoning")
    )
    yield "tokens_served", served, db.execute(_TOKENS, [stored.id]).fetchone()


def check_sample(workspace: Workspace, sample: Path) -> tuple[int, list[str]]:
    """Ingest and compare `sample`, printing a summary. Return the number of fields compared and the errors."""
    with workspace.transaction(create_system_caller("eval")) as db:
        db.execute("DELETE FROM conversations; DELETE FROM sources")
    expected = sample / "expected.json"
    report = run_ingest(workspace, [sample / "home" if expected.exists() else sample])
    print(f"{sample.parent.name}/{sample.name}: {report.conversations_added} conversations", end=", ")
    print(f"{report.messages_added:,} messages")
    errors = [f"{problem.path}: {problem.reason}" for problem in report.problems]
    errors += [f"unknown records: {name}" for name in report.unknown_records]
    errors += [] if report.messages_added else ["nothing was read"]
    with workspace.transaction(Caller("eval")) as db:
        fields = (
            list(compare_sample(db, json.loads(expected.read_bytes()), sample / "home")) if expected.exists() else []
        )
    allowed: Counter[str] = Counter()
    for native_id, name, reference, actual in fields:
        if reference != actual:
            applicable = (
                known for known in KNOWN_DIFFERENCES if known.tool in (None, sample.name) and known.field == name
            )
            if difference := next((known for known in applicable if known.covers(reference, actual)), None):
                allowed[f"{name}: {difference.reason}"] += 1
            else:
                errors.append(f"{native_id}: {name}\n      expected {reference!r}\n      got      {actual!r}")
    for reason, times in allowed.items():
        print(f"    allowed in {times}: {reason}")
    return len(fields), errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="the name of a sample, such as codex")
    options = parser.parse_args()
    samples = sorted(options.folder.resolve().glob(f"*/{options.only}/"))
    fields = errors = 0
    with TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch))
        try:
            for sample in samples:
                number, sample_errors = check_sample(workspace, sample)
                for fault in sample_errors:
                    print(f"    FAULT {fault}")
                fields, errors = fields + number, errors + len(sample_errors)
        finally:
            workspace.close()
            PrivateServer(workspace.home).stop()
    print(f"{len(samples)} samples, {fields} fields compared, {errors} faults")
    return 1 if errors or not samples else 0


if __name__ == "__main__":
    sys.exit(main())
