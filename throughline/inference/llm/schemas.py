"""The completion that every provider returns, and the two errors with which a call fails."""

import re
from dataclasses import dataclass
from datetime import timedelta

from throughline.errors import ThroughlineError, UnavailableError

# Includes thinking tokens.
MAX_OUTPUT_TOKENS = 8192
CALL_TIMEOUT_SECONDS = 300
# Only the user can fix a login or a quota, so retries are infrequent.
ACCOUNT_ERROR_PAUSE = timedelta(hours=6)

_ACCOUNT_NOTICE = re.compile(
    r"not logged in|/login|\b(?:log|sign) ?in (?:again|to|first)|invalid api key|unauthori[sz]ed|authenticat"
    r"|\b40[123]\b|quota|credit balance|usage limit|hit your [\w -]{0,20}limit|limit reached|missing environment var",
    re.IGNORECASE,
)
_MAX_NOTICE_LENGTH = 600


@dataclass(frozen=True)
class Completion:
    """The text and the token usage of one call."""

    text: str
    input_tokens: int
    output_tokens: int
    # Set if the provider reports the cost of the call.
    dollars: float | None = None


class CallFailedError(ThroughlineError):
    """One call returned nothing usable. Other calls may still succeed."""


class ModelUnavailableError(UnavailableError):
    """The provider refused the call at no cost, and would refuse others for at least `min_pause`."""

    def __init__(self, reason: str, min_pause: timedelta = timedelta()) -> None:
        super().__init__(reason)
        self.min_pause = min_pause


def is_account_notice(text: str) -> bool:
    """Return whether `text` is a login prompt or a quota notice instead of a response."""
    return len(text) <= _MAX_NOTICE_LENGTH and bool(_ACCOUNT_NOTICE.search(text))
