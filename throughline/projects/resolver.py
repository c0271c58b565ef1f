"""Resolves identities to stored projects, with the same result in any order of ingest."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from throughline.db.ids import compute_public_id
from throughline.db.session import Session, UnscopedSession
from throughline.errors import UnavailableError
from throughline.projects.checkout import UNKNOWN_COMMIT, GitCheckout
from throughline.projects.directories import DirectoryIndex, ProjectDirectory, get_creation_times
from throughline.projects.exclusion import ExclusionRules
from throughline.projects.identity import Certainty, ProjectIdentity, identify_project, strip_port
from throughline.projects.paths import canonicalise_path, is_within


@dataclass(frozen=True)
class ResolvedProject:
    """The project that an identity resolves to, and the caller's access to it."""

    project_id: str
    excluded: bool
    # False alike for a repository that is stored and for one that is not, so that an outsider cannot tell.
    granted: bool = True


@dataclass(frozen=True)
class _StoredProject:
    id: str
    identity: str
    has_remote: bool
    is_own: bool
    # The project that it has been merged into, else `id`.
    target_id: str
    rename_followed: bool = False
    # Of the target.
    excluded: bool = False


class ProjectResolver:
    """Resolves identities against the stored projects and directories."""

    def __init__(self, db: UnscopedSession) -> None:
        self._db = db
        # None for an admin.
        self._granted: list[str] | None = db.fetch_value("SELECT granted_projects()")
        projects = db.fetch_rows(
            _StoredProject,
            "SELECT p.id, p.identity, p.has_remote, coalesce(p.owner_id = current_owner(), true) AS is_own,"
            " t.id AS target_id, p.rename_followed, t.excluded"
            " FROM projects p JOIN projects t ON t.id = coalesce(p.merged_into, p.id) ORDER BY p.id",
        )
        self._projects = {project.id: project for project in projects}
        # Projects stored under a Windows or WSL spelling, before ids were derived from the canonical path.
        self._ids_by_canonical_path = {
            canonicalise_path(project.identity): project.id
            for project in projects
            if project.is_own and not project.has_remote and canonicalise_path(project.identity) != project.identity
        }
        self.directories = DirectoryIndex(db, db.caller.owner)
        self._rules = ExclusionRules(db, self.directories)
        self._read_root_commit = cache(GitCheckout.read_root_commit)

    def is_granted(self, project_id: str) -> bool:
        """Return whether the caller has access to `project_id`."""
        return self._granted is None or project_id in self._granted

    def is_stored(self, project_id: str) -> bool:
        """Return whether `project_id` has a row in `projects`."""
        return project_id in self._projects

    def find_project(self, identity: ProjectIdentity) -> ResolvedProject:
        """Return the project of `identity`, whether or not it is stored yet."""
        own_id = self.get_project_id(identity)
        project_id = self._get_target_id(own_id)
        if project_id == own_id and (repository_id := self._find_enclosing_repository(identity)):
            project_id = repository_id
        else:
            project_id = self.find_predecessor(identity) or project_id
        is_excluded = any(
            self._rules.is_excluded(candidate_id, identity.directories)
            or (self.is_stored(candidate_id) and self._projects[candidate_id].excluded)
            for candidate_id in {project_id, self._get_target_id(own_id)}
            if candidate_id == project_id or self.is_stored(candidate_id)
        )
        is_new_directory = not self.is_stored(project_id) and not identity.has_remote
        return ResolvedProject(project_id, is_excluded, is_new_directory or self.is_granted(project_id))

    def register_project(self, identity: ProjectIdentity) -> ResolvedProject:
        """Return the project of `identity`, and store it and its directories if it is granted."""
        resolved = self.find_project(identity)
        if not resolved.granted:
            return resolved
        own_id = self.get_project_id(identity)
        # After a rename both projects are stored, and `reconcile_projects` merges them outside the ingest workers.
        is_renamed = self.find_predecessor(identity) is not None
        if not self.is_stored(own_id) and (own_id == resolved.project_id or is_renamed):
            self._insert_project(own_id, identity, resolved.excluded)
        if self.is_stored(own_id) and (self._get_target_id(own_id) == resolved.project_id or is_renamed):
            for path in identity.directories:
                self._insert_directory(own_id, path, identity)
        if resolved.excluded:
            self._db.execute(
                "UPDATE projects SET excluded = true WHERE id = %s AND NOT excluded", [resolved.project_id]
            )
        return resolved

    def get_project_id(self, identity: ProjectIdentity) -> str:
        """Return the id of the row for `identity`, ignoring merges and enclosing repositories."""
        project_id = identity.project_id
        if not identity.has_remote:
            # Two members' directories are two projects, even with one path. The first keeps the laptop's id.
            member_id = compute_public_id("own", project_id, self._db.caller.owner)
            stored = self._projects.get(project_id)
            if self.is_stored(member_id) or (stored and not stored.is_own):
                project_id = member_id
            elif not stored:
                project_id = self._ids_by_canonical_path.get(canonicalise_path(identity.key), project_id)
        while self.is_stored(project_id) and self._is_key_reused(self._projects[project_id], identity):
            project_id = compute_public_id("project", project_id, "reused")
        return project_id

    def find_predecessor(self, identity: ProjectIdentity) -> str | None:
        """Return the project that this checkout was before it was moved or its remote changed, if that is certain."""
        checkout = identity.checkout
        if not checkout or not checkout.fingerprint:
            return None
        project_id = self._get_target_id(self.get_project_id(identity))
        previous_ids = {
            directory.project_id
            for directory in self.directories.by_fingerprint.get(checkout.fingerprint, ())
            if directory.project_id != project_id and self._has_root_commit(checkout, directory.root_commit)
        }
        # Revision 0001 stored remotes without their port.
        previous_ids.update(
            directory.project_id
            for directory in self.directories.by_path.get(canonicalise_path(checkout.top_directory), ())
            if directory.project_id != project_id
            and self._projects[directory.project_id].identity == strip_port(identity.key) != identity.key
            and not get_creation_times(self.directories.by_project[directory.project_id])
        )
        if len(previous_ids) != 1:
            return None
        previous_id = previous_ids.pop()
        if self._projects[previous_id].has_remote and not identity.has_remote:
            return None
        return None if self._has_other_checkout(previous_id, identity) else previous_id

    def _get_target_id(self, project_id: str) -> str:
        return self._projects[project_id].target_id if self.is_stored(project_id) else project_id

    def _has_root_commit(self, checkout: GitCheckout, root_commit: str | None) -> bool:
        """A `root_commit` of None matches: the checkout had no commit when it was recorded."""
        return root_commit is None or UNKNOWN_COMMIT != root_commit == self._read_root_commit(checkout)

    def _has_other_checkout(self, project_id: str, identity: ProjectIdentity) -> bool:
        """Return whether a checkout of the project still exists under another key, as a template's clones do."""
        for directory in self.directories.by_project[project_id]:
            current = identify_project(directory.path) if directory.certainty >= Certainty.GIT_DIRECTORY else None
            is_same_checkout = (
                current and current.checkout and directory.created_ns in (None, current.checkout.created_ns)
            )
            if current and is_same_checkout and current.key != identity.key:
                return True
        return False

    def _is_key_reused(self, project: _StoredProject, identity: ProjectIdentity) -> bool:
        """Return whether `identity` is another repository with the path, or the former remote, of `project`."""
        if not identity.directory or (project.has_remote and not project.rename_followed):
            return False
        directories = [
            directory
            for directory in self.directories.by_project[project.target_id]
            if directory.recorded_project_id == project.id
        ]
        creation_times = get_creation_times(directories)
        if identity.checkout and identity.checkout.created_ns and creation_times:
            return identity.checkout.created_ns not in creation_times
        return project.has_remote and not any(
            is_within(identity.directory, directory.path) for directory in directories
        )

    def _find_enclosing_repository(self, identity: ProjectIdentity) -> str | None:
        """Return the repository that other conversations show a directory without a remote to be part of."""
        if identity.has_remote or not identity.directory:
            return None
        if identity.certainty is Certainty.GIT_DIRECTORY:
            # It may have gained or lost a remote; a repository further out is another one.
            same_path = self.directories.by_path.get(canonicalise_path(identity.key), ())
            enclosing = [directory for directory in same_path if directory.certainty == Certainty.REMOTE]
            if identity.checkout and get_creation_times(enclosing):
                enclosing = [
                    directory for directory in enclosing if directory.created_ns == identity.checkout.created_ns
                ]
        else:
            enclosing = self.directories.list_enclosing(identity.directory)
        ranks = [
            ((len(canonicalise_path(directory.path)), directory.certainty), directory.project_id)
            for directory in enclosing
            if directory.certainty >= Certainty.GIT_DIRECTORY
        ]
        if ranks:
            project_ids = {project_id for rank, project_id in ranks if rank == max(ranks)[0]}
            # A directory that has held two repositories could mean either. Guessing would mix them.
            return project_ids.pop() if len(project_ids) == 1 else None
        return next(
            (
                directory.project_id
                for directory in reversed(enclosing)
                if directory.certainty == Certainty.BRANCH_NAMED
            ),
            None,
        )

    def _insert_project(self, project_id: str, identity: ProjectIdentity, is_excluded: bool) -> None:
        owner = None if identity.has_remote else self._db.caller.owner
        if identity.checkout:
            # The deleted repository gives up its path, which names the current one from now on.
            self._db.execute(
                "UPDATE projects SET identity = identity || '@' || left(id, 6)"
                " WHERE identity = %s AND owner_id = %s AND id <> %s",
                [identity.key, owner, project_id],
            )
        self._db.execute(
            "INSERT INTO projects (id, identity, has_remote, owner_id, name, excluded)"
            " VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
            [project_id, identity.key, identity.has_remote, owner, _get_path_suffix(identity.key, 1), is_excluded],
        )
        if self._db.fetch_value("SELECT owner_id FROM projects WHERE id = %s", [project_id]) != owner:
            raise UnavailableError("Another member stored a project of the same directory just now. Try again.")
        self._projects[project_id] = _StoredProject(project_id, identity.key, identity.has_remote, True, project_id)

    def _insert_directory(self, project_id: str, path: str, identity: ProjectIdentity) -> None:
        checkout = identity.checkout
        created_ns, fingerprint = (checkout.created_ns, checkout.fingerprint) if checkout else (None, None)
        directory_id = compute_public_id(
            self._db.caller.owner, project_id, path, str(int(identity.certainty)), fingerprint or ""
        )
        stored = self.directories.by_id.get(directory_id)
        if stored and (stored.root_commit or not checkout):
            return
        root_commit = self._read_root_commit(checkout) if checkout else None
        if stored and not root_commit:
            return
        self._db.execute(
            "INSERT INTO project_directories (id, project_id, path, certainty, created_ns, fingerprint, root_commit)"
            " VALUES (%s, %s, %s, %s, %s, %s, %s) ON CONFLICT (id) DO UPDATE SET root_commit = excluded.root_commit",
            [directory_id, project_id, path, int(identity.certainty), created_ns, fingerprint, root_commit],
        )
        target_id = self._get_target_id(project_id)
        self.directories.add_directory(
            ProjectDirectory(
                directory_id, path, identity.certainty, project_id, target_id, created_ns, fingerprint, root_commit
            )
        )


def assign_project_names(db: Session) -> None:
    """Name each project by the shortest unique suffix of its identity, unless the user renamed it."""
    projects = db.fetch_named(
        "SELECT id, coalesce(nullif(owner_id, 'local') || ':', '') || identity AS key, name, renamed"
        " FROM projects WHERE merged_into IS NULL"
    )
    depths = {row.id: 1 for row in projects}
    while True:
        names = {row.id: row.name if row.renamed else _get_path_suffix(row.key, depths[row.id]) for row in projects}
        name_counts = Counter(names.values())
        ambiguous_ids = [
            row.id
            for row in projects
            if name_counts[names[row.id]] > 1 and not row.renamed and names[row.id] != row.key
        ]
        if not ambiguous_ids:
            break
        for project_id in ambiguous_ids:
            depths[project_id] += 1
    for row in projects:
        if names[row.id] != row.name:
            db.execute("UPDATE projects SET name = %s WHERE id = %s", [names[row.id], row.id])


def _get_path_suffix(key: str, depth: int) -> str:
    return "/".join(key.split("/")[-depth:]) or key
