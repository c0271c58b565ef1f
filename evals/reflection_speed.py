"""Times reflection on one project with many memories, and then on one more.

    python -m evals.reflection_speed [--memories 10000]

The memories are the statements of the classifier's training pairs, so far more of them conflict than in a real project.
"""

import argparse
import random
import re
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from throughline.db.caller import Caller, create_system_caller
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.jobs.reflection import reflect_pending
from throughline.memory.service import create_memory
from throughline.memory.store import NewMemory, store_memory
from throughline.projects.scope import find_project


def generate_statements(count: int) -> list[str]:
    """Return `count` distinct statements from the training pairs."""
    lines = "\n".join(
        path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("classifier/data/pairs-*"))
    )
    texts = re.findall(r"(?m)^(?:=|\w+:) (.+)", lines)
    random.Random(0).shuffle(texts)
    return [texts[n % len(texts)] + (f" (in part {n // len(texts)})" if n >= len(texts) else "") for n in range(count)]


def measure_reflection(workspace: Workspace, count: int) -> None:
    """Print the time to reflect on `count` memories, and then on single additions."""
    with workspace.transaction(create_system_caller("eval")) as db:
        project_id = find_project(db, "/benchmark", create=True).id
        for age, text in enumerate(generate_statements(count)):
            said_at = datetime.now(UTC) - timedelta(hours=age)
            store_memory(db, NewMemory(text, "decision", "person", project_id=project_id, said_at=said_at))
    started = time.perf_counter()
    reflected = reflect_pending(workspace)
    print(f"{count:,} memories, {reflected.pairs_judged:,} pairs: {time.perf_counter() - started:.0f} s")
    for text in ("Invoices are archived after seven years", "We moved the queue to NATS", "Never log request bodies"):
        started = time.perf_counter()
        with workspace.transaction(Caller("eval")) as db:
            create_memory(db, workspace.settings, NewMemory(text, "decision", "person", project_id=project_id))
        print(f"one more: {time.perf_counter() - started:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as home:
        try:
            measure_reflection(Workspace(Path(home)), parser.parse_args().memories)
        finally:
            PrivateServer(Path(home)).stop()


if __name__ == "__main__":
    main()
