"""Handlers for the `recall`, `search` and `thread` tools."""

from collections.abc import Iterable, Iterator

from throughline.continuity.agents.context import get_context_window, is_in_context_window
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import (
    format_conflict_item,
    format_fix_item,
    format_memory_item,
    shorten_id,
)
from throughline.continuity.codebase.blame import blame_reference
from throughline.conversations.queries import load_thread
from throughline.errors import NotFoundError
from throughline.history.blame import BlameEntry
from throughline.history.commands import find_working_invocations
from throughline.history.fixes import find_fixes
from throughline.history.shipped import format_commit, format_pull_request
from throughline.mcp.dispatch import ToolContext
from throughline.mcp.schemas import RecallArguments, SearchArguments, ThreadArguments
from throughline.memory.conflicts.queries import find_conflict
from throughline.memory.lifecycle import compute_pair_id
from throughline.memory.queries import find_memory
from throughline.memory.retrieval import recall_context
from throughline.memory.store import MAX_LINE_LENGTH
from throughline.search.retrieval.excerpts import MAX_EXCERPT_LENGTH
from throughline.search.retrieval.query import parse_as_of
from throughline.search.retrieval.service import search_conversations
from throughline.text.formatting import format_date, truncate_text
from throughline.text.validation import estimate_tokens

# With the default `limit` of 5, a response stays under 800 tokens including its frame.
_TOKENS_PER_RESULT = 140
_FRAME_TOKENS = 100
_MAX_SNIPPET_LENGTH = 380
# Three excerpts of `recall` take about two thirds of the response.
_EXCERPT_LENGTH_PER_RESULT = 110
_MAX_TITLE_LENGTH = 60


def handle_recall(call: ToolContext, arguments: RecallArguments) -> list[ContextItem]:
    """Return the memories that match `arguments.query`, up to two of their conflicts, and excerpts."""
    result = recall_context(
        call.db,
        arguments.query,
        call.embedder,
        arguments.limit,
        excerpt_length=min(_EXCERPT_LENGTH_PER_RESULT * max(arguments.limit, 5), MAX_EXCERPT_LENGTH),
        as_of=parse_as_of(arguments.as_of),
        exclude_id=call.agent_session.conversation_id,
    )
    context = get_context_window(call.db, call.agent_session)
    # Keep replacing or disputed memories even if in context; otherwise an earlier response would appear current.
    already_in_context = [
        memory
        for memory in result.memories
        if is_in_context_window(memory, call.agent_session, context) and not (memory.replaces or memory.disputed_by)
    ]
    memories = [memory for memory in result.memories if memory not in already_in_context]
    items = [format_memory_item(memory, MAX_LINE_LENGTH) for memory in memories]
    for conflict_id in sorted(
        {compute_pair_id(memory.id, disputing_id) for memory in memories for disputing_id in memory.disputed_by}
    )[:2]:
        items.append(format_conflict_item(find_conflict(call.db, conflict_id)))
    for excerpt in result.excerpts:
        origin = f"{excerpt.tool}, {format_date(excerpt.at)}, may be outdated"
        items.append(_format_cited_item(excerpt.text, origin, excerpt.message_id, MAX_EXCERPT_LENGTH))
    if not already_in_context:
        return _fit_to_budget(items, arguments.limit, "No memory or conversation fits.", result.notices)
    # A sub-agent shares its parent's conversation id but not its context window, so it may need these memories.
    omitted_ids = ", ".join(shorten_id(memory.id) for memory in already_in_context)
    notice = f"Also current, and said in this conversation (`thread` shows each): {omitted_ids}."
    return _fit_to_budget(items, arguments.limit, "Nothing from other conversations fits.", [*result.notices, notice])


def handle_search(call: ToolContext, arguments: SearchArguments) -> list[ContextItem]:
    """Return search results for `arguments.query`, excluding the caller's conversation."""
    notices: list[str] = []
    results = _iterate_search_results(call, arguments, notices)
    items = [item for conversation_id, item in results if conversation_id != call.agent_session.conversation_id]
    return _fit_to_budget(items[: arguments.limit], arguments.limit, "Nothing was found.", notices)


