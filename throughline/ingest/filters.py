"""Filters conversation buffers before storage, and upserts a `conversations` row for each accepted buffer."""

from collections.abc import Callable, Sequence
from functools import cache

import msgspec

from throughline.db.bulk import to_postgres_timestamp
from throughline.db.session import UnscopedSession
from throughline.errors import UnavailableError
from throughline.ingest.buffers import ConversationBuffer, compute_conversation_id
from throughline.ingest.report import IngestReport
from throughline.ingest.tombstones import find_tombstoned_conversations, tombstone_own_call
from throughline.privacy.markers import is_own_call
from throughline.privacy.sanitize import sanitize_text, sanitize_unicode
from throughline.projects.identity import ProjectIdentity, identify_project
from throughline.projects.paths import is_home_or_above, is_within
from throughline.projects.resolver import ProjectResolver, ResolvedProject

IdentityResolver = Callable[[str | None, str | None, str | None], ProjectIdentity | None]

# The update also locks the row, which serializes concurrent writers of one conversation.
_UPSERT = """
    INSERT INTO conversations AS c
        (id, tool, native_id, source_id, project_id, cwd, branch, tool_title, declared_parent_id, declared_relation,
         within)
    SELECT * FROM json_to_recordset(%s::json) AS given (
        id text, tool text, native_id text, source_id text, project_id text, cwd text, branch text, title text,
        parent_id text, relation text, within text)
    ORDER BY id
    ON CONFLICT (id) DO UPDATE SET
        project_id = coalesce(c.project_id, excluded.project_id),
        cwd = coalesce(c.cwd, excluded.cwd),
        branch = coalesce(excluded.branch, c.branch),
        tool_title = CASE WHEN NOT EXISTS (SELECT FROM tombstones t
                                           WHERE (t.id, t.owner_id, t.kind) = (c.id, c.owner_id, 'title'))
                          THEN coalesce(excluded.tool_title, c.tool_title) END,
        declared_parent_id = coalesce(excluded.declared_parent_id, c.declared_parent_id),
        declared_relation = coalesce(excluded.declared_relation, c.declared_relation)
    WHERE c.owner_id = current_owner()
    RETURNING id, source_id, next_position, message_count > 0 AS has_messages, ended_at,
        NOT EXISTS (SELECT FROM messages WHERE conversation_id = c.id AND kind = 'prompt') AS has_no_prompt,
        EXISTS (SELECT FROM usage WHERE conversation_id = c.id) AS has_usage
"""
_PROMPT_PREFIX_BYTES = 1000


