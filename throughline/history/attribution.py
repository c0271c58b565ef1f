"""Finds the conversations that made a commit, a pull request or a line."""

import re
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

from throughline.db.session import Session
from throughline.history.blame import BlameEntry, is_within_path
from throughline.history.matches import Match, RecordedEdit, build_blame_entries
from throughline.history.repository import LocalCommit, LocalLine
from throughline.history.shipped import load_shipped_work, search_shipped_work
from throughline.history.tool_calls import (
    MAX_RESULT_DISTANCE,
    compute_term_ids,
    find_messages_with_terms,
    load_call_contexts,
)

_MAX_EDIT_COUNT = 500
_MAX_FILE_COUNT = 20
_MAX_SUBJECT_COUNT = 50
_MAX_OUTPUT_COUNT = 50
# A shorter line, such as `return nil`, is written in many conversations.
_MIN_DISTINCTIVE_LINE_LENGTH = 16
# The share of a patch's distinctive lines that a conversation's edits must contain.
_MIN_PATCH_SHARE = 0.25
# A shorter subject, such as "fix lint", identifies a commit only within `_MAX_CLOCK_DIFFERENCE` of its author date.
_MIN_DISTINCTIVE_SUBJECT_WORDS = 3
_MAX_CLOCK_DIFFERENCE = timedelta(days=1)
# How GitHub and GitLab name a pull request in the commit that merges it.
_MERGED_NUMBER = re.compile(r"\(#(\d{1,9})\)$|^Merge pull request #(\d{1,9})|^See merge request \S*!(\d{1,9})$", re.M)
_LONG_LIVED_BRANCHES = ("main", "master", "trunk", "dev", "develop")
_EDITS_SQL = """
    SELECT m.conversation_id, m.position, m.id, m.at, m.files, left(m.text, 200000) AS text
    FROM unnest(%(ids)s::text[], %(positions)s::int[]) AS ref (id, position),
    LATERAL (SELECT * FROM messages WHERE conversation_id = ref.id AND position = ref.position OFFSET 0) m
    WHERE m.action = 'edit' AND m.files IS NOT NULL AND NOT coalesce((
        SELECT failed FROM messages r WHERE r.conversation_id = m.conversation_id AND r.position > m.position
        AND r.position <= m.position + %(distance)s AND r.call_id = m.call_id ORDER BY position LIMIT 1), false)
    ORDER BY m.at, m.position
"""
_TEXTS_SQL = """
    SELECT left(m.text, 100000) FROM unnest(%s::text[], %s::int[]) AS ref (id, position),
    LATERAL (SELECT text FROM messages WHERE conversation_id = ref.id AND position = ref.position OFFSET 0) m
"""


def blame_commit(db: Session, commit_hash: str, local_commit: LocalCommit | None, limit: int) -> list[BlameEntry]:
    """List the conversation that made the commit, then those whose edits are in its patch.

    A rebased or squashed commit has a new hash, so it is matched by its subjects, pull request number and patch.
    Without `local_commit`, the subject comes from recorded `git log` output.
    """
    matches = _match_commit(db, commit_hash, local_commit)
    return build_blame_entries(db, matches + (_match_patch(db, local_commit) if local_commit else []), limit)


def blame_pull_request(db: Session, number: int, limit: int, url: str | None = None) -> list[BlameEntry]:
    """List the conversation that opened the pull request, those that committed to its branch, and its merger."""
    return build_blame_entries(db, _match_pull_request(db, number, url), limit)


