"""The schema of a model's response to an extraction request."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from throughline.errors import InvalidInputError, TooLargeError
from throughline.inference.llm.decoding import decode_response

MAX_RESPONSE_BYTES = 200_000

Strings = Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=20)]


class Contradiction(msgspec.Struct, forbid_unknown_fields=True):
    """A model's grounds for saying that an earlier and a later memory cannot both hold."""

    subject: Annotated[str, Meta(max_length=200)]
    # The incompatible claims, quoted from the earlier and the later text.
    old: Annotated[str, Meta(max_length=1000)]
    new: Annotated[str, Meta(max_length=1000)]
    # Whether the later memory replaces the earlier. Otherwise they are in conflict.
    replaces: bool = False


class ExtractedMemory(msgspec.Struct, forbid_unknown_fields=True):
    """One memory, as `request.INSTRUCTIONS` describes it."""

    text: Annotated[str, Meta(pattern=r"\w", max_length=1000)]
    category: Literal["decision", "rule", "preference", "fix", "dead_end", "pattern", "fact", "reference"]
    # Maps a message's label to a quote from it.
    evidence: Annotated[dict[str, str], Meta(min_length=1, max_length=20)]
    question: Annotated[str, Meta(max_length=400)] | None = None
    # The text in the language of its evidence, if that is another language.
    original: Annotated[str, Meta(max_length=1000)] | None = None
    reason: Annotated[str, Meta(max_length=1000)] | None = None
    importance: Literal[1, 2, 3] = 2
    paths: Strings = []
    commands: Strings = []
    contradicts: Annotated[dict[str, Contradiction], Meta(max_length=20)] = {}
    duplicates: Strings = []
    once: bool = False


class ExtractionResponse(msgspec.Struct):
    """New memories, and optionally the relation of each doubtful pair by its label."""

    memories: Annotated[list[ExtractedMemory], Meta(max_length=100)]
    # Models often send an empty list for an empty object.
    judgements: dict[str, Literal["duplicates", "compatible"] | Contradiction] | tuple[()] = ()


def parse_response(text: str) -> ExtractionResponse:
    """Decode `text`, or raise `InvalidInputError` with what the model must correct."""
    if len(text.encode(errors="replace")) > MAX_RESPONSE_BYTES:
        raise TooLargeError(f"The response exceeds {MAX_RESPONSE_BYTES:,} bytes. Submit only the JSON object.")
    try:
        return decode_response(text, ExtractionResponse)
    except ValueError as error:
        raise InvalidInputError(
            f"The response is not valid: {str(error)[:300]}. Nothing was stored. Correct it to the form that the"
            " prompt gives, and submit the same batch again."
        ) from None
