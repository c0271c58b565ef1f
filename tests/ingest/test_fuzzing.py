"""Ingests every adapter's store after seeded corruption. PYTEST_FUZZ_ROUNDS sets the number of rounds."""

import json
import os
import random
import re
from importlib import import_module

from tests.adapters.json_files import PROMPT
from tests.adapters.test_contract import MODULES, list_files

ROUNDS = int(os.environ.get("PYTEST_FUZZ_ROUNDS", 2))
EDGE_VALUES = [None, True, -1, 2**70, 1e308, "", "\0", "\ud83d", "../..", "9" * 400, [], [None], {}, {"type": []}]
INTERNAL_ERROR_PATTERN = re.compile(
    r"NoneType|object (?:has|is)|unhashable|unsupported operand|out of range|not supported"
)


def mutate_json(value, rng):
    """Replace one value in `value`, at any depth, with one of `EDGE_VALUES`."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(EDGE_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutate_json(value[key], rng)
    return value


def corrupt_content(content, suffix, rng):
    if suffix == ".json":
        return json.dumps(mutate_json(json.loads(content), rng)).encode()
    if suffix == ".jsonl":
        lines = content.splitlines()
        index = rng.randrange(len(lines))
        lines[index] = json.dumps(mutate_json(json.loads(lines[index]), rng)).encode()
        return b"\n".join([*lines, b""])
    start = rng.randrange(len(content))
    return content[:start] + rng.randbytes(4) + content[start + rng.choice([4, 400]) :]


def test_ingest_isolates_corruption_without_internal_errors(home, cli, sql):
    home.create_claude_transcript().prompt("The intact conversation")
    for seed in range(ROUNDS):
        directory = home.path / f"round-{seed}"
        for module in MODULES.values():
            (directory / module).mkdir(parents=True)
            import_module(f"tests.adapters.stores.{module}").write_sample_store(directory / module)
        rng = random.Random(seed)
        for path in list_files(directory):
            if content := path.read_bytes():
                path.write_bytes(corrupt_content(content, path.suffix, rng))

        report = cli.json("ingest", directory, home.path / ".claude")

        assert [problem for problem in report["problems"] if INTERNAL_ERROR_PATTERN.search(problem["reason"])] == [], (
            seed
        )
    prompts = {text for (text,) in sql.execute("SELECT text FROM messages WHERE kind = 'prompt'")}
    assert {"The intact conversation", PROMPT} <= prompts
