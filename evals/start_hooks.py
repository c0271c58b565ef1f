"""Counts how many concurrent start hooks receive a brief, with a cold and then a warm cache.

python -m evals.start_hooks DIRECTORY [--hooks 20] [--rounds 3]

It uses the workspace that the environment names, and its service if one is running. DIRECTORY is the working directory
of a project that has a brief. The hooks are recorded in the workspace's injection log.
"""

import argparse
import json
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from throughline.db.brief_cache import invalidate_briefs
from throughline.paths import get_workspace_directory


def run_start_hook(directory: str) -> bool:
    """Run one new conversation's start hook in `directory`, and return whether it printed a brief."""
    payload = json.dumps({"session_id": uuid.uuid4().hex, "cwd": directory, "source": "startup"})
    hook = subprocess.run(["throughline", "hook", "start"], input=payload, capture_output=True, text=True, check=True)
    return "<throughline-context>" in hook.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--hooks", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.hooks) as executor:
        for _ in range(arguments.rounds):
            invalidate_briefs(get_workspace_directory())
            for cache_state in ("cold", "warm"):
                started_at = time.monotonic()
                brief_count = sum(executor.map(run_start_hook, [arguments.directory] * arguments.hooks))
                print(f"{cache_state}: {brief_count} of {arguments.hooks} in {time.monotonic() - started_at:.1f} s")


if __name__ == "__main__":
    main()