def blame_line(db: Session, path: str, line: LocalLine, limit: int) -> list[BlameEntry]:
    """List the conversation that wrote `line` of `path`, then those that committed it."""
    commit = line.commit
    file_edits = _load_edits(db, list({path, line.original_path}))
    line_edits = [edit for edit in file_edits if line.text in _extract_added_lines(edit.text)]
    matches = [*_match_commit(db, commit.hash, commit), *_match_patch(db, commit)] if commit else []
    commit_matches = {match.conversation_id: match for match in reversed(matches)}
    editor_ids = {edit.conversation_id for edit in file_edits}
    matches.sort(key=lambda match: match.conversation_id not in editor_ids)
    is_distinctive = len(line.text) >= _MIN_DISTINCTIVE_LINE_LENGTH
    authors = [
        replace(commit_matches.get(edit.conversation_id) or Match(edit.conversation_id, "line"), edits=(edit,))
        for edit in reversed(line_edits)
        if edit.conversation_id in commit_matches or (is_distinctive and _precedes_commit(edit, commit))
    ]
    authors.sort(key=lambda match: match.conversation_id not in commit_matches)
    return build_blame_entries(db, authors + matches, limit)


def _match_commit(db: Session, commit_hash: str, local_commit: LocalCommit | None) -> list[Match]:
    exact_matches = [
        Match(conversation_id, "hash", commit)
        for conversation_id, work in search_shipped_work(db, [commit_hash[:7]]).items()
        for commit in work.commits
        if commit.hash and (commit.hash.startswith(commit_hash) or commit_hash.startswith(commit.hash))
    ]
    if exact_matches:
        return exact_matches
    subject = local_commit.subject if local_commit else _find_logged_subject(db, commit_hash)
    body = local_commit.body if local_commit else ""
    # A squashed commit lists the original subjects in its body.
    lines = [subject, _MERGED_NUMBER.sub("", subject), *body.splitlines()]
    subjects = list(dict.fromkeys(filter(None, (line.strip().removeprefix("* ") for line in lines))))
    matches = _match_subjects(db, subjects[:_MAX_SUBJECT_COUNT], local_commit.authored_at if local_commit else None)
    if merged := _MERGED_NUMBER.search(subject) or (subject.startswith("Merge ") and _MERGED_NUMBER.search(body)):
        matches += _match_pull_request(db, int(merged[merged.lastindex or 0]), None)
    return matches


def _find_logged_subject(db: Session, commit_hash: str) -> str:
    refs = find_messages_with_terms(db, compute_term_ids(commit_hash[:7]), ["tool_result"], _MAX_OUTPUT_COUNT)
    log_line = re.compile(rf"^[*| ]*({commit_hash[:7]}[0-9a-f]*) (?:\([^)\n]*\) )?(\S.*)", re.M)
    for text in db.fetch_column(_TEXTS_SQL, [[id_ for id_, _ in refs], [position for _, position in refs]]):
        for logged_hash, subject in log_line.findall(text):
            if commit_hash.startswith(logged_hash) or logged_hash.startswith(commit_hash):
                return str(subject.strip())
    return ""


def _match_subjects(db: Session, subjects: list[str], authored_at: datetime | None) -> list[Match]:
    """Return one match per subject: the recorded commit nearest to `authored_at`, else the earliest."""
    candidates = defaultdict(list)
    for conversation_id, work in search_shipped_work(db, subjects).items() if subjects else ():
        for commit in work.commits:
            distance = abs(commit.at - authored_at) if authored_at else timedelta.max
            if len(commit.subject.split()) >= _MIN_DISTINCTIVE_SUBJECT_WORDS or distance <= _MAX_CLOCK_DIFFERENCE:
                candidates[commit.subject].append((distance, Match(conversation_id, "subject", commit)))
    return [min(candidates[subject], key=lambda pair: pair[0])[1] for subject in subjects if subject in candidates]


def _match_pull_request(db: Session, number: int, url: str | None) -> list[Match]:
    work_by_id = search_shipped_work(db, [f"/{number}", f"merge%{number}"])
    matches = [
        Match(conversation_id, "pull_request", pull_request=pull_request)
        for conversation_id, work in work_by_id.items()
        for pull_request in work.pull_requests
        if pull_request.number == number and (not url or pull_request.url in (None, url))
    ]
    opened = [match for match in matches if match.pull_request and match.pull_request.url]
    contributors = [contributor for match in opened for contributor in _match_branch(db, match, number)]
    return [*opened, *contributors, *matches]


