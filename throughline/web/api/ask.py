"""Answering a question with citations."""

from typing import Annotated

from fastapi import Query

from throughline.memory import answers
from throughline.web.api.routing import ProjectsQuery, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("ask")


@router.get("/ask", operation_id="ask")
def answer_question(
    context: RequestDependency,
    q: str,
    project: ProjectsQuery = None,
    limit: Annotated[int, Query(ge=1, le=answers.MAX_SOURCE_COUNT, description="Maximum sources of each kind.")] = 5,
) -> answers.Answer:
    """Answer with numbered citations. Without a language model, `answer` is null and only the sources are given."""
    with context.open_project_transaction(project) as db:
        caller = db.caller
    return answers.answer_question(context.workspace, caller, q, limit)
