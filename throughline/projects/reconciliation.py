"""Merges stored projects that later evidence shows to be one repository."""

from throughline.db.caller import LOCAL_OWNER
from throughline.db.session import Session, UnscopedSession
from throughline.projects.directories import get_creation_times
from throughline.projects.exclusion import refresh_exclusions
from throughline.projects.identity import Certainty, ProjectIdentity, identify_project
from throughline.projects.paths import list_enclosing_paths, strip_worktree_suffix
from throughline.projects.resolver import ProjectResolver, assign_project_names


def reconcile_projects(db: UnscopedSession) -> None:
    """Follow renames, merge directories into their repositories, and refresh exclusions and names."""
    db.acquire_lock("projects")
    # A member's directories are on another machine.
    checkouts = _identify_stored_checkouts(db) if db.caller.owner == LOCAL_OWNER else []
    _follow_renames(db, checkouts)
    _merge_directories(db, checkouts)
    # A batch may have resolved its projects before a concurrent ingest merged them.
    _move_merged_conversations(db)
    refresh_exclusions(db)
    assign_project_names(db)


def merge_into(db: Session, project_id: str, target_id: str) -> None:
    """Merge `project_id` into `target_id`, with its exclusion. Other tables follow through triggers."""
    ids = {
        "old": project_id,
        "new": db.fetch_value("SELECT coalesce(merged_into, id) FROM projects WHERE id = %s", [target_id]),
    }
    if ids["new"] == project_id:
        return
    db.execute(
        "UPDATE projects t SET exclusion_rule = greatest(t.exclusion_rule, p.exclusion_rule)"
        " FROM projects p WHERE t.id = %(new)s AND p.id = %(old)s",
        ids,
    )
    db.execute(
        "UPDATE projects SET merged_into = %(new)s, exclusion_rule = NULL WHERE %(old)s IN (id, merged_into)", ids
    )
    _move_merged_conversations(db)


def _move_merged_conversations(db: Session) -> None:
    db.execute(
        "UPDATE conversations c SET project_id = p.merged_into FROM projects p WHERE p.id = c.project_id"
        " AND c.project_id = ANY (ARRAY(SELECT id FROM projects WHERE merged_into IS NOT NULL))"
    )


def _identify_stored_checkouts(db: Session) -> list[ProjectIdentity]:
    """Return the current identity of each stored directory that is a checkout on disk."""
    paths = db.fetch_column(
        "SELECT DISTINCT path FROM project_directories WHERE owner_id ="
        " current_owner() AND certainty >= %s ORDER BY path",
        [int(Certainty.GIT_DIRECTORY)],
    )
    return [identity for path in paths if (identity := identify_project(path)) and identity.checkout]


def _follow_renames(db: UnscopedSession, checkouts: list[ProjectIdentity]) -> None:
    resolver = ProjectResolver(db)
    for identity in checkouts:
        project_id, previous_id = resolver.get_project_id(identity), resolver.find_predecessor(identity)
        if previous_id or resolver.is_stored(project_id):
            resolver.register_project(identity)  # also stores a fingerprint or root commit that was missing
        if previous_id:
            merge_into(db, previous_id, project_id)
            db.execute("UPDATE projects SET rename_followed = true WHERE id = %s", [previous_id])
            db.execute(
                "UPDATE projects t SET name = p.name, renamed = true FROM projects p"
                " WHERE p.id = %s AND p.renamed AND t.id = p.merged_into AND NOT t.renamed",
                [previous_id],
            )
            resolver = ProjectResolver(db)


def _merge_directories(db: UnscopedSession, checkouts: list[ProjectIdentity]) -> None:
    resolver = ProjectResolver(db)
    worktrees = {path: main for main in checkouts if main.checkout for path in main.checkout.list_worktrees()}
    for row in db.fetch_named(
        "SELECT p.id, p.identity, max(f.certainty) AS certainty"
        " FROM projects p JOIN project_directories f ON f.project_id = p.id"
        " WHERE NOT p.has_remote AND p.merged_into IS NULL AND f.owner_id = current_owner()"
        " GROUP BY p.id ORDER BY p.identity DESC"
    ):
        project_id, key = row.id, row.identity
        identity = ProjectIdentity(key, key, Certainty(row.certainty))
        if row.certainty < Certainty.GIT_DIRECTORY:
            path = strip_worktree_suffix(key)
            registered = (worktrees[ancestor] for ancestor in list_enclosing_paths(key) if ancestor in worktrees)
            identity = next(registered, ProjectIdentity(path, path, identity.certainty))
        resolved = resolver.find_project(identity)
        # Two checkouts that were both seen on disk are merged only by `_follow_renames`.
        are_both_checkouts = all(
            get_creation_times(resolver.directories.by_project[candidate_id])
            for candidate_id in (project_id, resolved.project_id)
        )
        if (
            resolved.project_id != project_id
            and resolved.granted
            and resolver.is_stored(resolved.project_id)
            and not are_both_checkouts
        ):
            merge_into(db, project_id, resolved.project_id)