def _match_branch(db: Session, opened: Match, number: int) -> list[Match]:
    """Match the commits on a pull request's branch, unless the branch also served other pull requests."""
    own_work = load_shipped_work(db, [opened.conversation_id])[opened.conversation_id]
    branch = next((other.branch for other in own_work.pull_requests if other.number == number), None)
    if not branch or branch in _LONG_LIVED_BRANCHES:
        return []
    work_by_id = search_shipped_work(db, [f"[{branch} "])
    full_work = load_shipped_work(db, work_by_id)
    numbers = {other.number for work in full_work.values() for other in work.pull_requests if other.branch == branch}
    contexts = load_call_contexts(db, [opened.conversation_id, *work_by_id])
    return [
        Match(conversation_id, "branch", work.commits[-1])
        for conversation_id, work in work_by_id.items()
        if len(numbers) <= 1
        and conversation_id != opened.conversation_id
        and branch in work.branches
        and work.commits
        and contexts[conversation_id].project == contexts[opened.conversation_id].project
    ]


def _match_patch(db: Session, commit: LocalCommit) -> list[Match]:
    """Match the conversations whose edits contain the lines that `commit` adds, largest share first."""
    lines_by_path = {
        path: distinctive_lines
        for path, lines in commit.added_lines.items()
        if (distinctive_lines := {line for line in lines if len(line) >= _MIN_DISTINCTIVE_LINE_LENGTH})
    }
    paths = sorted(lines_by_path, key=lambda path: -len(lines_by_path[path]))[:_MAX_FILE_COUNT]
    edits: dict[str, list[RecordedEdit]] = defaultdict(list)
    written: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for edit in _load_edits(db, paths):
        added_lines = _extract_added_lines(edit.text) if _precedes_commit(edit, commit) else set()
        edited_paths = [path for path in paths if any(is_within_path(file, path) for file in edit.files)]
        if shared := {(path, line) for path in edited_paths for line in lines_by_path[path] & added_lines}:
            edits[edit.conversation_id].append(edit)
            written[edit.conversation_id] |= shared
    # Generated files, such as lock files, are in no edit and must not dilute the share.
    written_paths = {path for shared in written.values() for path, _ in shared}
    min_count = _MIN_PATCH_SHARE * sum(len(lines_by_path[path]) for path in written_paths)
    return [
        Match(conversation_id, "patch", edits=tuple(edits[conversation_id]))
        for conversation_id in sorted(written, key=lambda id_: (len(written[id_]), edits[id_][-1].at), reverse=True)
        if len(written[conversation_id]) >= min_count
    ]


def _precedes_commit(edit: RecordedEdit, commit: LocalCommit | None) -> bool:
    return not commit or edit.at <= commit.committed_at + _MAX_CLOCK_DIFFERENCE


def _load_edits(db: Session, paths: list[str]) -> list[RecordedEdit]:
    """Load the successful edits of `paths`, oldest first."""
    refs = {
        ref
        for path in paths
        for ref in find_messages_with_terms(
            db, compute_term_ids("/".join(path.split("/")[-2:])), ["tool_call"], _MAX_EDIT_COUNT
        )
    }
    params = {"ids": [id_ for id_, _ in refs], "positions": [position for _, position in refs]}
    edits = db.fetch_rows(RecordedEdit, _EDITS_SQL, params | {"distance": MAX_RESULT_DISTANCE})
    return [edit for edit in edits if any(is_within_path(file, path) for file in edit.files for path in paths)]


def _extract_added_lines(edit_text: str) -> set[str]:
    """Return the lines that a diff adds, without those that it removes and adds back as context."""
    lines = edit_text.splitlines()
    added, removed = ({line[1:].strip() for line in lines if line.startswith(sign)} for sign in "+-")
    return added - removed
