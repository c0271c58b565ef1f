"""Maps the directories that clients name to stored projects."""

import re
from collections import defaultdict
from pathlib import PurePath

from throughline.db.ids import compute_public_id
from throughline.db.session import UnscopedSession
from throughline.projects.identity import identify_project
from throughline.projects.paths import is_home_or_above
from throughline.projects.resolver import ProjectResolver

_SOURCE_PROJECTS = """
    SELECT DISTINCT s.path, c.project_id FROM conversations c JOIN sources s ON s.id = c.source_id
    WHERE c.tool = %s AND c.owner_id = current_owner() AND c.project_id IS NOT NULL AND starts_with(s.path, %s)
"""
_DISTINCTIVE_NAME = re.compile(r"[a-z0-9]+[-_.][\w.-]+", re.IGNORECASE)


class ProjectScopes:
    """Finds the project that a memory file or one of its entries belongs to. It never creates a project."""

    def __init__(self, db: UnscopedSession) -> None:
        self._db = db
        self._resolver = ProjectResolver(db)
        self.excluded_ids = set(db.fetch_column("SELECT id FROM excluded_projects"))
        self._ids_by_slug: dict[str, set[str]] = defaultdict(set)
        self._ids_by_mention: dict[str, set[str]] = defaultdict(set)
        for directory in self._resolver.directories.by_id.values():
            self._ids_by_slug[_to_slug(directory.path)].add(directory.project_id)
            if not is_home_or_above(directory.path):
                self._ids_by_mention[directory.path].add(directory.project_id)
            if _DISTINCTIVE_NAME.fullmatch(name := PurePath(directory.path).name):
                self._ids_by_mention[name].add(directory.project_id)
        # Changes whenever a lookup could return another result.
        self.digest = compute_public_id(*self._resolver.directories.by_id, "excluded", *sorted(self.excluded_ids))

    def find_by_directory(self, directory: str) -> str | None:
        """Return the id of the stored, included project that contains `directory`."""
        identity = identify_project(directory)
        project = identity and self._resolver.find_project(identity)
        return (
            project.project_id
            if project and not project.excluded and self._resolver.is_stored(project.project_id)
            else None
        )

    def find_by_slug(self, tool: str, slug_directory: PurePath) -> str | None:
        """Return the id of the included project that `tool` keeps in `slug_directory`, unless several match."""
        project_ids = self._ids_by_slug.get(_to_slug(slug_directory.name)) or {
            row.project_id for row in self._db.fetch_named(_SOURCE_PROJECTS, [tool, f"{slug_directory / '_'}"[:-1]])
        }
        return next(iter(project_ids - self.excluded_ids), None) if len(project_ids) == 1 else None

    def find_mentioned(self, text: str) -> set[str]:
        """Return the ids of the projects whose directory or distinctive name is in `text`, excluded ones too."""
        return {
            project_id
            for mention, project_ids in self._ids_by_mention.items()
            if mention in text and re.search(rf"(?<![\w-]){re.escape(mention)}(?![\w-])", text)
            for project_id in project_ids
        }


def _to_slug(path: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", path.lower())
