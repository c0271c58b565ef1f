"""The check of project identity."""

from collections.abc import Iterator

from throughline.diagnostics.schemas import CheckContext, Finding
from throughline.projects.merge_candidates import find_merge_candidates


def check_merge_candidates(context: CheckContext) -> Iterator[Finding]:
    """Report projects that may be one repository. These are notes, because keeping them apart can be right."""
    for candidate in find_merge_candidates(context.db) if context.db else ():
        yield Finding("projects", candidate.format_notice())
