"""Handlers for the optional `read_file` and `search_code` tools."""

from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import frame_as_history
from throughline.continuity.codebase import code_search
from throughline.continuity.codebase.checkouts import Checkout, require_checkout
from throughline.continuity.codebase.read_cache import ingest_latest_turns
from throughline.continuity.codebase.reader import ReadRequest, read_file
from throughline.mcp.dispatch import ToolContext
from throughline.mcp.schemas import ReadFileArguments, SearchCodeArguments
from throughline.text.validation import estimate_tokens


def handle_read_file(call: ToolContext, arguments: ReadFileArguments) -> list[ContextItem]:
    """Return the requested part of a project file, or its changes since the last read."""
    ingest_latest_turns(call.workspace, call.db, call.reader_identity)
    request = ReadRequest(arguments.path, arguments.question, arguments.lines, arguments.whole)
    overhead_tokens = estimate_tokens(frame_as_history(call.agent_session, []))
    return [ContextItem(read_file(call.db, _get_checkout(call), request, call.reader_identity, overhead_tokens))]


def handle_search_code(call: ToolContext, arguments: SearchCodeArguments) -> list[ContextItem]:
    """Return the project files that best match `arguments.query`."""
    return [
        ContextItem(
            code_search.format_code_results(
                code_search.search_code(call.db, _get_checkout(call), arguments.query, arguments.limit)
            )
        )
    ]


def _get_checkout(call: ToolContext) -> Checkout:
    return require_checkout(call.db, call.get_writable_project().id, call.cwd)
