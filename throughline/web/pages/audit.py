"""The audit page, and the sentence for each audit entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, Response
from markupsafe import Markup

from throughline.db.session import Session
from throughline.memory.audit import AuditEntry, AuditFilter, list_audit_actors, load_display_names, read_audit
from throughline.web.csv_export import build_csv_response
from throughline.web.pages.dependencies import PageContext, PageDependency, PageNumber, get_page_window
from throughline.web.pages.markup import render_inline, truncate_words

router = APIRouter()
_PAGE_SIZE = 50
_MAX_NAME_LENGTH = 80
_ENTITIES_BY_TOPIC = {
    "": (),
    "memories": ("memory",),
    "conflicts": ("conflict", "verdict"),
    "work": ("handoff", "task"),
    "projects": ("project", "conversation"),
    "team": ("account", "team", "membership", "grant", "token", "role", "template", "assignment"),
}
_ICON_BY_ENTITY = {
    "memory": "memory",
    "conflict": "conflict",
    "verdict": "conflict",
    "handoff": "handoff",
    "task": "done",
    "project": "project",
    "conversation": "conversation",
}
_ID_FIELDS = ("earlier_id", "later_id", "superseded_by", "merged_into", "project_id", "member_id", "owner_id")
_DELETED_NAMES = {"memory": "a forgotten memory", "conversation": "a conversation", "project": "a project"}


@dataclass(frozen=True)
class AuditSentence:
    """An audit entry, rendered for display."""

    at: datetime
    actor: str
    icon: str
    html: Markup


@router.get("/audit")
def show_audit_log(
    page_context: PageDependency,
    topic: Literal["", "memories", "conflicts", "work", "projects", "team"] = "",
    actor: str = "",
    since: str = "",
    until: str = "",
    page: PageNumber = 1,
    format: Literal["html", "csv"] = "html",
) -> Response:
    """Render a filtered page of audit entries, newest first. As CSV, return all that match, oldest first."""
    period = page_context.parse_filters("", since, until)
    audit_filter = AuditFilter(_ENTITIES_BY_TOPIC[topic], actor or None, period.since, period.until)
    with page_context.open_project_transaction() as db:
        if format == "csv":
            return build_csv_response(read_audit(db, audit_filter=audit_filter))
        entries = read_audit(db, None, **get_page_window(page, _PAGE_SIZE), audit_filter=audit_filter)
        sentences, actors = describe_entries(page_context, db, entries[::-1]), list_audit_actors(db)
    params = {"topic": topic, "actor": actor, "since": since, "until": until, "page": page}
    return page_context.render("audit.html", sentences=sentences, actors=actors, page_size=_PAGE_SIZE, **params)


def describe_entries(
    page_context: PageContext, db: Session, entries: Sequence[AuditEntry], memory_id: str | None = None
) -> list[AuditSentence]:
    """Render `entries` as sentences that link to their subjects. `memory_id` is called "this memory"."""
    ids = {entry.entity_id for entry in entries} | {
        value for entry in entries for field in _ID_FIELDS if isinstance(value := _get_value(entry, field), str)
    }
    names = load_display_names(db, ids)

    def render_link(entity: str, entity_id: str | None) -> Markup:
        if entity_id and entity_id == memory_id:
            return Markup("this memory")
        if (name := names.get((entity, entity_id or ""))) is None:
            return Markup(_DELETED_NAMES.get(entity, f"a {entity}"))
        url = {
            "memory": page_context.build_url(f"/memories/{entity_id}"),
            "conversation": page_context.build_url(f"/conversations/{entity_id}"),
            "project": page_context.build_url("/", project=name),
            "handoff": page_context.build_url("/handoffs", status="any"),
            "task": page_context.build_url("/tasks"),
        }.get(entity)
        text = render_inline(truncate_words(name, _MAX_NAME_LENGTH))
        return Markup('<a class="claim" href="{}">“{}”</a>').format(url, text) if url else text

    sentences = []
    for entry in entries:
        html = Markup(_select_pattern(entry)).format(
            actor=_name_actor(entry.actor, page_context.context.name),
            subject=render_link("member" if entry.entity == "account" else entry.entity, entry.entity_id),
            earlier=render_link("memory", _get_value(entry, "earlier_id")),
            later=render_link("memory", _get_value(entry, "later_id")),
            successor=render_link("memory", _get_value(entry, "superseded_by") or _get_value(entry, "merged_into")),
            project=render_link("project", _get_value(entry, "project_id") or _get_value(entry, "merged_into")),
            member=render_link("member", _get_value(entry, "member_id") or _get_value(entry, "owner_id")),
            id=entry.entity_id,
            **{field: _get_value(entry, field) for field in ("status", "level", "kind", "team_id", "role_id", "tool")},
        )
        sentences.append(AuditSentence(entry.at, entry.actor, _ICON_BY_ENTITY.get(entry.entity, "team"), html))
    return sentences


def _get_value(entry: AuditEntry, field: str) -> Any:
    """Return the new value of `field`, or its last value if `entry` is a deletion. Free text has none."""
    change = entry.changes.get(field)
    return change["from" if entry.action == "delete" else "to"] if isinstance(change, dict) else None


def _name_actor(actor: str, viewer_name: str) -> str:
    """Return the subject of a sentence. An actor is `interface`, `interface:member` or `interface:tool[:member]`."""
    interface, _, name = actor.partition(":")
    if interface in ("dashboard", "api") or actor == "cli":
        return "You" if (name or "local") == viewer_name else name or "The local user"
    if interface == "agent":
        return f"An agent of {name}"
    return name.partition(":")[0] or "Throughline"


def _select_pattern(entry: AuditEntry) -> str:
    """Return the format string of the sentence for `entry`. A consequence of reflection names no actor."""
    new = {field: _get_value(entry, field) for field in entry.changes}
    if entry.entity == "memory":
        return _select_memory_pattern(entry, new)
    match entry.entity, entry.action, new:
        case "verdict", "insert" | "update", {"keep": "earlier" | "later" | "both" as keep}:
            verb = "proposed keeping" if new.get("proposed") else "kept"
            if "earlier_id" not in new:
                return f"{{actor}} changed a verdict to keep {'both claims' if keep == 'both' else f'the {keep} claim'}"
            claims = {"earlier": "{earlier} over {later}", "later": "{later} over {earlier}"}
            return f"{{actor}} {verb} {claims.get(keep, '{earlier} and {later}')}"
        case "verdict", "delete", _:
            return "{actor} withdrew the verdict on {earlier} and {later}"
        case "conflict", "insert", {"state": "noted"}:
            return "A change was noted from {earlier} to {later}"
        case "conflict", "insert", _:
            return "A conflict was found between {earlier} and {later}"
        case "conflict", "delete", _:
            return "The conflict between {earlier} and {later} was removed"
        case "conflict", "update", {"state": "open" | "noted" | "resolved" as state}:
            return f'<a class="claim" href="/conflicts/{{id}}">A conflict</a> is now {state}'
        case "conversation" | "project", "delete", _:
            return "{actor} forgot {subject}"
        case "conversation", _, {"team_may_read": is_shared}:
            return "{actor} shared {subject}" if is_shared else "{actor} made {subject} private"
        case "conversation", _, _:
            return "{actor} moved {subject} to {project}"
        case "project", _, {"merged_into": str()}:
            return "{actor} merged {subject} into {project}"
        case "project", _, {"excluded": is_excluded}:
            return "{actor} excluded {subject}" if is_excluded else "{actor} included {subject} again"
        case "project", _, _:
            return "{actor} renamed a project to {subject}"
        case "handoff" | "task", "update", {"status": _}:
            return f"{{actor}} marked the {entry.entity} {{subject}} as {{status}}"
        case "handoff" | "task", "insert", _:
            return f"{{actor}} created the {entry.entity} {{subject}}"
        case "account", "update", _:
            return "{actor} made {subject} {level}" if "level" in new else "{actor} changed the password of {subject}"
        case "membership", action, _:
            preposition = "added {member} to" if action == "insert" else "removed {member} from"
            return f"{{actor}} {preposition} the team {{team_id}}"
        case "grant", action, _:
            preposition = "granted {project} to" if action == "insert" else "revoked {project} from"
            return f"{{actor}} {preposition} the team {{team_id}}"
        case "token", "insert" | "delete" as action, _:
            return f"{{actor}} {'created' if action == 'insert' else 'revoked'} a {{kind}} token of {{member}}"
        case "assignment", "insert" | "delete" as action, _:
            verb, assignee = "assigned" if action == "insert" else "unassigned", "tool" if "tool" in new else "member"
            return f"{{actor}} {verb} {{{assignee}}} as {{role_id}} in {{project}}"
    verb = {"insert": "added", "update": "changed", "delete": "removed"}[entry.action]
    subjects = {"account": "the account {subject}"} | {
        name: f"the {name} {{id}}" for name in ("team", "role", "template")
    }
    return f"{{actor}} {verb} {subjects.get(entry.entity, '{subject}')}"


def _select_memory_pattern(entry: AuditEntry, new: dict[str, Any]) -> str:
    previous_status = entry.changes.get("status", {}).get("from")
    match entry.action, new:
        case "delete", _:
            return "{actor} erased a memory"
        case "insert", {"message_id": str(), "status": status}:
            return "Extracted {subject} for review" if status == "proposed" else "Extracted {subject}"
        case "insert", {"status": status}:
            return "{actor} proposed {subject}" if status == "proposed" else "{actor} added {subject}"
        case _, {"superseded_by": str()}:
            return "Superseded {subject} with {successor}"
        case _, {"merged_into": str()}:
            return "Merged {subject} into its duplicate {successor}"
        case _, {"status": "stale"}:
            return "Marked {subject} as stale"
        case _, {"status": "retracted"}:
            return "{actor} rejected {subject}" if previous_status == "proposed" else "{actor} retracted {subject}"
        case _, {"status": "proposed"}:
            return "{actor} returned {subject} to review"
        case _, {"status": "active"}:
            patterns = {"proposed": "{actor} approved {subject}", "retracted": "{actor} restored {subject}"}
            return patterns.get(previous_status, "Reactivated {subject}")
        case _, {"retraction_proposed": is_proposed}:
            return "{actor} proposed retracting {subject}" if is_proposed else "{actor} kept {subject}"
        case _, {"pinned": is_pinned}:
            return "{actor} pinned {subject}" if is_pinned else "{actor} unpinned {subject}"
        case _, {"personal": True}:
            return "{actor} made {subject} personal"
        case _, {"project_id": str()}:
            return "{actor} moved {subject} to {project}"
        case _, {"approved": True}:
            return "{actor} approved {subject}"
    is_edit = new.keys() & {"text", "body", "tags", "category", "personal"}
    return "{actor} edited {subject}" if is_edit else "Updated the metadata of {subject}"
