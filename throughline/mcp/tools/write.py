"""Handlers for `remember` and `revise`. A write is attributed to the agent unless a verified user quote supports it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import format_memory_item, shorten_id
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.ingest.discovery import discover_sources
from throughline.ingest.service import ingest_sources
from throughline.mcp.dispatch import ToolContext
from throughline.mcp.schemas import RememberArguments, ReviseArguments
from throughline.memory import lifecycle
from throughline.memory.approval import is_standing_rule
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.memory.conflicts.queries import find_conflict
from throughline.memory.conflicts.service import resolve_conflict
from throughline.memory.extraction.explicit import guess_category
from throughline.memory.queries import find_memory, load_memories
from throughline.memory.quote_verification import VerifiedQuote, find_verified_quotes
from throughline.memory.schemas import Memory
from throughline.memory.service import change_memory
from throughline.memory.store import MAX_LINE_LENGTH, NewMemory, Quote
from throughline.search.retrieval.text_ranking import count_terms, rank_texts
from throughline_adapters import registry

_ACTIVE_SOURCE_SECONDS = 3600
_MAX_ACTIVE_SOURCE_COUNT = 5
_SELECT_EXTRACTED = """
    SELECT m.id, quote FROM memory_chunks m JOIN evidence e ON (e.memory_id, e.message_id) = (m.id, m.message_id)
    WHERE m.message_id = %(id)s AND (strpos(%(words)s, quote) > 0 OR strpos(quote, %(words)s) > 0)
    ORDER BY length(quote) DESC
"""
_UNVERIFIED_QUOTE_NOTICE = (
    "`quote` was not accepted: the user must have typed it recently in this project, not pasted it,"
    " and it must plainly state this change. "
)


def handle_remember(call: ToolContext, arguments: RememberArguments) -> list[ContextItem]:
    """Store a memory, attributed to the user if `arguments.quote` is verified and to the agent otherwise."""
    category = arguments.category or guess_category(arguments.text)

    def supports_change(verified_quote: VerifiedQuote) -> bool:
        return (
            verified_quote.supports_paraphrase(arguments.text)
            and (verified_quote.is_lasting or not is_standing_rule(category, arguments.text))
            and (verified_quote.is_for_all_projects or not arguments.personal)
        )

    verified_quote = _verify_quote(call, arguments.quote, supports_change)
    new_memory = NewMemory(arguments.text, category, "agent", personal=arguments.personal, tool=call.agent_session.tool)
    if verified_quote:
        memory_id = _store_user_quote(call, verified_quote, new_memory)
    else:
        new_memory.project_id = None if arguments.personal else call.get_writable_project().id
        memory_id = lifecycle.store_stated_memory(call.db, new_memory)
    return _format_outcome(call, memory_id, arguments.quote, verified_quote)


def handle_revise(call: ToolContext, arguments: ReviseArguments) -> list[ContextItem]:
    """Supersede or retract a memory, or resolve a conflict, according to `arguments.action`."""
    return {"supersede": _supersede_memory, "retract": _retract_memory, "resolve": _resolve_conflict}[arguments.action](
        call, arguments
    )


def _supersede_memory(call: ToolContext, arguments: ReviseArguments) -> list[ContextItem]:
    if not arguments.text.strip():
        raise InvalidInputError("To supersede a memory, give `text`: what holds in its place.")
    old_memory = find_memory(call.db, arguments.id)
    verified_quote = _verify_quote(
        call,
        arguments.quote,
        lambda candidate: candidate.refers_to_memory(old_memory) and candidate.supports_paraphrase(arguments.text),
    )
    new_memory = NewMemory(
        arguments.text, old_memory.category, "agent", personal=old_memory.personal, tool=call.agent_session.tool
    )
    if verified_quote:
        memory_id = _store_user_quote(call, verified_quote, new_memory)
    else:
        new_memory.project_id = None if old_memory.personal else call.get_writable_project().id
        new_memory.status = "proposed" if lifecycle.is_user_owned(call.db, old_memory) else "active"
        memory_id = lifecycle.store_stated_memory(call.db, new_memory)
    # Reflection may have drawn the same conclusion from the same words already.
    if old_memory.superseded_by != memory_id:
        lifecycle.record_supersession(call.db, old_memory, memory_id)
    return _format_outcome(call, memory_id, arguments.quote, verified_quote)


def _retract_memory(call: ToolContext, arguments: ReviseArguments) -> list[ContextItem]:
    memory = find_memory(call.db, arguments.id)
    if _verify_quote(call, arguments.quote, lambda candidate: candidate.retracts_memory(memory)):
        with _act_as_user(call.db):
            lifecycle.retract_memory(call.db, memory)
    else:
        lifecycle.retract_memory(call.db, memory)
    if _refresh_status(call, memory.id).status == "retracted":
        return [ContextItem(f"Retracted memory {shorten_id(memory.id)}.", (("memory", memory.id),))]
    return [_format_proposal_notice(arguments.quote, f"memory retract {shorten_id(memory.id)}")]


def _resolve_conflict(call: ToolContext, arguments: ReviseArguments) -> list[ContextItem]:
    if not arguments.keep:
        raise InvalidInputError("To resolve a conflict, give `keep`: earlier, later or both.")
    conflict = find_conflict(call.db, arguments.id)
    verified_quote = _verify_quote(
        call,
        arguments.quote,
        lambda candidate: candidate.infer_verdict(conflict.earlier, conflict.later) == arguments.keep,
    )
    with _act_as_user(call.db):
        # In agent scope, the conflict would become invisible once one side is retracted.
        if verified_quote:
            resolve_conflict(call.db, conflict.id, arguments.keep, verified_quote.words)
    if verified_quote:
        return [
            ContextItem(
                f"Resolved conflict {shorten_id(conflict.id)}: keep {arguments.keep}.", (("conflict", conflict.id),)
            )
        ]
    resolve_conflict(call.db, conflict.id, arguments.keep)
    return [
        _format_proposal_notice(arguments.quote, f"conflicts resolve {shorten_id(conflict.id)} --keep {arguments.keep}")
    ]


def _verify_quote(
    call: ToolContext, quote: str, supports_change: Callable[[VerifiedQuote], bool]
) -> VerifiedQuote | None:
    """Find a user message that contains `quote` and satisfies `supports_change`.

    Call it before any write: it may ingest recent transcripts on other connections.
    """
    if not quote.strip():
        return None
    if not (match := next(filter(supports_change, find_verified_quotes(call.db, quote)), None)):
        sources, _ = discover_sources(
            tool=call.agent_session.tool if call.agent_session.tool in registry.list_tools() else None,
            history=call.workspace.settings.history,
        )
        active_sources = [source for source in sources if source.modified_at > time.time() - _ACTIVE_SOURCE_SECONDS]
        ingest_sources(
            call.workspace, sorted(active_sources, key=lambda source: -source.modified_at)[:_MAX_ACTIVE_SOURCE_COUNT]
        )
        match = next(filter(supports_change, find_verified_quotes(call.db, quote)), None)
    return match


def _store_user_quote(call: ToolContext, verified_quote: VerifiedQuote, arguments: NewMemory) -> str:
    """Store the user's quote instead of the agent's paraphrase, reusing a memory already extracted from it."""
    db = call.db
    with _act_as_user(db):
        if memory := _find_extracted_memory(db, verified_quote, arguments.text):
            # The quote authorizes the user's words, not the text that a model wrote from them.
            if memory.extractor == "llm" and (memory.status == "proposed" or arguments.category == "rule"):
                lifecycle.edit_memory(db, memory, text=verified_quote.words, body="")
                [memory] = load_memories(db, [memory.id])
            if memory.status == "proposed":
                lifecycle.approve_memory(db, memory)
            if arguments.category == "rule" or (arguments.personal and not memory.personal):
                lifecycle.edit_memory(
                    db, memory, category=arguments.category, personal=arguments.personal or memory.personal
                )
            if arguments.category == "rule":
                lifecycle.pin_memory(db, memory)
            return memory.id
    quotes = [Quote(verified_quote.message_id, verified_quote.words)]
    new_memory = replace(
        arguments,
        text=verified_quote.words,
        author="person",
        conversation_id=verified_quote.conversation_id,
        quotes=quotes,
    )
    new_memory.project_id = call.get_writable_project().id
    with _act_as_user(db):
        return lifecycle.store_stated_memory(db, new_memory)


def _find_extracted_memory(db: Session, verified_quote: VerifiedQuote, paraphrase: str) -> Memory | None:
    """Return the memory extracted from `verified_quote` that best matches `paraphrase`, or None."""
    rows = db.fetch_named(_SELECT_EXTRACTED, {"id": verified_quote.message_id, "words": verified_quote.words})
    # Each sentence of a longer quote may have a memory of its own.
    rows = [row for row in rows if replace(verified_quote, words=row.quote).supports_paraphrase(paraphrase)]
    ranking = rank_texts(paraphrase, [count_terms(row.quote) for row in rows])
    return load_memories(db, [rows[ranking[0][0] if ranking else 0].id])[0] if rows else None


def _act_as_user(db: Session) -> AbstractContextManager[Session]:
    """Act with the user's authority. The project scope and the audit actor are unchanged."""
    return db.act_as(replace(db.caller, agent=False))