def handle_thread(call: ToolContext, arguments: ThreadArguments) -> list[ContextItem]:
    """Return the messages around the message or memory `arguments.id`, within `arguments.tokens`."""
    items, message_id = [], arguments.id
    try:
        memory = find_memory(call.db, arguments.id)
    except NotFoundError:
        pass
    else:
        state = f"superseded by {shorten_id(memory.superseded_by)}" if memory.superseded_by else memory.status
        items = [ContextItem(f"This {memory.category} is {state}:"), format_memory_item(memory, MAX_LINE_LENGTH)]
        items += [ContextItem(f"In {file.path}:{file.line}") for file in memory.files[:2] if not file.removed_at]
        if memory.body:
            items.append(ContextItem(_truncate_to_tokens(memory.body, arguments.tokens // 3)))
        # A personal memory's evidence may be in another project, whose messages this agent must not read.
        if not memory.evidence or not memory.project:
            return items
        message_id = memory.evidence[0].message_id
    excerpt = load_thread(call.db, message_id)
    items.append(
        ContextItem(
            f"{excerpt.tool}, {format_date(excerpt.started_at)}: {truncate_text(excerpt.title, _MAX_TITLE_LENGTH)}"
        )
    )
    remaining_tokens = arguments.tokens - _FRAME_TOKENS - sum(estimate_tokens(item.text) for item in items)
    items_by_position = {}
    # Process short messages first, so that their unused token budget goes to long ones.
    pending = sorted(
        (message for message in excerpt.messages if message.kind != "injected"),
        key=lambda message: len(message.text),
        reverse=True,
    )
    while pending:
        total_weight = sum(3 if other.id == excerpt.message_id else 1 for other in pending)
        message = pending.pop()
        token_budget = remaining_tokens * (3 if message.id == excerpt.message_id else 1) // total_weight
        line = _truncate_to_tokens(f"[{message.kind} {shorten_id(message.id)}] {message.text}", token_budget)
        items_by_position[message.position] = ContextItem(line, (("message", message.id),))
        remaining_tokens -= estimate_tokens(line)
    return items + [items_by_position[position] for position in sorted(items_by_position)]


def _iterate_search_results(
    call: ToolContext, arguments: SearchArguments, notices: list[str]
) -> Iterator[tuple[str, ContextItem]]:
    """Yield (conversation id, item) pairs. One extra is fetched, since one may be from the caller's conversation."""
    db, limit = call.db, arguments.limit + 1
    if arguments.mode == "fix":
        yield from ((fix.conversation_id, format_fix_item(fix)) for fix in find_fixes(db, arguments.query, limit))
    elif arguments.mode == "how":
        for run in find_working_invocations(db, arguments.query, limit):
            outcome = f"worked {run.passed}×, failed {run.failed}×{', and failed last' if run.failing else ''}"
            origin = f"{run.tool}, {format_date(run.last_passed_at)}"
            yield run.conversation_id, _format_cited_item(f"`{run.command}` {outcome}", origin, run.message_id)
    elif arguments.mode == "blame":
        result = blame_reference(db, arguments.query, limit, call.cwd)
        notices += result.notices
        for entry in result.entries:
            description = _describe_blame_entry(entry)
            yield (
                entry.conversation_id,
                _format_cited_item(description, f"{entry.tool}, {format_date(entry.at)}", entry.message_id),
            )
    else:
        results = search_conversations(
            db,
            arguments.query,
            limit=limit,
            embedder=call.embedder,
            exclude_id=call.agent_session.conversation_id,
            excerpt_length=_MAX_SNIPPET_LENGTH,
        )
        notices += results.notices
        for hit in results.hits:
            origin = f'"{truncate_text(hit.title, _MAX_TITLE_LENGTH)}", {hit.tool}, {format_date(hit.at)}'
            yield hit.conversation_id, _format_cited_item(hit.excerpt, origin, hit.message_id)


def _describe_blame_entry(entry: BlameEntry) -> str:
    if entry.pull_request and entry.matched_by == "pull_request":
        action = f"PR {format_pull_request(entry.pull_request)}"
    elif entry.commit:
        action = f"Committed {format_commit(entry.commit)}"
    else:
        action = "Edited" if entry.edits else "Mentioned"
    return f"{action}; {entry.reason.text if entry.reason else f'asked: {entry.request or entry.title}'}"


def _format_cited_item(text: str, origin: str, message_id: str, max_length: int = _MAX_SNIPPET_LENGTH) -> ContextItem:
    return ContextItem(
        f"- {truncate_text(text, max_length)} ({origin}, message {shorten_id(message_id)})",
        (("message", message_id),),
    )


def _fit_to_budget(
    items: list[ContextItem], limit: int, empty_message: str, notices: Iterable[str]
) -> list[ContextItem]:
    notice_items = [ContextItem(notice) for notice in notices]
    remaining_tokens = max(limit, 5) * _TOKENS_PER_RESULT - sum(
        estimate_tokens(notice_item.text) for notice_item in notice_items
    )
    retained: list[ContextItem] = []
    for item in items:
        remaining_tokens -= estimate_tokens(item.text) + 1
        if remaining_tokens < 0:
            notice_items.append(
                ContextItem(f"{len(items) - len(retained)} more did not fit. A higher `limit` gives them.")
            )
            break
        retained.append(item)
    return (retained or [ContextItem(empty_message)]) + notice_items


def _truncate_to_tokens(text: str, tokens: int) -> str:
    token_count = estimate_tokens(text)
    return text if token_count <= tokens else text[: len(text) * max(tokens - 2, 0) // token_count] + "…"
