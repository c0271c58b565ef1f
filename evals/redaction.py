"""Measure redaction on synthetic cases, and list the masks in real transcripts.

    python -m evals.redaction [SAMPLES_DIRECTORY...]

Each distinct mask is printed with its context. Real transcripts contain secrets and test passwords, so false positives
can be identified only by reviewing that list.
"""

import contextlib
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from evals.redaction_cases import NON_SECRET_TEXTS, generate_secret_cases
from throughline.privacy.redaction import redact_secrets


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(child)


def _read_texts(directory: Path) -> Iterator[bytes]:
    """Yield the strings of each JSON line, and other lines unchanged. Skip images and signatures."""
    for path in sorted(path for path in directory.rglob("*") if path.is_file()):
        for line in path.read_text(errors="replace").split("\n"):
            record: object = line
            with contextlib.suppress(ValueError):
                record = json.loads(line)
            yield from (text.encode(errors="replace") for text in _iter_strings(record) if " " in text[:400])


def _format_mask(line: bytes) -> str:
    mask = re.search(rb"\[redacted:[a-z0-9-]+\]", redact_secrets(line))
    offset = mask.start() if mask else 0
    kind = mask[0].decode() if mask else "[multi-line]"
    return f"{kind} {line[max(0, offset - 40) : offset]!r} | {line[offset : offset + 40]!r}"


def _report_synthetic_cases() -> None:
    cases = [(template.replace("§", secret), secret) for template, secret in generate_secret_cases()]
    missed = [text for text, secret in cases if secret.encode() in redact_secrets(text.encode())]
    print(f"Masked {len(cases) - len(missed)} of {len(cases)} synthetic secrets.", *missed, sep="\n  ")
    altered = [text for text in NON_SECRET_TEXTS if redact_secrets(text.encode()) != text.encode()]
    print(f"Altered {len(altered)} of {len(NON_SECRET_TEXTS)} texts without a secret.", *altered, sep="\n  ")


def _report_masks(directory: Path) -> None:
    texts = list(_read_texts(directory))
    start_time = time.process_time()
    redacted_texts = [redact_secrets(text) for text in texts]
    cpu_seconds = time.process_time() - start_time
    masks = set()
    for original, redacted in zip(texts, redacted_texts, strict=True):
        if original != redacted:
            changed_lines = set(original.split(b"\n")) - set(redacted.split(b"\n"))
            masks |= {_format_mask(line) for line in changed_lines}
    print(*sorted(masks), sep="\n")
    megabytes = sum(map(len, texts)) / 1e6
    print(f"{len(masks)} distinct masks in {megabytes:.1f} MB, {cpu_seconds:.2f} CPU s.")


def main() -> None:
    """Print the results for the synthetic cases and for each directory on the command line."""
    _report_synthetic_cases()
    for directory in sys.argv[1:]:
        _report_masks(Path(directory))


if __name__ == "__main__":
    main()