def _refresh_status(call: ToolContext, memory_id: str) -> Memory:
    """Recompute statuses and reload the memory. Without models, reflection is deferred to the next `process`."""
    if call.with_models:
        with _act_as_user(call.db):
            return change_memory(call.db, call.workspace.settings, memory_id, lambda db, memory: None)
    with call.db.bypass_scope():
        recompute_statuses(call.db)
        return load_memories(call.db, [memory_id])[0]


def _format_outcome(
    call: ToolContext, memory_id: str, quote: str, verified_quote: VerifiedQuote | None
) -> list[ContextItem]:
    memory = _refresh_status(call, memory_id)
    if memory.status == "proposed":
        return [_format_proposal_notice(quote, f"memory approve {shorten_id(memory.id)}")]
    attribution = "in the user's own words" if verified_quote else "as an agent's remark"
    outcome = {"active": f"Recorded {attribution}", "merged": "Known already"}.get(
        memory.status, f"It is {memory.status}"
    )
    # Revising a duplicate would leave the memory that it was merged into active, so return that one's id.
    if memory.merged_into:
        memory = next(iter(load_memories(call.db, [memory.merged_into])), memory)
    return [ContextItem(f"{outcome}:"), format_memory_item(memory, MAX_LINE_LENGTH)]


def _format_proposal_notice(quote: str, command: str) -> ContextItem:
    return ContextItem(
        f"{_UNVERIFIED_QUOTE_NOTICE if quote else ''}This is only proposed, and has no effect yet."
        f" The user confirms it by running `throughline {command}` themselves."
        " If they say so in a prompt, call again with that sentence as `quote`."
    )
