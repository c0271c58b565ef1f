"""Forgetting, after a preview."""

from fastapi import APIRouter, Response

from throughline.erasure import service as erasure_service
from throughline.web.pages.dependencies import FormField, PageDependency

router = APIRouter()
_LIST_PATH_BY_KIND = {"conversation": "/conversations", "memory": "/memories", "project": "/projects"}


@router.get("/forget")
def preview_erasure(page_context: PageDependency, kind: str, id: str) -> Response:
    """Render what forgetting an item would erase, with the form that confirms it."""
    context = page_context.context
    forgotten = erasure_service.forget_item(context.workspace, context.caller, kind, id, preview=True)
    return page_context.render("forget.html", forgotten=forgotten, section=_LIST_PATH_BY_KIND[kind])


@router.post("/forget")
def forget_item(page_context: PageDependency, kind: FormField, id: FormField, yes: FormField = "") -> Response:
    """Erase an item, and redirect to its list. Without the confirmation form's `yes` field, render the preview."""
    if yes != "yes":
        return preview_erasure(page_context, kind, id)
    erasure_service.forget_item(page_context.context.workspace, page_context.context.caller, kind, id, preview=False)
    list_path = _LIST_PATH_BY_KIND[kind]
    return page_context.redirect_with_flash(
        "forgotten", to=list_path if kind == "project" else page_context.build_url(list_path)
    )
