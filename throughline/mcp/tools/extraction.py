"""The handler of the `extract` tool."""

from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.agents.writes import set_writing_conversation
from throughline.mcp.dispatch import ToolContext
from throughline.mcp.schemas import ExtractArguments
from throughline.memory.extraction.llm.batches import format_batch, lease_agent_batch
from throughline.memory.extraction.llm.response import parse_response
from throughline.memory.extraction.llm.submission import format_submission, submit_response


def handle_extract(context: ToolContext, arguments: ExtractArguments) -> list[ContextItem]:
    """Lease the next batch of the agent's project, or store the response to one."""
    if arguments.action == "next":
        batch = lease_agent_batch(context.db, context.workspace.settings.models)
        submit_hint = f"Call `extract` with action `submit`, batch_id `{batch.batch_id}` and your JSON as `response`."
        return [ContextItem(format_batch(batch, submit_hint))]
    # The memories belong to the conversations that they cite, so forgetting the agent's own must not erase them.
    set_writing_conversation(context.db, None)
    result = submit_response(context.db, arguments.batch_id, parse_response(arguments.response))
    return [ContextItem(format_submission(result))]
