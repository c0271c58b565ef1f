"""List prices of other tools' model calls, from the data bundled with genai-prices."""

import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, ModelPrice

# Prompt sizes above which some models charge more. A count above the last is a session total, which some tools record
# as one call.
PROMPT_STEPS = (32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 1_100_000)
_VERSION_FIRST = re.compile(r"^claude-(\d+(?:\.\d+)?)-(opus|sonnet|haiku)\b.*")
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|amazon|deepseek|meta|mistral|openai|qwen)\.(.+?)(?:-v\d[\d:]*)?")
_PROBE_TOKEN_COUNT = 1000
# The library omits fast mode for the models that no longer offer it. Their price was a multiple of the standard one.
_FORMER_FAST_MULTIPLIERS = {"claude-opus-4-6": 6, "claude-opus-4-7": 6}


class Rates(NamedTuple):
    """US dollars per token."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float


class PriceList:
    """Caches per-token rates, since the library is too slow to price every call individually."""

    def __init__(self) -> None:
        self._rates: dict[tuple[int, int], Rates] = {}
        self._multipliers: dict[tuple[int, str], list[float]] = {}

    def get_rates(self, model: str | None, day: date, prompt_step: int, service_tier: str | None) -> Rates | None:
        """Return the rates of `model` on `day` in `service_tier`, or None if the model is unknown.

        `prompt_step` counts the `PROMPT_STEPS` exceeded.
        """
        if not (model_info := model and _find_model(model)):
            return None
        prompt_tokens = PROMPT_STEPS[prompt_step - 1] + 1 if 0 < prompt_step < len(PROMPT_STEPS) else _PROBE_TOKEN_COUNT
        price = model_info.get_prices(datetime.combine(day, time(12), UTC))
        if (key := (id(price), prompt_tokens)) not in self._rates:
            self._rates[key] = _compute_rates(price, prompt_tokens)
        if not service_tier:
            return self._rates[key]
        if (tier_key := (id(model_info), service_tier)) not in self._multipliers:
            self._multipliers[tier_key] = _compute_multipliers(model_info, service_tier)
        return Rates(*map(operator.mul, self._rates[key], self._multipliers[tier_key], strict=True))


@lru_cache(maxsize=1024)
def _find_model(model: str) -> ModelInfo | None:
    for name, provider_id in _generate_lookups(model.lower()):
        with suppress(LookupError):
            return calc_price(Usage(), name, provider_id=provider_id).model
    return None


def _generate_lookups(model: str) -> Iterator[tuple[str, str | None]]:
    """Yield `(model name, provider id)` pairs to look up, most specific first.

    Routers prefix the provider (openai/gpt-4o), Bedrock a region (us.anthropic.claude-…), Vertex AI appends a version
    (@20250929), Claude Code a context size ([1m]), and Cursor writes claude-4.5-sonnet.
    """
    unprefixed = model.rpartition("/")[2].partition("[")[0]
    if bedrock_id := _BEDROCK_ID.fullmatch(unprefixed):
        yield unprefixed, "aws"
        unprefixed = bedrock_id[1]
    for name in (model, unprefixed, unprefixed.partition("@")[0], _VERSION_FIRST.sub(r"claude-\2-\1", unprefixed)):
        yield name, None


def _compute_multipliers(model_info: ModelInfo, service_tier: str) -> list[float]:
    """Return the ratio of each rate in `service_tier` to the standard one.

    It uses the latest prices, because the library dates a tier from the day on which it began to list it.
    """
    if service_tier == "fast" and model_info.id in _FORMER_FAST_MULTIPLIERS:
        return [_FORMER_FAST_MULTIPLIERS[model_info.id]] * len(Rates._fields)
    standard_rates, tier_rates = (
        _compute_rates(model_info.get_prices(datetime.now(UTC), context), _PROBE_TOKEN_COUNT)
        for context in (None, {"speed": service_tier, "service_tier": service_tier})
    )
    return [tier / standard if standard else 1 for standard, tier in zip(standard_rates, tier_rates, strict=True)]


def _compute_rates(price: ModelPrice, prompt_tokens: int) -> Rates:
    def compute_cost(**token_counts: int) -> float:
        return float(price.calc_price(Usage(input_tokens=prompt_tokens, **token_counts))["total_price"])

    return Rates(
        compute_cost() / prompt_tokens,
        compute_cost(cache_read_tokens=prompt_tokens) / prompt_tokens,
        compute_cost(cache_write_tokens=prompt_tokens) / prompt_tokens,
        compute_cost(cache_write_tokens=prompt_tokens, cache_write_1h_tokens=prompt_tokens) / prompt_tokens,
        (compute_cost(output_tokens=_PROBE_TOKEN_COUNT) - compute_cost()) / _PROBE_TOKEN_COUNT,
    )
