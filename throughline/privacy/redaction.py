"""Replace secrets with `[redacted:<kind>]`, in time that is linear in the text.

One pass over the text finds which rules have a trigger in it. Most texts have none; only the rules that do
are compiled and run.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import re2

from throughline.privacy.secret_labels import TRANSLATED_PASSWORD_LABEL
from throughline.privacy.secret_rules import RULES
from throughline.privacy.value_parsing import Candidate

# Increment when the rules detect more, so that text stored under the older rules is redacted again.
RULES_VERSION = 2

_MASK_PREFIX = b"[redacted:"
_MAX_MASK_LENGTH = 40
_TRANSLATED_LABEL_INDEX = len(RULES)


class _Finding(NamedTuple):
    start: int
    rule_index: int
    end: int
    kind: bytes


def redact_secrets(text: bytes) -> bytes:
    """Return the UTF-8 `text` with each secret replaced by a mask. The operation is idempotent."""
    # A mask changes the context of adjacent values, so repeat until a pass finds nothing.
    while rule_indexes := _find_triggered_rules(text):
        findings = sorted(finding for index in rule_indexes for finding in _run_rule(index, text))
        if not findings:
            break
        text = _apply_masks(text, findings)
    return text


def _find_triggered_rules(text: bytes) -> set[int]:
    rule_indexes = set(_compile_triggers().Match(text) or ())
    if _TRANSLATED_LABEL_INDEX in rule_indexes:
        rule_indexes.remove(_TRANSLATED_LABEL_INDEX)
        rule_indexes.update(index for index, rule in enumerate(RULES) if rule.has_translated_label)
    return rule_indexes


def _run_rule(rule_index: int, text: bytes) -> Iterator[_Finding]:
    pattern, kinds = _compile_rule(rule_index)
    previous_end = 0
    for match in pattern.finditer(text):
        group = match.lastindex
        start, end = match.span(group)
        # The kind inside a mask, such as "password", is not a label.
        if start < previous_end or _is_masked(text, start) or _is_masked(text, match.start() + 1):
            continue
        for secret_start, secret_end in RULES[rule_index].validate(Candidate(text, match.start(), start, end)):
            if not _is_masked(text, secret_start):
                previous_end = secret_end
                yield _Finding(secret_start, rule_index, secret_end, kinds[group])


def _is_masked(text: bytes, offset: int) -> bool:
    mask_start = text.rfind(_MASK_PREFIX, max(0, offset - _MAX_MASK_LENGTH), offset + len(_MASK_PREFIX))
    return mask_start >= 0 and text.find(b"]", mask_start, mask_start + _MAX_MASK_LENGTH) >= offset


def _apply_masks(text: bytes, findings: list[_Finding]) -> bytes:
    """Replace the sorted `findings`. Overlapping findings share one mask, which has the kind of the first."""
    parts = []
    offset = 0
    for start, _, end, kind in findings:
        if start >= offset:
            parts += [text[offset:start], _MASK_PREFIX, kind, b"]"]
        offset = max(offset, end)
        # A value that was truncated at a length limit can end inside a UTF-8 sequence.
        while offset < len(text) and text[offset] & 0xC0 == 0x80:
            offset += 1
    return b"".join([*parts, text[offset:]])


def _build_options() -> Any:
    options = re2.Options()
    # Matching bytes, not characters, keeps the automaton small.
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 << 20
    return options


@cache
def _compile_triggers() -> Any:
    triggers = re2.Set.SearchSet(_build_options())
    for rule in RULES:
        triggers.Add((rule.trigger or rule.pattern).encode())
    triggers.Add(TRANSLATED_PASSWORD_LABEL.encode())
    triggers.Compile()
    return triggers


@cache
def _compile_rule(rule_index: int) -> tuple[Any, dict[int, bytes]]:
    pattern = re2.compile(RULES[rule_index].pattern.encode(), _build_options())
    return pattern, {group: name.replace(b"_", b"-") for name, group in pattern.groupindex.items()}
