"""Prices language model calls and enforces the daily cap. A call's maximum cost is reserved before it is made."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from throughline.config import LanguageModel, Models
from throughline.db.session import UnscopedSession
from throughline.errors import UnavailableError
from throughline.inference.llm.schemas import MAX_OUTPUT_TOKENS, Completion

BYTES_PER_TOKEN = 4
# The model name recorded for the agent that calls `extract next`, whose real model is unknown.
CONNECTED_AGENT = "connected agent"

_PRICE_LIST_BY_PROVIDER = {"anthropic": "anthropic", "claude": "anthropic", "openai": "openai", "codex": "openai"}
# Tokens that a provider adds to each prompt. Codex always sends its own instructions and tools.
_OVERHEAD_TOKENS_BY_PROVIDER = {"claude": 1_000, "codex": 15_000}
_DEFAULT_OVERHEAD_TOKENS = 50

_ADD_SPENDING = """
    INSERT INTO model_spending AS s VALUES (%s, %s, %s, %s, %s, %s, %s)
    ON CONFLICT (day, purpose, model) DO UPDATE
    SET calls = s.calls + excluded.calls, tokens = s.tokens + excluded.tokens,
        dollars = s.dollars + excluded.dollars, unpriced_tokens = s.unpriced_tokens + excluded.unpriced_tokens
"""
_SELECT_SPENDING = """
    SELECT coalesce(sum(calls), 0)::bigint AS calls, coalesce(sum(tokens), 0)::bigint AS tokens,
           coalesce(sum(dollars), 0)::float8 AS dollars, coalesce(sum(unpriced_tokens), 0)::bigint AS unpriced_tokens
    FROM model_spending WHERE day > current_date - %s::int
"""


@dataclass(frozen=True)
class Cost:
    """The tokens and the price of one or more calls."""

    tokens: int
    # None if the model's price is unknown.
    dollars: float | None


@dataclass(frozen=True)
class Spending:
    """The total cost of the calls in a period."""

    calls: int
    tokens: int
    dollars: float
    # The tokens that `dollars` omits, because their price is unknown.
    unpriced_tokens: int


@dataclass(frozen=True)
class Reservation:
    """The maximum cost of a call in progress, which is already counted in `model_spending`."""

    day: date
    purpose: str
    model: str
    cost: Cost


def compute_cost(model_config: LanguageModel, input_tokens: int, output_tokens: int) -> Cost:
    """Price a call at the list price of the server at `model_config.url`, or else of the provider."""
    from genai_prices import Usage, calc_price

    usage, tokens = Usage(input_tokens=input_tokens, output_tokens=output_tokens), input_tokens + output_tokens
    if model_config.model and model_config.provider in _PRICE_LIST_BY_PROVIDER:
        with suppress(LookupError):
            if model_config.url:
                price = calc_price(usage, model_config.model, provider_api_url=model_config.url)
                return Cost(tokens, float(price.total_price))
        with suppress(LookupError):
            price = calc_price(usage, model_config.model, provider_id=_PRICE_LIST_BY_PROVIDER[model_config.provider])
            return Cost(tokens, float(price.total_price))
    return Cost(tokens, None)


def estimate_cost(model_config: LanguageModel, call_count: int, input_bytes: int, output_bytes: int) -> Cost:
    """Estimate the cost of `call_count` calls from their total sizes in bytes."""
    # The mean call is priced and then multiplied, because some models charge more for a very long prompt.
    divisor = BYTES_PER_TOKEN * max(call_count, 1)
    input_tokens = input_bytes // divisor + _get_overhead_tokens(model_config)
    cost = compute_cost(model_config, input_tokens, output_bytes // divisor)
    return Cost(call_count * cost.tokens, None if cost.dollars is None else call_count * cost.dollars)


def estimate_max_cost(model_config: LanguageModel, prompt: str) -> Cost:
    """Return an upper bound on the cost of one call. No tokenizer produces more than one token per byte."""
    return compute_cost(model_config, len(prompt.encode()) + _get_overhead_tokens(model_config), MAX_OUTPUT_TOKENS)


def compute_actual_cost(model_config: LanguageModel, prompt: str, completion: Completion) -> Cost:
    """Price a finished call. If the server reported no usage, estimate it from the sizes of the texts."""
    if not completion.input_tokens:
        return estimate_cost(model_config, 1, len(prompt.encode()), len(completion.text.encode(errors="replace")))
    list_cost = compute_cost(model_config, completion.input_tokens, completion.output_tokens)
    return Cost(list_cost.tokens, completion.dollars or list_cost.dollars)


def get_spending(db: UnscopedSession, days: int = 1) -> Spending:
    """Sum the spending of the last `days` UTC days, including today and the reservations of calls in progress."""
    return db.fetch_rows(Spending, _SELECT_SPENDING, [days])[0]


def reserve_budget(db: UnscopedSession, limits: Models, purpose: str, model: str, max_cost: Cost) -> Reservation:
    """Count `max_cost` as spent, or raise `UnavailableError` if that exceeds the daily cap.

    Commit before making the call, so that the reservation survives a worker that dies during it.
    """
    db.acquire_lock("model spending")
    today = get_spending(db)
    if today.tokens + max_cost.tokens > limits.daily_tokens:
        usage = f"{today.tokens:,} of {limits.daily_tokens:,} tokens are used, and a call may take {max_cost.tokens:,}"
        raise _build_cap_error(usage, "daily_tokens")
    if today.dollars >= limits.daily_dollars or today.dollars + (max_cost.dollars or 0) > limits.daily_dollars:
        call = f", and a call may cost ${max_cost.dollars:.2f}" if max_cost.dollars else ""
        raise _build_cap_error(f"${today.dollars:.2f} of ${limits.daily_dollars:.2f} is spent{call}", "daily_dollars")
    reservation = Reservation(db.fetch_value("SELECT current_date"), purpose, model, max_cost)
    _add_spending(db, reservation, max_cost, sign=1)
    return reservation


def finalize_reservation(db: UnscopedSession, reservation: Reservation, cost: Cost | None) -> None:
    """Replace the reserved cost with `cost`, which is None if the provider refused the call."""
    _add_spending(db, reservation, reservation.cost, sign=-1)
    if cost:
        _add_spending(db, reservation, cost, sign=1)


def record_agent_usage(db: UnscopedSession, limits: Models, prompt: str) -> None:
    """Count the estimated tokens of a prompt for the connected agent. Raises `UnavailableError` above the daily cap."""
    reserve_budget(db, limits, "extract", CONNECTED_AGENT, Cost(len(prompt.encode()) // BYTES_PER_TOKEN, None))


def _add_spending(db: UnscopedSession, reservation: Reservation, cost: Cost, *, sign: int) -> None:
    amounts = [1, cost.tokens, cost.dollars or 0.0, cost.tokens if cost.dollars is None else 0]
    key = [reservation.day, reservation.purpose, reservation.model]
    db.execute(_ADD_SPENDING, [*key, *(sign * amount for amount in amounts)])


def _get_overhead_tokens(model_config: LanguageModel) -> int:
    return _OVERHEAD_TOKENS_BY_PROVIDER.get(model_config.provider, _DEFAULT_OVERHEAD_TOKENS)


def _build_cap_error(usage: str, setting: str) -> UnavailableError:
    return UnavailableError(
        f"The daily cap allows no further call: {usage}. Wait for midnight UTC, or raise `{setting}` under [models]."
    )
