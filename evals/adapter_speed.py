"""Megabytes a second for each adapter, on one core of Linux: `python -m evals.adapter_speed FOLDER [--tool T]`.

FOLDER is laid out as for `evals.samples`. Of each format that a tool has there, the store with the most messages is
grown by `evals.large_stores` and read from a warm disk cache. A database counts at its size on disk. Time is CPU
time, the best of a few reads.
"""

import argparse
import random
import shutil
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from evals.large_stores import StoreEnlarger
from throughline.ingest.discovery import DiscoveredSource, discover_sources
from throughline_adapters import registry
from throughline_adapters.contract import Conversation, Message, Record, Unreadable, Usage
from throughline_adapters.plain import encode

TARGET_MB_PER_SECOND = 30
_READ_COUNT = 5
_TRIAL_COPIES = 8


def _read_records(store: DiscoveredSource) -> Iterator[Record]:
    return registry.adapter(store.tool).read(store.source, None)


def _count_messages(store: DiscoveredSource) -> int:
    return sum(isinstance(record, Message) for record in _read_records(store))


def _list_files(store: DiscoveredSource) -> list[Path]:
    return [path for path in {store.source.path, *store.source.companions} if path.is_file()]


def _measure_bytes(store: DiscoveredSource) -> int:
    if store.source.path.suffix:
        return sum(path.stat().st_size for path in _list_files(store))
    # Vibe's source only points to its files, so it counts at the bytes that are read.
    before = psutil.Process().io_counters().read_chars
    _count_messages(store)
    return int(psutil.Process().io_counters().read_chars - before)


def _measure_cpu_seconds(store: DiscoveredSource) -> float:
    started = time.process_time()
    deque(_read_records(store), maxlen=0)
    return time.process_time() - started


def _select_largest_stores(directory: Path) -> dict[tuple[str, str], DiscoveredSource]:
    """Return the store with the most messages for each (tool, format). The format is the sample name and suffix."""
    stores = defaultdict(list)
    for sample in sorted(directory.glob("*/*/")):
        for store in discover_sources([sample])[0]:
            variant = sample.name.removeprefix(store.tool).strip("-") if sample.name.startswith(store.tool) else ""
            stores[store.tool, f"{variant} {store.source.path.suffix or store.source.path.name}".strip()].append(store)
    return {name: max(store, key=_count_messages) for name, store in sorted(stores.items())}


def _cycle_real_texts(records: list[Record]) -> dict[str, Iterator[str]]:
    messages = [record for record in records if isinstance(record, Message)]
    random.Random(0).shuffle(messages)
    return {kind: cycle([m.text for m in messages if m.kind == kind]) for kind in ("reply", "thinking", "tool_result")}


def _enlarge_store(store: DiscoveredSource, real_texts: dict[str, Iterator[str]], size: float) -> None:
    """Enlarge `store` to about `size` bytes, unless that corrupts it, as with content-addressed parts."""
    originals = {path: path.read_bytes() for path in _list_files(store)}
    enlarger, before = StoreEnlarger(list(_read_records(store)), real_texts), _count_messages(store)

    def repeat(copies: int) -> None:
        for path, content in originals.items():
            path.write_bytes(content)
            if copies > 1:
                enlarger.grow(path, copies)

    original_bytes = _measure_bytes(store)
    repeat(_TRIAL_COPIES)
    is_valid = _count_messages(store) > before and not any(
        isinstance(record, Unreadable) for record in _read_records(store)
    )
    repeat(round(size * _TRIAL_COPIES / max(_measure_bytes(store) - original_bytes, 1)) if is_valid else 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tool", action="append", choices=registry.list_tools())
    parser.add_argument("--megabytes", type=float, default=5, help="how large to grow each store")
    options = parser.parse_args()
    print("| Tool | Format | MB | Messages | MB/s |\n|---|---|---|---|---|")
    slow = []
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(options.folder, Path(scratch, "samples"), copy_function=shutil.copyfile)
        real = [
            record for store in discover_sources([copy / "public/claude-code"])[0] for record in _read_records(store)
        ]
        # No client writes the plain format, so its sample is an export.
        (export := copy / "public/plain").mkdir()
        exported = (record for record in real if isinstance(record, Conversation | Message | Usage))
        (export / "export.jsonl").write_bytes(b"".join(encode(exported)))
        for (tool, format_name), store in _select_largest_stores(copy).items():
            if tool not in (options.tool or [tool]):
                continue
            # These three are large and real already.
            if tool not in ("claude-code", "codex", "plain"):
                _enlarge_store(store, _cycle_real_texts(real), options.megabytes * 1e6)
            megabytes = _measure_bytes(store) / 1e6
            speed = megabytes / min(_measure_cpu_seconds(store) for _ in range(_READ_COUNT))
            print(
                f"| {tool} | {format_name} | {megabytes:,.2f} | {_count_messages(store):,} | {speed:,.0f} |", flush=True
            )
            slow += [f"{tool} {format_name}"] if speed < TARGET_MB_PER_SECOND else []
    if slow:
        print(f"Below {TARGET_MB_PER_SECOND} MB/s: {', '.join(slow)}", file=sys.stderr)
    return 1 if slow else 0


if __name__ == "__main__":
    sys.exit(main())
