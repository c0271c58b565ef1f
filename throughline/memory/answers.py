"""Answers a question from active memories and search excerpts, with numbered citations."""

import re
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.errors import InvalidInputError, UnavailableError
from throughline.inference.embeddings.factory import load_embedder
from throughline.inference.llm.client import LLMClient, LLMJob, PromptItem
from throughline.inference.llm.schemas import CallFailedError
from throughline.memory.recall import RecalledMemory
from throughline.memory.retrieval import Excerpt, recall_context
from throughline.privacy.sanitize import sanitize_text
from throughline.search.retrieval.query import Filters
from throughline.text.formatting import format_date

MAX_QUESTION_LENGTH = 4000
MAX_SOURCE_COUNT = 20
_NO_ANSWER = "The history does not answer that."


class ModelCallError(UnavailableError):
    """The model gave no usable answer."""


class _Statement(msgspec.Struct):
    text: str
    sources: list[int]


class _Reply(msgspec.Struct):
    statements: list[_Statement]


_ASK_JOB = LLMJob(
    "ask",
    1,
    """\
Answer the question on the first line of the data from the numbered sources after it, which come from a developer's
conversations with coding agents. Use nothing that you know from elsewhere.
A memory holds now. An excerpt is only what was said on its date: where the two differ, the memory is right. If
memories are marked as disputed, give both sides. If a memory replaced something, say so.
Give the answer first, in a few plain sentences in the question's language, each with the numbers of the sources that
bear it out. Do not write the numbers into the text. If the sources do not answer the question, give an empty list.
Form: {"statements": [{"text": "One sentence.", "sources": [1, 3]}]}""",
    _Reply,
)


@dataclass(frozen=True)
class CitedSource:
    """A numbered memory or excerpt that an answer can cite."""

    number: int
    # "memory" or "excerpt".
    kind: str
    text: str
    project: str | None
    tool: str | None
    at: datetime
    memory_id: str | None
    conversation_id: str | None
    message_id: str | None
    # Who stated a memory, what it replaced, and whether it is disputed.
    note: str | None = None
    cited: bool = False


@dataclass(frozen=True)
class Answer:
    """The model's answer and the sources that it was given."""

    # Plain text in which [2] cites source 2. None when no model is configured, or nothing was found to give it.
    answer: str | None
    model: str | None
    # The memories first.
    sources: list[CitedSource]
    notices: list[str] = field(default_factory=list)


def answer_question(
    workspace: Workspace, caller: Caller, question: str, limit: int = 5, filters: Filters | None = None
) -> Answer:
    """Answer `question` from up to `limit` memories and `limit` excerpts in the caller's scope that match `filters`.

    It blocks during the model call, so call it outside any transaction or event loop.
    """
    try:
        return generate_answer(workspace, question, find_sources(workspace, caller, question, limit, filters))
    except ModelCallError as error:
        raise UnavailableError(f"{error} `recall` and `search` need no model.") from None


def find_sources(
    workspace: Workspace, caller: Caller, question: str, limit: int = 5, filters: Filters | None = None
) -> Answer:
    """Return an `Answer` that has only the sources for `question`. No model is called."""
    if not question.strip() or len(question) > MAX_QUESTION_LENGTH:
        raise InvalidInputError(f"Ask a question of 1 to {MAX_QUESTION_LENGTH:,} characters.")
    settings, limit = workspace.settings, min(limit, MAX_SOURCE_COUNT)
    embedder = load_embedder(settings, is_background=False)
    with workspace.transaction(caller) as db:
        recalled = recall_context(db, question, embedder, limit, excerpt_count=limit, filters=filters)
    sources = [_convert_memory(number, memory) for number, memory in enumerate(recalled.memories, 1)]
    sources += [_convert_excerpt(number, excerpt) for number, excerpt in enumerate(recalled.excerpts, len(sources) + 1)]
    return Answer(None, None, sources, recalled.notices)


def generate_answer(workspace: Workspace, question: str, retrieved: Answer) -> Answer:
    """Return `retrieved` with the configured model's answer, or unchanged if there is no model or no source.

    Raises `ModelCallError` if the call fails.
    """
    model_config, sources = workspace.settings.models.ask, retrieved.sources
    if not (model_config and sources):
        return retrieved
    try:
        reply = LLMClient(workspace, model_config).run_job(
            _ASK_JOB, [{"question": question}, *map(_build_prompt_item, sources)]
        )
    except (CallFailedError, UnavailableError) as error:
        raise ModelCallError(str(error)) from None
    text, cited = _format_cited_answer(reply, len(sources))
    sources = [replace(source, cited=source.number in cited) for source in sources]
    return Answer(text, model_config.name, sources, retrieved.notices)


def get_source_version(db: Session) -> tuple[int, tuple[str, ...]]:
    """Return a value that changes when anything is forgotten, or when the caller's visible projects change."""
    project_ids = tuple(db.fetch_column("SELECT id::text FROM visible_projects ORDER BY id"))
    with db.bypass_scope():
        return db.fetch_value("SELECT count(*) FROM tombstones"), project_ids


def _format_cited_answer(reply: _Reply, source_count: int) -> tuple[str, set[int]]:
    """Return the answer text and the cited source numbers. Statements without a valid citation are dropped."""
    sentences, cited = [], set()
    for statement in reply.statements:
        numbers = sorted({number for number in statement.sources if 1 <= number <= source_count})
        text = re.sub(r" (?:\[\d+\])+", "", sanitize_text(statement.text)).strip()
        if numbers and text:
            sentences.append(f"{text} {''.join(f'[{number}]' for number in numbers)}")
            cited.update(numbers)
    return " ".join(sentences) or _NO_ANSWER, cited


def _convert_memory(number: int, memory: RecalledMemory) -> CitedSource:
    attribution = memory.author_name and f"stated by {memory.author_name}"
    note = "; ".join(filter(None, [attribution, memory.note, "disputed" if memory.disputed_by else None])) or None
    conversation_id, message_id = next(
        ((evidence.conversation_id, evidence.message_id) for evidence in memory.evidence), (None, None)
    )
    return CitedSource(
        number,
        "memory",
        memory.text,
        memory.project,
        memory.tool,
        memory.said_at,
        memory.id,
        conversation_id,
        message_id,
        note,
    )


def _convert_excerpt(number: int, excerpt: Excerpt) -> CitedSource:
    return CitedSource(number, "excerpt", memory_id=None, **vars(excerpt))


def _build_prompt_item(source: CitedSource) -> PromptItem:
    fields = {"project": source.project, "tool": source.tool, "date": format_date(source.at), "note": source.note}
    optional_fields = {key: value for key, value in fields.items() if value}
    return {"number": source.number, "kind": source.kind, **optional_fields, "text": source.text}
