"""Routes through which an agent extracts memories."""

import json
from typing import Any

from throughline.memory.extraction.llm.batches import ExtractionBatch, lease_agent_batch
from throughline.memory.extraction.llm.response import parse_response
from throughline.memory.extraction.llm.submission import SubmissionResult, submit_response
from throughline.web.api.routing import ProjectQuery, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("extraction")


@router.post("/extract/next")
def lease_extraction_batch(context: RequestDependency, project: ProjectQuery = None) -> ExtractionBatch:
    """Lease the next batch of conversations, and return the prompt for it."""
    with context.open_project_transaction(project) as db:
        return lease_agent_batch(db, context.workspace.settings.models)


@router.post("/extract/{batch_id}/submit")
def submit_extraction_batch(
    context: RequestDependency, batch_id: str, request_body: dict[str, Any]
) -> SubmissionResult:
    """Validate and store the model's response to a batch. The body is the JSON object that the prompt asks for."""
    response = parse_response(json.dumps(request_body, ensure_ascii=False))
    with context.open_transaction() as db:
        return submit_response(db, batch_id, response)
