"""Records the current project, whose conversations the jobs process first."""

from pathlib import Path

from throughline.db.session import UnscopedSession
from throughline.db.state import write_state
from throughline.projects.scope import find_project_at


def prioritize_project(db: UnscopedSession, directory: Path) -> None:
    """Make the project at `directory`, if any, the one that the SQL function `get_current_project` returns."""
    if (project := find_project_at(db, directory)) and not project.excluded:
        write_state(db, "current project", {"id": project.id, "at": db.fetch_value("SELECT now()").isoformat()})
