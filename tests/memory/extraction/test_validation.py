from datetime import UTC, datetime

import pytest

from throughline.memory.extraction.digest import DigestEntry
from throughline.memory.extraction.llm.response import ExtractedMemory
from throughline.memory.extraction.llm.validation import ResponseValidator

FINDING = "Invoice rendering runs out of memory unless fonts are subset before embedding"


def get_author(prompt, category):
    def build_entry(source, text, previous=None):
        timestamp = datetime(2026, 3, 2, tzinfo=UTC)
        return DigestEntry("conversation", source, 0, timestamp, source, text, origin="user", previous=previous)

    reply = build_entry("reply", FINDING)
    validator = ResponseValidator({"A1": reply, "U1": build_entry("prompt", prompt, reply)}, {})
    return validator.validate_memory(ExtractedMemory(FINDING, category, {"A1": FINDING, "U1": prompt})).memory.author


@pytest.mark.parametrize(
    ("prompt", "category"),
    [
        ("why does invoice rendering run out of memory?", "fact"),
        ("should we check the other service too?", "decision"),
        ("look at invoice rendering", "fix"),
    ],
)
def test_finding_keeps_agent_author_when_user_only_asked(prompt, category):
    assert get_author(prompt, category) == "agent"


@pytest.mark.parametrize(
    ("prompt", "category"),
    [("yes, go with that", "decision"), ("invoice rendering runs out of memory unless we subset fonts", "fact")],
)
def test_user_is_author_of_stated_or_accepted_memory(prompt, category):
    assert get_author(prompt, category) == "person"


@pytest.mark.parametrize(("duplicates", "expected_status"), [(["M1"], "active"), ([], "proposed")])
def test_terse_repetition_is_supported_by_repeated_memory(duplicates, expected_status):
    prompt = "subset the fonts again"
    entry = DigestEntry("conversation", "prompt", 0, datetime(2026, 3, 2, tzinfo=UTC), "prompt", prompt, "user")
    extracted = ExtractedMemory(FINDING, "rule", {"U1": prompt}, duplicates=duplicates)

    assert ResponseValidator({"U1": entry}, {"M1": FINDING}).validate_memory(extracted).memory.status == expected_status
