"""Pages for fixes, shipped work, the brief, handoffs, tasks and the injection log."""

from fastapi import APIRouter, Response

from throughline.continuity.agents.addressees import list_tool_names
from throughline.continuity.agents.injections import list_hook_invocations, list_injections
from throughline.continuity.briefs.service import BRIEF_TOKENS
from throughline.continuity.handoffs import service as handoff_service
from throughline.continuity.handoffs.reconstruction import reconstruct_handoff
from throughline.continuity.schemas import FINISHED_TASK_STATUSES, UNFINISHED_TASK_STATUSES
from throughline.continuity.tasks import service as task_service
from throughline.conversations.queries import ConversationSummary, list_conversations
from throughline.db.session import Session
from throughline.history.error_parser import extract_error_lines
from throughline.history.fixes import find_fixes
from throughline.history.shipped import ShippedWork, load_shipped_work
from throughline.memory.audit import load_display_names
from throughline.paths import is_demo
from throughline.projects.scope import find_project, get_writable_project
from throughline.sync.client.reads import preview_brief, run_task_request
from throughline.sync.protocol import TaskRequest
from throughline.web.pages.dependencies import FormField, PageDependency, PageNumber, get_page_window

router = APIRouter()
_PAGE_SIZE, _FIX_PAGE_SIZE, _SHIPPED_PAGE_SIZE = 25, 10, 50
_MAX_ERROR_LENGTH = 2_000


@router.get("/fixes")
def list_fixes(
    page_context: PageDependency, error: str = "", uncertain: bool = False, page: PageNumber = 1
) -> Response:
    """Render the fixes for `error`, or recent fixes."""
    with page_context.open_project_transaction() as db:
        rows = find_fixes(db, error.strip() or None, uncertain=uncertain, **get_page_window(page, _FIX_PAGE_SIZE))
    return page_context.render(
        "fixes.html", fixes=rows, error=error, uncertain=uncertain, page=page, page_size=_FIX_PAGE_SIZE
    )


@router.post("/fixes")
def search_fixes(page_context: PageDependency, error: FormField = "", uncertain: FormField = "") -> Response:
    """Redirect to the fixes for `error`. Output too long for a URL is reduced to its error lines."""
    error = error.replace("\r\n", "\n")
    if len(error) > _MAX_ERROR_LENGTH:
        error = ("\n".join(extract_error_lines(error)) or error)[:_MAX_ERROR_LENGTH]
    return page_context.redirect_to_url(page_context.build_url("/fixes", error=error, uncertain=bool(uncertain)))


@router.get("/shipped")
def list_shipped_work(page_context: PageDependency, page: PageNumber = 1) -> Response:
    """Render the commits and pull requests of a page of conversations."""
    with page_context.open_project_transaction() as db:
        conversations = list_conversations(db, **get_page_window(page, _SHIPPED_PAGE_SIZE), subagents=False)
        shipped = load_shipped_by_conversation(db, conversations[:_SHIPPED_PAGE_SIZE])
    return page_context.render(
        "shipped.html", shipped=shipped, page=page, has_more=len(conversations) > _SHIPPED_PAGE_SIZE
    )


def load_shipped_by_conversation(
    db: Session, conversations: list[ConversationSummary]
) -> list[tuple[ConversationSummary, ShippedWork]]:
    """Pair each of `conversations` that has a commit or pull request with its shipped work."""
    work_by_id = load_shipped_work(db, [conversation.id for conversation in conversations])
    return [
        (conversation, work)
        for conversation in conversations
        if (work := work_by_id.get(conversation.id)) and (work.commits or work.pull_requests)
    ]


@router.get("/brief")
def show_brief(page_context: PageDependency, tool: str = "claude-code") -> Response:
    """Render the brief that `tool` would receive next, and the items that exceed its budget."""
    with page_context.context.open_transaction() as db:
        project = find_project(db, page_context.project) if page_context.project else None
        brief = preview_brief(db, page_context.context.workspace, project, tool)
    # An imported conversation may name a tool that has no adapter, and therefore no brief.
    tools = sorted({*page_context.list_tools()}.intersection(list_tool_names()) | {tool})
    return page_context.render("brief.html", brief=brief, token_budget=BRIEF_TOKENS, tool=tool, tools=tools)


