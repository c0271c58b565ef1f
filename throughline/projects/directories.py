"""The stored directories of projects, indexed for lookup."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from throughline.db.session import UnscopedSession
from throughline.projects.paths import canonicalise_path, is_within, list_enclosing_paths


@dataclass(frozen=True)
class ProjectDirectory:
    id: str
    path: str
    certainty: int
    # The project for which it was recorded, and the project that this has been merged into, else the same.
    recorded_project_id: str
    project_id: str
    # These describe the checkout that was on disk, if any: see `GitCheckout`.
    created_ns: int | None
    fingerprint: str | None
    root_commit: str | None


class DirectoryIndex:
    """One owner's rows of `project_directories`."""

    def __init__(self, db: UnscopedSession, owner_id: str) -> None:
        self.by_id: dict[str, ProjectDirectory] = {}
        self.by_path: dict[str, list[ProjectDirectory]] = defaultdict(list)
        self.by_project: dict[str, list[ProjectDirectory]] = defaultdict(list)
        self.by_fingerprint: dict[str, list[ProjectDirectory]] = defaultdict(list)
        for directory in db.fetch_rows(
            ProjectDirectory,
            "SELECT f.id, path, certainty, p.id AS recorded_project_id, coalesce(p.merged_into, p.id) AS project_id,"
            " created_ns, fingerprint, root_commit"
            " FROM project_directories f JOIN projects p ON p.id = f.project_id WHERE f.owner_id = %s ORDER BY f.id",
            [owner_id],
        ):
            self.add_directory(directory)

    def add_directory(self, directory: ProjectDirectory) -> None:
        self.by_id[directory.id] = directory
        self.by_path[canonicalise_path(directory.path)].append(directory)
        self.by_project[directory.project_id].append(directory)
        if directory.fingerprint:
            self.by_fingerprint[directory.fingerprint].append(directory)

    def list_enclosing(self, path: str) -> list[ProjectDirectory]:
        """Return the directories whose project `path` can be part of, innermost first."""
        return [
            directory
            for enclosing in list_enclosing_paths(path)
            for directory in self.by_path.get(enclosing, ())
            if is_within(path, enclosing)
        ]


def get_creation_times(directories: Iterable[ProjectDirectory]) -> set[int]:
    """Return when the checkouts seen in `directories` were created. It is empty if none was seen on disk."""
    return {directory.created_ns for directory in directories if directory.created_ns is not None}
