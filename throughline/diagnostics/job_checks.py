"""The check of background work."""

from collections.abc import Iterator

from throughline.diagnostics.schemas import CheckContext, Finding
from throughline.jobs.status import has_recorded_failure, list_step_statuses


def check_jobs(context: CheckContext) -> Iterator[Finding]:
    """Report each processing step whose pending work is failing."""
    if not context.db or not has_recorded_failure(context.db):
        return
    for step in list_step_statuses(context.db, context.workspace.settings):
        if step.failure:
            text = f"{step.step.capitalize()} is failing. {step.failure}"
            yield Finding("jobs", text, "Correct the cause, and run `throughline process --retry`.")
