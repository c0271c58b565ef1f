import pytest

from throughline.errors import InvalidInputError
from throughline.memory.extraction.llm.contradictions import validate_contradiction
from throughline.memory.extraction.llm.response import Contradiction

REMAINDER = "Every file is scanned for viruses, resized to three widths and stripped of location metadata."
EARLIER = f"Uploads go to the local disk. {REMAINDER}"
LATER = "Uploads go to S3."


@pytest.mark.parametrize(("later_text", "expected_label"), [(LATER, "conflict"), (f"{LATER} {REMAINDER}", "change")])
def test_partial_reversal_supersedes_only_if_it_restates_the_remainder(later_text, expected_label):
    grounds = Contradiction("uploads", "go to the local disk", "go to S3", replaces=True)

    assert validate_contradiction(grounds, EARLIER, later_text) == expected_label


@pytest.mark.parametrize(
    ("grounds", "expected_reason"),
    [
        (Contradiction("uploads", "go to Azure", "go to S3"), "must be a quote"),
        (Contradiction("uploads", "go to the local disk", ""), "must be a quote"),
        (Contradiction("backups", "go to the local disk", "go to S3"), "both texts"),
        (Contradiction("", "go to the local disk", "go to S3"), "both texts"),
        (Contradiction("uploads", "Uploads go", "Uploads go to"), "both claims"),
    ],
)
def test_invalid_grounds_are_rejected(grounds, expected_reason):
    with pytest.raises(InvalidInputError, match=expected_reason):
        validate_contradiction(grounds, EARLIER, LATER)