class IngestFilter:
    """Rejects conversations that are forgotten, excluded, not granted to their owner, or Throughline's LLM calls."""

    def __init__(
        self, db: UnscopedSession, report: IngestReport, resolve_identity: IdentityResolver = identify_project
    ) -> None:
        self._db = db
        self._report = report
        self._resolve_identity = cache(resolve_identity)
        self._resolver = ProjectResolver(db)
        self._is_directory_excluded = cache(self._check_directory_excluded)
        self._has_other_owners = db.fetch_value("SELECT count(*) > 1 FROM owners")
        # Ids of the sources that contain conversations of an excluded project.
        self.withheld: set[str] = set()

    def get_conversation_id(self, tool: str, native_id: str, within: str | None = None) -> str:
        """Return the id under which the current owner stores the conversation `native_id` of `tool`."""
        client_id = compute_conversation_id(tool, native_id, within)
        return self._db.resolve_pushed_id("conversations", client_id) if self._has_other_owners else client_id

    def filter_buffers(self, buffers: Sequence[ConversationBuffer]) -> list[ConversationBuffer]:
        """Resolve each buffer's project, set `dropped` on the rejected buffers, and return the others."""
        tombstoned_ids = find_tombstoned_conversations(self._db, [buffer.id for buffer in buffers])
        stored_projects = {
            row.id: ResolvedProject(
                row.project_id, row.excluded, row.is_own or self._resolver.is_granted(row.project_id)
            )
            for row in self._db.fetch_named(
                "SELECT c.id, p.id AS project_id, p.excluded, coalesce(p.owner_id = c.owner_id, false) AS is_own"
                " FROM conversations c JOIN projects p ON p.id = c.project_id"
                " WHERE c.id = ANY (%s) AND c.owner_id = current_owner()",
                [[buffer.id for buffer in buffers]],
            )
        }
        for buffer in buffers:
            buffer.dropped |= buffer.id in tombstoned_ids
        identities = {
            buffer.id: self._identify_buffer(buffer)
            for buffer in buffers
            if not buffer.dropped and buffer.id not in stored_projects
        }
        # Record every directory first: one inside an exclusion excludes its repository's other checkouts too.
        distinct_identities = [identity for identity in dict.fromkeys(identities.values()) if identity]
        for identity in distinct_identities:
            self._resolver.register_project(identity)
        resolved_projects: dict[ProjectIdentity | None, ResolvedProject] = {
            identity: self._resolver.register_project(identity) for identity in distinct_identities
        }
        for buffer in buffers:
            if not buffer.dropped:
                project = stored_projects.get(buffer.id) or resolved_projects.get(identities[buffer.id])
                buffer.project_id = project.project_id if project else None
                if project and (project.excluded or not project.granted):
                    self._exclude_buffer(buffer, is_new=buffer.id not in stored_projects)
        self._upsert_conversations([buffer for buffer in buffers if not buffer.dropped])
        for buffer in buffers:
            if not buffer.dropped and buffer.awaits_first_prompt:
                self._check_first_prompt(buffer)
        return [buffer for buffer in buffers if not buffer.dropped]

    def admit_directory(self, buffer: ConversationBuffer, cwd: str) -> bool:
        """Return whether a message of `buffer` that was written in `cwd` may be stored."""
        if is_excluded := self._is_directory_excluded(cwd):
            self.withheld.add(buffer.source.id)
        return not is_excluded

    def store_message_projects(self, buffers: Sequence[ConversationBuffer]) -> None:
        """Store the project of each message that was written in another project than its conversation's."""
        rows = []
        for buffer in buffers:
            project_ids = {cwd: self._find_other_project(buffer, cwd) for cwd in set(buffer.directories.values())}
            rows += [
                (buffer.id, message_id, project_ids[cwd])
                for message_id, cwd in buffer.directories.items()
                if project_ids[cwd]
            ]
        if rows:
            self._db.execute(
                "INSERT INTO message_projects SELECT * FROM unnest(%s::text[], %s::text[], %s::text[])"
                " ON CONFLICT DO NOTHING",
                [list(column) for column in zip(*rows, strict=True)],
            )

    def _check_directory_excluded(self, cwd: str) -> bool:
        identity = self._resolve_identity(sanitize_unicode(cwd), None, None)
        return bool(identity and self._resolver.find_project(identity).excluded)

    def _find_other_project(self, buffer: ConversationBuffer, cwd: str) -> str | None:
        """Return the project at `cwd` if it is a repository on disk or a stored project, and not that of `buffer`."""
        identity, initial = self._resolve_identity(sanitize_unicode(cwd), None, None), self._identify_buffer(buffer)
        if not identity or not identity.directory or not initial or not initial.directory:
            return None
        if identity.checkout:
            is_same_project = identity.directory == initial.directory or identity.key == initial.key
        else:
            is_nested = is_within(identity.directory, initial.directory) or is_within(
                initial.directory, identity.directory
            )
            is_same_project = is_nested or is_home_or_above(identity.directory)
        if is_same_project:
            return None
        project = (
            self._resolver.register_project(identity) if identity.checkout else self._resolver.find_project(identity)
        )
        is_other = (
            project.granted and project.project_id != buffer.project_id and self._resolver.is_stored(project.project_id)
        )
        return project.project_id if is_other else None

    def _identify_buffer(self, buffer: ConversationBuffer) -> ProjectIdentity | None:
        header = buffer.header
        directory = header.project_folder or header.cwd
        return self._resolve_identity(
            directory and sanitize_unicode(directory), header.remote and sanitize_unicode(header.remote), header.branch
        )

    def _exclude_buffer(self, buffer: ConversationBuffer, *, is_new: bool) -> None:
        buffer.dropped = True
        self.withheld.add(buffer.source.id)
        self._report.conversations_excluded += 1
        if is_new:  # its first lines may have been stored before one specified `cwd`
            self._db.execute("DELETE FROM conversations WHERE id = %s AND owner_id = current_owner()", [buffer.id])

    def _upsert_conversations(self, buffers: Sequence[ConversationBuffer]) -> None:
        buffers_by_id = {buffer.id: buffer for buffer in buffers}
        headers = msgspec.json.encode([self._build_columns(buffer) for buffer in buffers]).decode()
        rows = self._db.fetch_named(_UPSERT, [headers])
        if len(rows) < len(buffers_by_id):
            raise UnavailableError("Another member stored a conversation of the same id just now. Try again.")
        for row in rows:
            buffer = buffers_by_id[row.id]
            buffer.has_usage = row.has_usage
            if not buffer.has_row:
                buffer.has_row = True
                buffer.next_position = row.next_position
                buffer.was_stored = row.next_position > 0
                buffer.is_counted = row.has_messages
                buffer.is_same_source = row.source_id == buffer.source.id
                buffer.awaits_first_prompt = row.has_no_prompt
                if row.ended_at and not buffer.header.whole:
                    buffer.latest_at = to_postgres_timestamp(row.ended_at.timestamp())

    def _check_first_prompt(self, buffer: ConversationBuffer) -> None:
        if first_prompt := next((row for row in buffer.rows.values() if row.kind == "prompt"), None):
            buffer.awaits_first_prompt = False
            if is_own_call(first_prompt.text[:_PROMPT_PREFIX_BYTES].decode(errors="ignore")):
                buffer.dropped = True
                self._report.own_calls_skipped += 1
                tombstone_own_call(self._db, buffer.id)

    def _build_columns(self, buffer: ConversationBuffer) -> dict[str, str | None]:
        header = buffer.header
        has_parent = header.parent not in (None, "", header.native_id)
        return {
            "id": buffer.id,
            "tool": buffer.tool,
            "native_id": sanitize_unicode(header.native_id),
            "source_id": buffer.source.id,
            "project_id": buffer.project_id,
            "cwd": header.cwd and sanitize_unicode(header.cwd),
            "branch": header.branch and sanitize_text(header.branch),
            "title": buffer.title,
            "parent_id": self.get_conversation_id(buffer.tool, header.parent or "") if has_parent else header.parent_id,
            "relation": header.relation,
            "within": header.within and sanitize_unicode(header.within),
        }
