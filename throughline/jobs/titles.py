"""The optional job that gives each conversation a title and a tone, and occasionally stores a moment."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

import msgspec

from throughline.db.caller import create_system_caller
from throughline.db.retries import clear_failures, schedule_retry
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.inference.llm.client import LLM_CALLER, LLMClient, LLMJob, PromptItem
from throughline.inference.llm.consent import RECENT_PERIOD, Workload
from throughline.inference.llm.schemas import CallFailedError
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER
from throughline.jobs.result import JobResult, ProgressCallback
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.memory.moments import prune_moments
from throughline.memory.store import NewMemory, Quote, store_memory
from throughline.privacy.sanitize import sanitize_text
from throughline.text.formatting import truncate_text
from throughline.text.quotes import find_quote_span

_HEAD_TURN_COUNT, _TAIL_TURN_COUNT, _MAX_TURN_LENGTH = 15, 25, 500
_MAX_TITLE_LENGTH, _MAX_TONE_LENGTH = 100, 80
_JSON_BYTES_PER_TURN = 50
_QUIET_PERIOD = timedelta(minutes=30)

# The untitled prompts and replies of conversation `c`, as `m`.
_IS_NEW_TURN = t"""
    m.conversation_id = c.id AND m.position >= c.titled_position AND m.position < c.deduplicated_position
    AND m.kind IN ('prompt', 'reply')
"""
# A conversation is titled after its quiet period, and again only if it has a new prompt.
_IS_PENDING = t"""
    c.titled_position < c.deduplicated_position AND c.relation IS DISTINCT FROM 'subagent'
    AND least(c.written_at, c.ended_at) < now() - {_QUIET_PERIOD}
    AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = c.project_id)
    AND EXISTS (SELECT FROM messages m WHERE {_IS_NEW_TURN:q} AND m.kind = 'prompt')
"""


class _Moment(msgspec.Struct):
    turn: int
    quote: str
    text: str


class _TitleResponse(msgspec.Struct):
    title: Annotated[str, msgspec.Meta(pattern=r"\w")]
    tone: str
    moment: _Moment | None = None


_TITLE_JOB = LLMJob(
    "titles",
    1,
    """\
