"""Moves conversations between projects, and reruns reflection on their memories."""

from throughline.config import Settings
from throughline.conversations.queries import find_conversation
from throughline.db.session import Session, UnscopedSession
from throughline.memory.service import reflect_after_project_change
from throughline.projects.scope import Project
from throughline.projects.service import assign_conversation, merge_project


def merge_projects(db: UnscopedSession, settings: Settings, project: Project, target: Project) -> None:
    """Merge `project` into `target`, and rerun reflection."""
    merge_project(db, project, target)
    reflect_after_project_change(db, settings)


def reassign_conversation(db: Session, settings: Settings, reference: str, target: Project) -> int:
    """Move a conversation in scope, with its sub-agents. Returns how many moved."""
    conversation = find_conversation(db, reference)
    with db.bypass_scope() as unscoped_db:
        moved_count = assign_conversation(unscoped_db, conversation.id, target)
    reflect_after_project_change(db, settings)
    return moved_count
