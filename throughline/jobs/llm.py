"""Runs the background jobs that config.toml assigns to a language model, and manages the user's consent to them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from throughline.config import LanguageModel, Models
from throughline.db.retries import summarize_failures
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.inference.llm.budget import Spending, get_spending
from throughline.inference.llm.circuit_breaker import get_model_health
from throughline.inference.llm.client import LLM_CALLER, LLMClient
from throughline.inference.llm.consent import (
    CostEstimate,
    Workload,
    consume_consent,
    estimate_unconsented_work,
    record_consent,
)
from throughline.jobs.llm_extraction import ExtractionJob
from throughline.jobs.result import JobResult, ProgressCallback
from throughline.jobs.titles import TitleJob, measure_title_workload
from throughline.memory.extraction.llm.backlog import measure_extraction_workload, measure_pair_workload
from throughline.memory.extraction.llm.batches import JOB_NAME as EXTRACTION_JOB_NAME

_WORKLOAD_FUNCTIONS: dict[str, Callable[[UnscopedSession], Workload]] = {
    "extract": measure_extraction_workload,
    "judge": measure_pair_workload,
    "titles": measure_title_workload,
}


@dataclass(frozen=True)
class ModelStatus:
    """The health and backlog of the model that is configured for one purpose."""

    purpose: str
    model: str
    last_success_at: datetime | None
    paused_until: datetime | None
    # The cause of the pause.
    reason: str | None
    # The work that awaits consent through `process --yes`.
    unagreed: CostEstimate | None
    # Failed items that will be retried automatically, and those that wait for `process --retry`.
    retrying: int
    parked: int


@dataclass(frozen=True)
class ModelsStatus:
    """All configured models, with their spending and the daily cap."""

    models: list[ModelStatus]
    today: Spending
    last_30_days: Spending
    daily_dollars: float
    daily_tokens: int


def extract_with_model(
    workspace: Workspace, progress: ProgressCallback, *, quiet_for: timedelta, should_stop: Callable[[], bool]
) -> JobResult:
    """Run extraction with [models.extract], if it is configured, and count the stored memories."""
    client = _create_client(workspace, "extract")
    return (
        ExtractionJob(workspace, client, "extract", quiet_for).run_pending(progress, should_stop)
        if client
        else JobResult()
    )


def judge_uncertain_pairs(
    workspace: Workspace, progress: ProgressCallback | None = None, *, should_stop: Callable[[], bool] = lambda: False
) -> JobResult:
    """Judge doubtful pairs with [models.judge], if configured, and count them. Call `recompute_statuses` afterwards."""
    client = _create_client(workspace, "judge")
    return ExtractionJob(workspace, client, "judge").run_pending(progress, should_stop) if client else JobResult()


def generate_pending_titles(
    workspace: Workspace, progress: ProgressCallback | None = None, *, should_stop: Callable[[], bool] = lambda: False
) -> JobResult:
    """Title conversations with [models.titles], if it is configured, and count them."""
    client = _create_client(workspace, "titles")
    return TitleJob(workspace, client).run_pending(progress, should_stop) if client else JobResult()


def list_unconsented_work(workspace: Workspace) -> list[CostEstimate]:
    """Return an estimate for each job that needs the user's consent before it sends anything."""
    with workspace.transaction(LLM_CALLER) as db:
        return [model.unagreed for model in get_models_status(db, workspace.settings.models).models if model.unagreed]


def record_consents(workspace: Workspace, estimates: list[CostEstimate]) -> None:
    """Record consent to the jobs in `estimates`, with their current models and backlogs."""
    model_configs = _get_model_configs(workspace.settings.models)
    with workspace.transaction(LLM_CALLER) as db:
        for purpose in (estimate.purpose for estimate in estimates):
            record_consent(db, purpose, model_configs[purpose], _WORKLOAD_FUNCTIONS[purpose](db))


def get_models_status(db: UnscopedSession, settings: Models) -> ModelsStatus:
    """Return the status of every configured model, and the spending of all of them."""
    models = []
    for purpose, model_config in _get_model_configs(settings).items():
        estimate = None
        if measure_workload := _WORKLOAD_FUNCTIONS.get(purpose):
            estimate = estimate_unconsented_work(db, purpose, model_config, measure_workload(db))
        health = get_model_health(db, purpose, model_config)
        failures = summarize_failures(db, EXTRACTION_JOB_NAME if purpose == "extract" else purpose)
        models.append(
            ModelStatus(
                purpose,
                model_config.name,
                **vars(health),
                unagreed=estimate,
                retrying=failures.retrying_count,
                parked=failures.parked_count,
            )
        )
    return ModelsStatus(models, get_spending(db), get_spending(db, 30), settings.daily_dollars, settings.daily_tokens)


def _get_model_configs(settings: Models) -> dict[str, LanguageModel]:
    return {purpose: config for purpose in (*_WORKLOAD_FUNCTIONS, "ask") if (config := getattr(settings, purpose))}


def _create_client(workspace: Workspace, purpose: str) -> LLMClient | None:
    """Create the client for one run of a job. It measures the backlog once, before its first call."""
    model_config = _get_model_configs(workspace.settings.models).get(purpose)
    if not model_config:
        return None

    @cache
    def estimate_backlog() -> CostEstimate | None:
        with workspace.transaction(LLM_CALLER) as db:
            workload = _WORKLOAD_FUNCTIONS[purpose](db)
            consume_consent(db, purpose, workload)
            return estimate_unconsented_work(db, purpose, model_config, workload)

    def require_available() -> None:
        if _get_model_configs(workspace.settings.models).get(purpose) != model_config:
            raise UnavailableError(f"[models.{purpose}] has changed in config.toml. The next run uses it.")
        with workspace.transaction(LLM_CALLER) as db:
            health = get_model_health(db, purpose, model_config)
        if health.paused_until:
            retry_time = f"{health.paused_until:%Y-%m-%d %H:%M} UTC"
            raise UnavailableError(
                f"{health.reason} It is retried at {retry_time}, or by `throughline process --retry`."
            )
        if estimate := estimate_backlog():
            raise UnavailableError(f"Nothing is sent until you agree, with `throughline process --yes`, to {estimate}.")

    return LLMClient(workspace, model_config, require_available)