The data is the start of each turn of a conversation between a developer ("prompt") and a coding agent ("reply").
Its middle may be missing. If it opens with `title_so_far`, the turns continue a conversation that had that title.
Give the whole conversation a `title` of at most ten words that says what was worked on, and a `tone` of at most
eight words on how it went, such as "smooth" or "frustrating, but solved in the end". Use the developer's language.
`moment` is nearly always null. Give one only for an exchange that mattered to how the two work together: trust given
or lost, a hard correction, real thanks after a struggle. Routine politeness and technical results are not moments.
Its `quote` is copied letter for letter from that turn, and its `text` is one sentence that says what happened.
Form: {"title": "", "tone": "", "moment": null} or, for a moment, "moment": {"turn": 1, "quote": "", "text": ""}""",
    _TitleResponse,
)


@dataclass(frozen=True)
class _Conversation:
    owner_id: str
    stop: int
    title: str | None
    tone: str | None


@dataclass(frozen=True)
class _Turn:
    id: str
    kind: str
    text: str


def measure_title_workload(db: UnscopedSession) -> Workload:
    """Estimate the prompts for all conversations that await a title."""
    query = t"""
        SELECT count(*) AS call_count, coalesce(sum(size), 0)::bigint AS byte_count,
               coalesce(sum(size) FILTER (WHERE c.ended_at < now() - {RECENT_PERIOD}), 0)::bigint AS old_byte_count,
               {len(_TITLE_JOB.build_prompt([]))}::int AS overhead_bytes_per_call
        FROM conversations c, LATERAL (
            SELECT least(count(*), {_HEAD_TURN_COUNT + _TAIL_TURN_COUNT})
                   * avg(least(octet_length(m.text), {_MAX_TURN_LENGTH}) + {_JSON_BYTES_PER_TURN}) AS size
            FROM messages m WHERE {_IS_NEW_TURN:q}) AS turns
        WHERE {_IS_PENDING:q}
    """
    return db.fetch_rows(Workload, query)[0]


@dataclass(frozen=True)
class TitleJob:
    """Titles one conversation per call, so that a failure affects one conversation."""

    workspace: Workspace
    client: LLMClient

    def run_pending(self, progress: ProgressCallback | None, should_stop: Callable[[], bool]) -> JobResult:
        """Title every conversation that is due. Does nothing if another worker is running this job."""
        result, purpose = JobResult(), _TITLE_JOB.purpose
        query = t"""
            SELECT c.id FROM conversations c LEFT JOIN job_failures f ON (f.job, f.subject_id) = ({purpose}, c.id)
            WHERE {_IS_PENDING:q} AND coalesce(f.retry_at <= now(), true) ORDER BY c.ended_at DESC
        """
        # Nothing waits for this lock, and its transaction touches no table. It keeps two workers from paying twice.
        with self.workspace.transaction(LLM_CALLER) as lock_db:
            if not lock_db.try_acquire_lock(f"model {purpose}"):
                return result
            with self.workspace.transaction(LLM_CALLER) as db:
                conversation_ids = db.fetch_column(query)
            for number, conversation_id in enumerate(conversation_ids, 1):
                if should_stop():
                    break
                try:
                    result.count += self._title_conversation(conversation_id)
                except UnavailableError as error:
                    result.add_failure(purpose, error)
                    break
                except CallFailedError as error:
                    result.add_failure(purpose, error)
                    with self.workspace.transaction(LLM_CALLER) as db:
                        schedule_retry(db, purpose, [conversation_id])
                else:
                    with self.workspace.transaction(LLM_CALLER) as db:
                        clear_failures(db, purpose, [conversation_id])
                if progress:
                    progress(number, len(conversation_ids))
        return result

    def _title_conversation(self, conversation_id: str) -> int:
        """Call the model and store its response. Return 1, or 0 if the conversation changed meanwhile."""
        query = t"""
            SELECT c.owner_id, c.deduplicated_position AS stop, c.model_title AS title, c.tone
            FROM conversations c WHERE c.id = {conversation_id} AND {_IS_PENDING:q}
        """
        with self.workspace.transaction(LLM_CALLER) as db:
            conversation = next(iter(db.fetch_rows(_Conversation, query)), None)
            if not conversation:
                return 0
            turns = _load_turns(db, conversation_id, conversation.stop)
        response = self.client.run_job(_TITLE_JOB, _build_prompt_items(conversation, turns))
        title = truncate_text(sanitize_text(response.title), _MAX_TITLE_LENGTH)
        tone = truncate_text(sanitize_text(response.tone), _MAX_TONE_LENGTH) or None
        owner_caller = create_system_caller(LLM_CALLER.actor, conversation.owner_id)
        with self.workspace.transaction(owner_caller) as db:
            db.execute(t"SELECT FROM conversations WHERE id = {conversation_id} FOR NO KEY UPDATE")
            # Messages may have been forgotten during the call.
            if _load_turns(db, conversation_id, conversation.stop) != turns:
                return 0
            db.execute(
                t"UPDATE conversations SET model_title = {title}, tone = {tone}, titled_position = {conversation.stop}"
                t" WHERE id = {conversation_id}"
            )
            moment = _validate_moment(conversation_id, response.moment, turns)
            moment_id = moment and store_memory(db, moment)
        if moment_id:
            # A separate transaction, because `forget` takes the status lock before the conversation's row lock.
            with self.workspace.transaction(owner_caller) as db:
                prune_moments(db)
                recompute_statuses(db)
        return 1


def _load_turns(db: UnscopedSession, conversation_id: str, stop: int) -> list[_Turn]:
    """Return the start of the first and last untitled turns before position `stop`."""
    query = t"""
        SELECT id, kind, left(text, {_MAX_TURN_LENGTH}) AS text FROM (
            SELECT m.id, m.kind, m.text, row_number() OVER (ORDER BY m.position) AS number, count(*) OVER () AS total
            FROM conversations c JOIN messages m ON {_IS_NEW_TURN:q}
            WHERE c.id = {conversation_id} AND m.position < {stop}) AS turns
        WHERE number <= {_HEAD_TURN_COUNT} OR number > total - {_TAIL_TURN_COUNT} ORDER BY number
    """
    return db.fetch_rows(_Turn, query)


def _build_prompt_items(conversation: _Conversation, turns: list[_Turn]) -> list[PromptItem]:
    items: list[PromptItem] = [
        {"turn": number, "role": turn.kind, "text": turn.text} for number, turn in enumerate(turns, 1)
    ]
    if conversation.title:
        items.insert(0, {"title_so_far": conversation.title, "tone_so_far": conversation.tone or ""})
    return items


def _validate_moment(conversation_id: str, moment: _Moment | None, turns: list[_Turn]) -> NewMemory | None:
    """Convert `moment`, or return None unless its quote occurs in the turn that it cites."""
    if not moment or not 1 <= moment.turn <= len(turns):
        return None
    turn = turns[moment.turn - 1]
    span = find_quote_span(moment.quote, turn.text)
    if not span or FORGOTTEN_PLACEHOLDER.decode() in (quote := turn.text[slice(*span)]):
        return None
    # A model wrote the text, so its author is the agent, whoever is quoted.
    return NewMemory(
        moment.text, "moment", "agent", conversation_id=conversation_id, quotes=[Quote(turn.id, quote)], extractor="llm"
    )
