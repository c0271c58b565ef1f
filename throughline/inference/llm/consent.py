"""Background work is sent to a model only after the user has seen a cost estimate and consented."""

from dataclasses import dataclass
from datetime import timedelta

from throughline.config import LanguageModel
from throughline.db.ids import compute_public_id
from throughline.db.session import UnscopedSession
from throughline.inference.llm.budget import estimate_cost
from throughline.text.formatting import format_count

# Consent covers the backlog at that time, and from then on all messages that are at most this old.
RECENT_PERIOD = timedelta(days=7)
# Older history up to this size, about 50,000 tokens, needs no new consent.
_MAX_UNCONSENTED_BYTES = 200_000
_ESTIMATED_RESPONSE_BYTES = 1200


@dataclass(frozen=True)
class Workload:
    """The estimated size of one job's pending work."""

    call_count: int
    byte_count: int
    # The part of `byte_count` that is older than `RECENT_PERIOD`.
    old_byte_count: int
    # What each call adds to the data, such as its instructions.
    overhead_bytes_per_call: int

    @property
    def prompt_byte_count(self) -> int:
        return self.byte_count + self.call_count * self.overhead_bytes_per_call


@dataclass(frozen=True)
class CostEstimate:
    """What a job's backlog would cost with its configured model."""

    purpose: str
    model: str
    calls: int
    tokens: int
    # None if the model's price is unknown.
    dollars: float | None

    def __str__(self) -> str:
        price = "at an unknown price" if self.dollars is None else f"${self.dollars:,.2f}"
        backlog = f"about {self.tokens:,} tokens in {format_count(self.calls, 'call')}, {price}"
        return f"{self.purpose} with {self.model}: {backlog if self.calls else 'nothing yet'}, and then all new work"


def estimate_unconsented_work(
    db: UnscopedSession, purpose: str, model_config: LanguageModel, workload: Workload
) -> CostEstimate | None:
    """Return the cost of `workload`, or None if the user has consented to this model and this much old history."""
    consented_bytes = db.fetch_value(
        "SELECT backlog_bytes FROM model_consents WHERE purpose = %s AND recipient = %s",
        [purpose, _compute_recipient_id(model_config)],
    )
    if consented_bytes is not None and workload.old_byte_count <= consented_bytes + _MAX_UNCONSENTED_BYTES:
        return None
    output_bytes = workload.call_count * _ESTIMATED_RESPONSE_BYTES
    cost = estimate_cost(model_config, workload.call_count, workload.prompt_byte_count, output_bytes)
    return CostEstimate(purpose, model_config.name, workload.call_count, cost.tokens, cost.dollars)


def record_consent(db: UnscopedSession, purpose: str, model_config: LanguageModel, workload: Workload) -> None:
    """Store the user's consent to send `workload`, and recent messages from now on, to `model_config`."""
    db.execute(
        "INSERT INTO model_consents VALUES (%s, %s, %s) ON CONFLICT (purpose)"
        " DO UPDATE SET recipient = excluded.recipient, backlog_bytes = excluded.backlog_bytes",
        [purpose, _compute_recipient_id(model_config), workload.byte_count],
    )


def consume_consent(db: UnscopedSession, purpose: str, workload: Workload) -> None:
    """Shrink the consented backlog to `workload`, so that it never covers the next import."""
    db.execute(
        t"UPDATE model_consents SET backlog_bytes = {workload.byte_count}"
        t" WHERE purpose = {purpose} AND backlog_bytes > {workload.byte_count}"
    )


def _compute_recipient_id(model_config: LanguageModel) -> str:
    return compute_public_id(model_config.name, model_config.url or "")