@router.get("/handoffs")
def list_handoffs(page_context: PageDependency, status: str = "open", page: PageNumber = 1) -> Response:
    """Render a page of handoffs, reconstructing one if none is open."""
    with page_context.open_project_transaction() as db:
        rows = handoff_service.list_handoffs(db, status, page * _PAGE_SIZE + 1)[(page - 1) * _PAGE_SIZE :]
        if status == "open" and page == 1 and not rows and (rebuilt := reconstruct_handoff(db)):
            rows = [rebuilt]
    program = "throughline --demo" if is_demo(page_context.context.workspace.home) else "throughline"
    return page_context.render(
        "handoffs.html", handoffs=rows, program=program, status=status, page=page, page_size=_PAGE_SIZE
    )


@router.post("/handoffs")
def save_handoff(
    page_context: PageDependency,
    belongs_to: FormField,
    name: FormField = "",
    summary: FormField = "",
    open_items: FormField = "",
) -> Response:
    """Save a handoff in the project `belongs_to`. `open_items` has one item per line."""
    new_handoff = handoff_service.NewHandoff(
        name, summary or None, open_items=[line.strip() for line in open_items.splitlines() if line.strip()]
    )
    with page_context.context.open_transaction() as db:
        project = get_writable_project(db, belongs_to)
    with page_context.context.open_project_transaction(project.id) as db:
        handoff_service.save_handoff(db, project.id, new_handoff)
    return page_context.redirect_with_flash("saved", to=page_context.build_url("/handoffs"))


@router.post("/handoffs/mark")
def mark_handoff(page_context: PageDependency, id: FormField, outcome: FormField) -> Response:
    """Set a handoff's outcome."""
    with page_context.context.open_transaction() as db:
        handoff_service.set_handoff_outcome(db, id, outcome)
    return page_context.redirect_with_flash("saved")


@router.get("/tasks")
def list_tasks(page_context: PageDependency, status: str = "unfinished", page: PageNumber = 1) -> Response:
    """Render a page of tasks."""
    statuses = FINISHED_TASK_STATUSES if status == "finished" else UNFINISHED_TASK_STATUSES
    request = TaskRequest("list", statuses=statuses, limit=page * _PAGE_SIZE + 1)
    with page_context.open_project_transaction() as db:
        result = run_task_request(db, page_context.context.workspace.home, request)
    return page_context.render(
        "tasks.html",
        tasks=result.tasks[(page - 1) * _PAGE_SIZE :],
        notices=result.notices,
        status=status,
        page=page,
        page_size=_PAGE_SIZE,
    )


@router.post("/tasks")
def send_task(
    page_context: PageDependency, belongs_to: FormField, addressee: FormField, text: FormField = ""
) -> Response:
    """Queue a task in the project `belongs_to`."""
    with page_context.context.open_transaction() as db:
        task_service.send_task(db, get_writable_project(db, belongs_to).id, task_service.NewTask(text, addressee))
    return page_context.redirect_with_flash("saved", to=page_context.build_url("/tasks"))


@router.post("/tasks/finish")
def finish_task(page_context: PageDependency, id: FormField, status: FormField) -> Response:
    """Set a task's final status."""
    with page_context.context.open_transaction() as db:
        run_task_request(db, page_context.context.workspace.home, TaskRequest("finish", id, status=status))
    return page_context.redirect_with_flash("saved")


@router.get("/injections")
def show_injections(page_context: PageDependency, page: PageNumber = 1) -> Response:
    """Render injected context and hook invocations."""
    with page_context.open_project_transaction() as db:
        rows, invocations = list_injections(db, **get_page_window(page, _PAGE_SIZE)), list_hook_invocations(db)
        names = load_display_names(db, {item.entity_id for injection in rows for item in injection.items})
    return page_context.render(
        "injections.html", injections=rows, names=names, hook_invocations=invocations, page=page, page_size=_PAGE_SIZE
    )
