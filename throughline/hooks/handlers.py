"""Selects the context that a hook injects. It runs in the service or in the hook's own process.

What only a brief or a compaction needs is imported there, so that the other hooks start faster.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from throughline.continuity.agents.context import (
    AgentSession,
    ContextWindow,
    enter_context_window,
    has_summary_since,
    mark_briefed,
    scope_to_agent,
)
from throughline.continuity.agents.injections import (
    ContextItem,
    log_cached_deliveries,
    log_injection,
    record_hook_invocation,
    trim_injection_log,
)
from throughline.continuity.briefs.action_rules import find_action_rules
from throughline.continuity.briefs.concurrent_edits import find_concurrent_edits
from throughline.continuity.briefs.formatting import (
    format_edit_item,
    format_fix_item,
    format_memory_item,
    format_rule_item,
    frame_context,
    is_user_rule,
)
from throughline.continuity.briefs.relevance import select_relevant_memories
from throughline.db.brief_cache import HOOK_ACTOR_PREFIX
from throughline.db.caller import Caller
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.history.fixes import find_known_fix
from throughline.hooks.context_usage import detect_high_context_usage
from throughline.hooks.payloads import HookPayload, parse_payload
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.queries import load_memories
from throughline.memory.recall import record_memory_use
from throughline.projects.identity import identify_project
from throughline.projects.paths import normalize_directory
from throughline.projects.scope import find_project, find_project_at
from throughline.sync.client.queries import get_remote_server
from throughline.tool_registry import CONTRACTS, DEADLINE_SECONDS, is_foreign_payload

if TYPE_CHECKING:
    from throughline.daemon.supervisor import Supervisor

_USAGE_WARNING_REF = ("warning", compute_public_id("context nearly full"))
_MAX_ACTION_RULE_COUNT = 3
_RULES_HEADING = "The user's rules for this action. Follow them unless the user now says otherwise:"
_MEMORIES_HEADING = "Recorded earlier about this action:"


@dataclass(frozen=True)
class _HookRequest:
    workspace: Workspace
    with_models: bool
    supervisor: Supervisor | None
    event: str
    payload: HookPayload
    agent_session: AgentSession


def handle_hook(
    workspace: Workspace, request: dict[str, Any], *, with_models: bool = True, supervisor: Supervisor | None = None
) -> dict[str, Any]:
    """Handle an {event, tool, payload} request and return {text}, which is empty if there is nothing to inject."""
    event, tool = request["event"], request["tool"]
    if not CONTRACTS[tool].has_binding(event) or is_foreign_payload(tool, request["payload"]):
        return {"text": ""}
    payload = parse_payload(tool, request["payload"])
    log_cached_deliveries(workspace)
    caller = Caller(HOOK_ACTOR_PREFIX + tool, projects=(), agent=True)
    if supervisor and event == "stop":
        supervisor.queue_path(payload.transcript)
    with workspace.transaction(caller) as db:
        agent_session = (
            None if event == "stop" else _resolve_agent_session(db, tool, payload, workspace.settings.moments.in_brief)
        )
        record_hook_invocation(db, tool, event)
    if not agent_session:
        return {"text": ""}
    if event == "compact" and os.path.isfile(payload.transcript):
        from throughline.ingest.service import run_ingest

        run_ingest(workspace, [Path(payload.transcript)], tool)
    with workspace.transaction(caller) as db, scope_to_agent(db, agent_session):
        # Without a timeout the service would continue after the hook exits, and log an undelivered injection.
        db.execute(
            "SELECT set_config('statement_timeout', %s, true), set_config('synchronous_commit', 'off', true)",
            [f"{DEADLINE_SECONDS[event] / 2}s"],
        )
        text, items = _build_injection(
            db, _HookRequest(workspace, with_models, supervisor, event, payload, agent_session)
        )
        if text:
            log_injection(db, agent_session, event, text, items)
    return {"text": text}


def _resolve_agent_session(db: Session, tool: str, payload: HookPayload, moment_count: int) -> AgentSession | None:
    """Return the agent's session, or None if its project is excluded or cannot be determined."""
    conversation_id = compute_public_id(tool, payload.session) if payload.session else None
    if directory := normalize_directory(payload.cwd):
        project = find_project_at(db, directory)
    else:
        with db.bypass_scope():
            project_id = db.fetch_value(
                "SELECT project_id FROM conversations WHERE id = %s AND owner_id = current_owner()", [conversation_id]
            )
        if not project_id:
            return None
        project = find_project(db, project_id)
    if project and project.excluded:
        return None
    return AgentSession(tool, project, conversation_id, Path(directory) if directory else None, moment_count)


def _build_injection(db: Session, hook: _HookRequest) -> tuple[str, list[ContextItem]]:
    agent_session, event = hook.agent_session, hook.event
    context = _update_context_window(db, hook)
    if event == "compact":
        return "", []
    # Only some tools fire `start` after compaction. The others receive the brief with the next prompt.
    is_brief_due = event == "prompt" and context.cause == "compact" and not context.briefed
    if is_brief_due or event == "start":
        if hook.payload.is_turn and context.briefed:
            return "", []
        from throughline.continuity.briefs.service import compose_brief

        if hook.supervisor:
            hook.supervisor.flush_recent_turns()
        trim_injection_log(db)
        server = get_remote_server(db, hook.workspace.home, agent_session)
        brief = compose_brief(
            db, agent_session, context, remote_items=server.fetch_brief_sections(context) if server else {}
        )
        mark_briefed(db, agent_session)
        return brief.text, brief.items
    candidates = _select_prompt_items(db, hook, context) if event == "prompt" else _select_tool_items(db, hook, context)
    candidates += _build_usage_warning(hook, context)
    items = [item for item in candidates if not item.ids & context.injected_ids]
    lines = [item.text for item in items]
    rules, other_memories = _select_action_items(db, hook, context) if event == "tool" else ([], [])
    for heading, section_items in ((_MEMORIES_HEADING, other_memories), (_RULES_HEADING, rules)):
        lines[:0] = [heading, *(item.text for item in section_items), ""] if section_items else []
    text = frame_context(agent_session, "\n".join(lines).strip().splitlines(), has_rules=bool(rules)) if lines else ""
    return text, [*rules, *other_memories, *items]


