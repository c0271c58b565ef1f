"""Calls a language model's HTTP API through pydantic-ai, which is slow to import and comes with the extra `models`."""

import asyncio
import os
from datetime import timedelta

import httpx
import httpx2
from pydantic_ai import ModelRequest, ModelResponse, exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model

from throughline.config import LanguageModel
from throughline.inference.llm.schemas import (
    ACCOUNT_ERROR_PAUSE,
    CALL_TIMEOUT_SECONDS,
    MAX_OUTPUT_TOKENS,
    CallFailedError,
    Completion,
    ModelUnavailableError,
)

_DEFAULT_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "ollama": "http://127.0.0.1:11434",
}
# pydantic-ai takes its timeout as an `httpx` type, not an `httpx2` one.
_TIMEOUT = httpx.Timeout(CALL_TIMEOUT_SECONDS, connect=5)
# The providers' libraries add headers from the environment, including credentials. Only these are sent.
_ALLOWED_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
    "anthropic-version",
}
# Passed to those libraries, so that they do not look for a key in the environment.
_PLACEHOLDER_KEY = "unused"


def complete_over_http(model_config: LanguageModel, prompt: str) -> Completion:
    """Send one request, without tools or retries. No error repeats the server's message, which may contain the key."""
    try:
        response = asyncio.run(_send_request(model_config, prompt))
    except exceptions.ModelAuthenticationError:
        raise ModelUnavailableError(
            "refused the key. Check `api_key` or `api_key_env` in config.toml", ACCOUNT_ERROR_PAUSE
        ) from None
    except exceptions.ModelQuotaExceededError:
        raise ModelUnavailableError("has no quota or credit left. Top up the account", ACCOUNT_ERROR_PAUSE) from None
    except exceptions.ModelNotFoundError:
        raise ModelUnavailableError(
            "was not found. Check `model` and `url` in config.toml", ACCOUNT_ERROR_PAUSE
        ) from None
    except (exceptions.ModelRateLimitError, exceptions.ModelUnavailableError) as error:
        retry_after = timedelta(seconds=min(error.retry_after or 0, ACCOUNT_ERROR_PAUSE.total_seconds()))
        raise ModelUnavailableError("is busy, or limits the rate of calls", retry_after) from None
    except exceptions.ModelHTTPError as error:
        raise CallFailedError(f"answered with HTTP status {error.status_code}") from None
    except (exceptions.AgentRunError, ValueError) as error:
        if isinstance(error, exceptions.ModelConnectionError) and error.phase == "connect":
            raise ModelUnavailableError("cannot be reached. Check the server, and `url` in config.toml") from None
        raise CallFailedError(f"gave no readable reply ({type(error).__name__})") from None
    return Completion(response.text or "", response.usage.input_tokens, response.usage.output_tokens)


async def _send_request(model_config: LanguageModel, prompt: str) -> ModelResponse:
    url = (model_config.url or _DEFAULT_URLS[model_config.provider]).rstrip("/")
    auth_headers = _build_auth_headers(model_config)

    async def replace_headers(request: httpx2.Request) -> None:
        for name in set(request.headers) - _ALLOWED_HEADERS:
            del request.headers[name]
        request.headers.update(auth_headers)

    # A proxy could read whatever is sent without TLS.
    async with httpx2.AsyncClient(
        event_hooks={"request": [replace_headers]}, trust_env=url.startswith("https:")
    ) as client:
        return await model_request(
            _create_model(model_config.provider, model_config.model or "", url, client),
            [ModelRequest.user_text_prompt(prompt)],
            model_settings={
                "max_tokens": MAX_OUTPUT_TOKENS,
                "timeout": _TIMEOUT,
                "request_timeout": CALL_TIMEOUT_SECONDS,
            },
        )


def _build_auth_headers(model_config: LanguageModel) -> dict[str, str]:
    key = (model_config.api_key or os.environ.get(model_config.api_key_env or "", "")).strip()
    if not key.isascii() or not key.isprintable():
        raise ModelUnavailableError(
            "has a key with non-ASCII or control characters. Check it in config.toml", ACCOUNT_ERROR_PAUSE
        )
    if key:
        return {"x-api-key": key} if model_config.provider == "anthropic" else {"authorization": f"Bearer {key}"}
    if model_config.api_key_env:
        raise ModelUnavailableError(
            f"has no key, because {model_config.api_key_env} is not set. Set it, or use `api_key`"
        )
    if not model_config.url and model_config.provider != "ollama":
        raise ModelUnavailableError("has no key. Give `api_key` or `api_key_env` in config.toml", ACCOUNT_ERROR_PAUSE)
    return {}


def _create_model(provider: str, name: str, url: str, client: httpx2.AsyncClient) -> Model:
    if provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AsyncAnthropic(api_key=_PLACEHOLDER_KEY, base_url=url, http_client=client, max_retries=0)
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=anthropic))
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    url = url.removesuffix("/v1") + "/v1" if provider == "ollama" else url
    openai = AsyncOpenAI(api_key=_PLACEHOLDER_KEY, base_url=url, http_client=client, max_retries=0)
    provider_class = OllamaProvider if provider == "ollama" else OpenAIProvider
    return OpenAIChatModel(name, provider=provider_class(openai_client=openai))
