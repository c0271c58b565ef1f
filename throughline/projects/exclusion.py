"""Decides which projects are excluded.

`projects.exclusion_rule` holds what the user asked for. `projects.excluded` is derived from the rules.
"""

from collections.abc import Iterable

from throughline.db.session import UnscopedSession
from throughline.projects.directories import DirectoryIndex
from throughline.projects.paths import list_enclosing_paths


class ExclusionRules:
    """Applies each project's rule to everything inside its `directories`."""

    def __init__(self, db: UnscopedSession, directories: DirectoryIndex) -> None:
        self._directories = directories
        self._rules: dict[str, bool] = dict(
            db.execute("SELECT id, exclusion_rule FROM projects WHERE exclusion_rule IS NOT NULL").fetchall()
        )

    def is_excluded(self, project_id: str, new_paths: Iterable[str] = ()) -> bool:
        """Return the project's own rule, else whether any of its directories or `new_paths` is excluded."""
        if not self._rules or project_id in self._rules:
            return self._rules.get(project_id, False)
        stored_paths = (directory.path for directory in self._directories.by_project.get(project_id, ()))
        return any(map(self._is_path_excluded, {*stored_paths, *new_paths}))

    def _is_path_excluded(self, path: str) -> bool:
        """Return the innermost rule that covers `path`."""
        for enclosing in list_enclosing_paths(path):
            project_ids = {directory.project_id for directory in self._directories.by_path.get(enclosing, ())}
            if ruled_ids := project_ids & self._rules.keys():
                return any(self._rules[project_id] for project_id in ruled_ids)
        return False


def refresh_exclusions(db: UnscopedSession) -> list[str]:
    """Derive `projects.excluded` from the rules, and return the ids of the projects for which it changed."""
    excluded_ids = set(db.fetch_column("SELECT id FROM projects WHERE exclusion_rule"))
    for owner_id in db.fetch_column(
        "SELECT DISTINCT f.owner_id FROM project_directories f JOIN projects p ON p.id = f.project_id"
        " WHERE coalesce(p.merged_into, p.id) = ANY (%s)",
        [list(excluded_ids)],
    ):
        directories = DirectoryIndex(db, owner_id)
        excluded_ids.update(filter(ExclusionRules(db, directories).is_excluded, directories.by_project))
    changes = db.fetch_named(
        "UPDATE projects SET excluded = NOT excluded WHERE merged_into IS NULL AND excluded <> (id = ANY (%s))"
        " RETURNING id, excluded",
        [list(excluded_ids)],
    )
    if not all(project.excluded for project in changes):
        db.execute("UPDATE sources SET stamp = NULL, bookmark = NULL, withheld = false WHERE withheld")
    return [project.id for project in changes]


def list_nested_project_ids(db: UnscopedSession, project_id: str) -> list[str]:
    """Return the ids of the caller's other projects that have a directory inside one of `project_id`."""
    directories = DirectoryIndex(db, db.caller.owner)
    roots = {list_enclosing_paths(directory.path)[0] for directory in directories.by_project[project_id]}
    nested_ids = {
        other_directory.project_id
        for other_directory in directories.by_id.values()
        if roots & {*list_enclosing_paths(other_directory.path)}
    }
    return sorted(nested_ids - {project_id})