def _update_context_window(db: Session, hook: _HookRequest) -> ContextWindow:
    agent_session, payload, contract = hook.agent_session, hook.payload, CONTRACTS[hook.agent_session.tool]
    cause = "compact" if hook.event == "compact" else None
    is_continuation = payload.is_turn or (payload.source == "resume" and contract.resumes_with_brief)
    if hook.event == "start" and not is_continuation:
        cause = payload.source if payload.source in ("clear", "compact") else "startup"
    context = enter_context_window(db, agent_session, cause)
    if not cause and not contract.has_binding("compact") and has_summary_since(db, agent_session, context):
        cause = "compact"
        context = enter_context_window(db, agent_session, cause)
    if cause == "compact" and agent_session.conversation_id:
        from throughline.continuity.handoffs.service import save_checkpoint

        save_checkpoint(db, agent_session.conversation_id)
    return context


def _select_prompt_items(db: Session, hook: _HookRequest, context: ContextWindow) -> list[ContextItem]:
    server = get_remote_server(db, hook.workspace.home, hook.agent_session)
    if server and (items := server.fetch_memories(context, hook.payload.prompt)) is not None:
        return [replace(item, part="memories") for item in items]
    embedder = load_embedder(hook.workspace.settings, is_background=False) if hook.with_models else None
    memories = select_relevant_memories(db, hook.payload.prompt, embedder, hook.agent_session, context)
    record_memory_use(db, memories[:1])
    return [replace(format_memory_item(memory), part="memories") for memory in memories]


def _select_tool_items(db: Session, hook: _HookRequest, context: ContextWindow) -> list[ContextItem]:
    payload, conversation_id = hook.payload, hook.agent_session.conversation_id
    if payload.edited:
        edits = find_concurrent_edits(db, conversation_id, payload.edited)
        # /clear starts a new conversation, so this tool's earlier edits are probably the cleared conversation's.
        if context.cause == "clear" and (cleared_at := context.begun_at):
            edits = [edit for edit in edits if edit.tool != hook.agent_session.tool or edit.at > cleared_at]
        return [replace(format_edit_item(edit), part="others") for edit in edits[:1]]
    fix = find_known_fix(db, payload.command, payload.output) if payload.command and payload.output else None
    if not fix or fix.conversation_id == conversation_id:
        return []
    item = format_fix_item(fix)
    return [replace(item, text=f"This failure has been seen here before:\n{item.text}", part="fix")]


def _select_action_items(
    db: Session, hook: _HookRequest, context: ContextWindow
) -> tuple[list[ContextItem], list[ContextItem]]:
    """Return the user's rules, and other memories, for the edit or command. Each is returned once per context window.

    A rule that was in the brief is repeated, because agents follow a rule more often if it comes with the action.
    A teammate's rule is among the other memories.
    """
    payload, agent_session = hook.payload, hook.agent_session
    if not agent_session.conversation_id:
        return [], []
    identity = identify_project(payload.cwd) if payload.edited else None
    root = identity.directory if identity and identity.directory else payload.cwd
    paths = [
        Path(candidate).relative_to(root).as_posix()
        for path in payload.edited
        for candidate in (path, os.path.realpath(path))
        if Path(candidate).is_relative_to(root)
    ]
    # A sub-agent reports its parent's session, but has a context window of its own.
    reminder_ids = {
        memory_id: compute_public_id("reminder", memory_id, payload.subagent_id)
        for memory_id in find_action_rules(db, agent_session.tool, paths, payload.command)
    }
    due_ids = [memory_id for memory_id, reminder_id in reminder_ids.items() if reminder_id not in context.injected_ids]
    rules: list[ContextItem] = []
    other_memories: list[ContextItem] = []
    for memory in load_memories(db, due_ids[:_MAX_ACTION_RULE_COUNT]):
        item = format_rule_item(memory) if is_user_rule(memory) else format_memory_item(memory)
        item = replace(item, sources=(*item.sources, ("reminder", reminder_ids[memory.id])), part="action")
        (rules if is_user_rule(memory) and memory.is_own else other_memories).append(item)
    return rules, other_memories


def _build_usage_warning(hook: _HookRequest, context: ContextWindow) -> list[ContextItem]:
    """Warn once per context window of high token usage. Deduplication requires a `conversation_id`."""
    if _USAGE_WARNING_REF[1] in context.injected_ids or not hook.agent_session.conversation_id:
        return []
    # A sub-agent's payload names its parent's transcript, whose token counts are not the sub-agent's.
    if hook.payload.subagent_id:
        return []
    since = context.begun_at if context.cause == "compact" else None
    configured_limit = hook.workspace.settings.hooks.context_tokens
    if not (
        usage := detect_high_context_usage(hook.agent_session.tool, hook.payload.transcript, since, configured_limit)
    ):
        return []
    used_tokens, token_limit = usage
    warning = (
        f"This context holds about {used_tokens:,} tokens, and its limit appears to be {token_limit:,}."
        " Decisions and open items outlast compaction if they are saved with Throughline's `handoff` tool."
    )
    return [ContextItem(warning, (_USAGE_WARNING_REF,), "fullness")]
