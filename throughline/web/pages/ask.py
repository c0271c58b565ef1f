"""Ask. The sources appear at once, and the model's answer when it is ready."""

import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel

from throughline.db.workspace import Workspace
from throughline.memory import answers
from throughline.web.pages.dependencies import PageContext, PageDependency

router = APIRouter()
_ANSWER_LIFETIME_SECONDS = 900
# How long a page waits for the model before it renders as pending.
_POLL_TIMEOUT_SECONDS = 0.5


class _Question(BaseModel, frozen=True):
    q: str = ""
    tool: str = ""
    kind: str = ""
    since: str = ""
    until: str = ""


@dataclass
class _AnswerJob:
    # Holds only the sources until the model has answered.
    answer: answers.Answer
    error: str | None = None
    finished: threading.Event = field(default_factory=threading.Event)
    started_at: float = field(default_factory=time.monotonic)


# Recent model calls, in memory only, so that Back and a reload cost nothing.
_jobs: dict[Hashable, _AnswerJob] = {}
_jobs_lock = threading.Lock()


@router.get("/ask")
def show_answer(page_context: PageDependency, question: Annotated[_Question, Query()]) -> Response:
    """Render the sources for `question`, with the answer if one was requested. It never calls a model."""
    job = _find_job(_build_job_key(page_context, question))
    is_pending = job is not None and not job.finished.wait(_POLL_TIMEOUT_SECONDS)
    return page_context.render(
        "answer.html",
        question=question.model_dump(),
        answer=job.answer if job else _find_sources(page_context, question),
        error=job and job.error,
        is_pending=is_pending,
        model=page_context.context.workspace.settings.models.ask,
    )


@router.post("/ask")
def request_answer(page_context: PageDependency, question: Annotated[_Question, Form()]) -> Response:
    """Start the model call for `question`, unless one is running, and redirect to its page."""
    workspace, key = page_context.context.workspace, _build_job_key(page_context, question)
    if workspace.settings.models.ask and (answer := _find_sources(page_context, question)).sources:
        with _jobs_lock:
            if key not in _jobs or _jobs[key].finished.is_set():
                job = _jobs[key] = _AnswerJob(answer)
                # A daemon thread, so that a model that hangs cannot delay shutdown.
                threading.Thread(target=_run_job, args=(job, workspace, question.q), daemon=True).start()
    return page_context.redirect_to_url(page_context.build_url("/ask", **question.model_dump()))


def _build_job_key(page_context: PageContext, question: _Question) -> Hashable:
    """Return a key that changes with the caller's scope and with every erasure, so no answer outlives its sources."""
    with page_context.open_project_transaction() as db:
        return page_context.context.workspace.home, db.caller, question, answers.get_source_version(db)


def _find_job(key: Hashable) -> _AnswerJob | None:
    with _jobs_lock:
        cutoff = time.monotonic() - _ANSWER_LIFETIME_SECONDS
        for expired_key in [job_key for job_key, job in _jobs.items() if job.started_at < cutoff]:
            del _jobs[expired_key]
        return _jobs.get(key)


def _find_sources(page_context: PageContext, question: _Question) -> answers.Answer:
    filters = page_context.parse_filters(question.tool, question.since, question.until, question.kind)
    with page_context.open_project_transaction() as db:
        caller = db.caller
    return answers.find_sources(page_context.context.workspace, caller, question.q, filters=filters)


def _run_job(job: _AnswerJob, workspace: Workspace, question: str) -> None:
    try:
        job.answer = answers.generate_answer(workspace, question, job.answer)
    except answers.ModelCallError as error:
        job.error = str(error)
    finally:
        job.finished.set()
