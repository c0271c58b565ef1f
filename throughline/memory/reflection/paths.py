"""Infers the paths to which a memory applies, and compares the scopes that they define.

Paths are relative to the project root. A memory without a scope applies to the whole project.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from throughline.db.session import UnscopedSession
from throughline.memory.reflection.candidates import Statement
from throughline.projects.paths import normalize_directory, strip_worktree_suffix

_MAX_PATH_COUNT = 10
# A monorepo keeps each package in a subdirectory of one of these.
_PACKAGE = re.compile(r"(?:apps|packages|services|crates|libs|plugins|extensions)/@?\w[\w.-]*(?=/|$)")
_PATH = re.compile(r"(?<![\w/~.:@$\\-])(?:\./)?(\.?\w[\w.-]{0,80}/[\w./@\[\]-]{0,200})")
_FILE_EXTENSION = re.compile(r"[\w\]]\.[a-z]{1,5}$")
_HOST_NAME = re.compile(r"[\w.-]+\.(?:com|org|net|io|dev|ai|sh|app)/")
_LOCAL_REFERENCE = re.compile(
    r"(?i)\bthis (?:package|app|service|crate|module|library|component|directory|folder|workspace)\b|\bin here\b"
)
_GLOBAL_REFERENCE = re.compile(
    r"""(?ix)\b(?:everywhere|anywhere|globally|monorepo|(?:project|repo)-wide
    |(?:this|the|whole|entire)\s(?:repo|repository|project|codebase)|(?:all|every|each)\s(?:package|app|service)s?)\b"""
)
# A turn's edits are those between its prompt and the next one.
_SELECT_CONTEXTS = """
    SELECT m.id, m.text, m.category, m.paths::text[], c.cwd, p.identity AS project_identity,
           ARRAY(SELECT path FROM project_directories
                 WHERE project_id = m.project_id AND owner_id = m.owner_id) AS project_directories,
           ARRAY(SELECT DISTINCT unnest(files) FROM messages
                 WHERE conversation_id = c.id AND action = 'edit' AND NOT rewound
                   AND position > (SELECT max(position) FROM messages
                                   WHERE conversation_id = c.id AND kind = 'prompt' AND position <= m.sequence)
                   AND position < (SELECT coalesce(min(position), c.next_position) FROM messages
                                   WHERE conversation_id = c.id AND kind = 'prompt' AND position > m.sequence)
           ) AS edited_files
    FROM memory_chunks m JOIN projects p ON p.id = m.project_id
    LEFT JOIN conversations c ON c.id = m.conversation_id AND c.project_id = m.project_id
    WHERE m.id = ANY (%s) AND NOT m.personal AND m.extractor NOT IN ('llm', 'file')
      AND (m.paths = '{}' OR EXISTS (SELECT FROM memory_versions WHERE memory_id = m.id AND was ? 'text'))
"""


@dataclass(frozen=True)
class MemoryContext:
    """A memory, and the location in its project where it was stated."""

    id: str
    text: str
    category: str
    paths: Sequence[str] = ()
    cwd: str | None = None
    project_identity: str = ""
    project_directories: Sequence[str] = ()
    edited_files: Sequence[str] = ()


def write_inferred_paths(db: UnscopedSession, memory_ids: Sequence[str]) -> None:
    """Store the inferred paths of the `memory_ids` that have none or were edited, unless a model or file wrote them."""
    for context in db.fetch_rows(MemoryContext, _SELECT_CONTEXTS, [memory_ids]):
        if (paths := infer_paths(context)) != context.paths:
            db.execute("UPDATE memory_chunks SET paths = %s WHERE id = %s", [paths, context.id])


def infer_paths(context: MemoryContext) -> list[str]:
    """Return the paths that the text names, else the package of the turn's edits or working directory."""
    if named_paths := _find_named_paths(context.text):
        return named_paths
    cwd = normalize_directory(context.cwd or "")
    if not cwd or _GLOBAL_REFERENCE.search(context.text):
        return []
    is_local = bool(_LOCAL_REFERENCE.search(context.text))
    # A standing instruction concerns the work in general, whichever files its turn happened to edit.
    if is_local or context.category not in ("rule", "preference"):
        packages = {_find_package(_to_relative_path(path, cwd, context)) for path in context.edited_files}
        if len(packages) == 1 and (package := packages.pop()):
            return [package]
    directory = _to_relative_path(cwd, cwd, context)
    if package := _find_package(directory):
        return [package]
    is_root_known = any(cwd.startswith(f"{root}/") for root in _list_known_roots(context))
    is_subproject = directory and not directory.startswith(".") and (is_local or is_root_known)
    return [directory] if is_subproject else []


def is_scope_disjoint(first: Statement, second: Statement) -> bool:
    """Return whether both memories have a scope, and no path is in both."""
    first_scope, second_scope = _list_scope_paths(first), _list_scope_paths(second)
    return bool(first_scope and second_scope) and not any(
        one.is_relative_to(other) or other.is_relative_to(one) for one in first_scope for other in second_scope
    )


def is_scope_covered(inner: Statement, outer: Statement) -> bool:
    """Return whether `outer` applies wherever `inner` does."""
    inner_scope, outer_scope = _list_scope_paths(inner), _list_scope_paths(outer)
    if not outer_scope:
        return True
    return bool(inner_scope) and all(any(map(path.is_relative_to, outer_scope)) for path in inner_scope)


def _list_scope_paths(statement: Statement) -> list[PurePosixPath]:
    """Widen each path to its package. Any other path in the text may be a value: "modules live in infra/modules"."""
    return [
        PurePosixPath(_find_package(path) or path.partition("*")[0])
        for path in statement.paths
        if _find_package(path) or path not in statement.text
    ]


def _find_named_paths(text: str) -> list[str]:
    """Return the relative paths in `text`, but not other words with a slash, such as "and/or" or "owner/repo"."""
    candidates = (match.rstrip(".") for match in _PATH.findall(text))
    paths = [
        path.rstrip("/")
        for path in candidates
        if (path.endswith("/") or _FILE_EXTENSION.search(path) or _find_package(path)) and not _HOST_NAME.match(path)
    ]
    return list(dict.fromkeys(paths))[:_MAX_PATH_COUNT]


def _find_package(relative_path: str) -> str | None:
    match = _PACKAGE.match(relative_path)
    return match[0] if match and not _FILE_EXTENSION.search(match[0]) else None


def _list_known_roots(context: MemoryContext) -> list[str]:
    roots = [*context.project_directories, context.project_identity]
    return sorted(roots, key=len, reverse=True)


def _to_relative_path(path: str, cwd: str, context: MemoryContext) -> str:
    """Return `path` relative to the project root, or "" if the root is unknown or does not contain it."""
    absolute_path = normalize_directory(path) or f"{cwd}/{path}"
    main_directory = strip_worktree_suffix(absolute_path)
    if main_directory != absolute_path:
        # The segment after "worktrees" is the worktree's root.
        return absolute_path.removeprefix(main_directory).partition("worktrees/")[2].partition("/")[2]
    for root in _list_known_roots(context):
        if absolute_path.startswith(f"{root}/"):
            return absolute_path.removeprefix(f"{root}/")
    # The checkout is not on this machine, but a clone's directory is normally named after its remote.
    return absolute_path.rpartition(f"/{context.project_identity.rpartition('/')[2]}/")[2].removeprefix(absolute_path)
