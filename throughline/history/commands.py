"""Finds the recorded invocations of a command that succeeded."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter

from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.history.shell_parser import SimpleCommand, parse_shell_command
from throughline.history.tool_calls import (
    CallContext,
    MessageRef,
    ToolCall,
    compute_term_ids,
    find_messages_with_terms,
    load_call_contexts,
    load_calls_at,
)
from throughline.text.tokenizer import tokenize_text

_MAX_CALL_COUNT = 600
_TEST_RUNNERS = ("test", "pytest", "unittest", "tox", "jest", "vitest", "mocha", "rspec", "phpunit", "ctest")
_RUNS_SQL = """
    SELECT m.conversation_id, m.position, left(m.text, 4000) AS text
    FROM unnest(%s::text[], %s::int[]) AS asked (id, position),
    LATERAL (SELECT * FROM messages WHERE conversation_id = asked.id AND position = asked.position OFFSET 0) m
    WHERE m.action = 'run'
"""


@dataclass(frozen=True)
class Invocation:
    """One form of a command, with its pass and failure counts."""

    # The shortest command line among the passing runs.
    command: str
    passed: int
    failed: int
    # Whether its latest run failed.
    failing: bool
    last_passed_at: datetime
    conversation_id: str
    message_id: str
    tool: str
    project: str | None
    cwd: str | None


def find_working_invocations(db: Session, command: str, limit: int = 10) -> list[Invocation]:
    """List successful invocations of `command`, by number of conversations, with currently failing ones last.

    Runs that differ only in output filters, such as `| tail`, are grouped.
    """
    if not compute_term_ids(command):
        raise InvalidInputError(
            "`command` has no searchable term; expected a command or keywords, such as `pytest` or `docker build`."
        )
    asks_for_tests = set(tokenize_text(command)) - {"run"} == {"test"}
    matches: dict[MessageRef, tuple[int, tuple[SimpleCommand, ...]]] = {}
    for words in _TEST_RUNNERS if asks_for_tests else [command]:
        refs = find_messages_with_terms(db, compute_term_ids(words), ["tool_call"], _MAX_CALL_COUNT)
        query_terms = set(tokenize_text(words, as_query=True))
        for row in db.fetch_named(_RUNS_SQL, [[id_ for id_, _ in refs], [position for _, position in refs]]):
            call_ref = (row.conversation_id, row.position)
            matches[call_ref] = max(
                _match_command(row.text, query_terms), matches.get(call_ref, (0, ())), key=itemgetter(0)
            )
    best_score = max((score for score, _ in matches.values()), default=0)
    calls = load_calls_at(db, [ref for ref, (score, _) in matches.items() if score == best_score > 0])
    contexts = load_call_contexts(db, (call.conversation_id for call in calls))
    groups: dict[object, list[ToolCall]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: (call.at, call.position)):
        if call.exit_status:
            steps = tuple(step.words for step in matches[call.conversation_id, call.position][1])
            groups[contexts[call.conversation_id].project, call.command.environment, steps].append(call)
    ranked = []
    for group in groups.values():
        if passes := [call for call in group if call.exit_status == "passed"]:
            invocation = _summarize_runs(group, passes, contexts[passes[-1].conversation_id])
            conversation_count = len({call.conversation_id for call in passes})
            ranked.append(((not invocation.failing, conversation_count, len(passes), passes[-1].at), invocation))
    return [invocation for _, invocation in sorted(ranked, key=itemgetter(0), reverse=True)[:limit]]


def _match_command(text: str, query_terms: set[str]) -> tuple[int, tuple[SimpleCommand, ...]]:
    """Score `text` against `query_terms`, and return the score with the steps that identify the invocation.

    The score is 2 if the program, subcommands and flags contain the terms, and 1 if path arguments are needed too.
    Commit messages and inline scripts are ignored. A read-only command such as `curl` matches only by program name.
    """
    command = parse_shell_command(text)
    programs = query_terms - {"test"}  # a query for tests never means the shell builtin `test`
    named_steps = tuple(
        step for step in command.steps if programs.intersection(tokenize_text(" ".join(step.words[:1])))
    )
    for steps in () if command.is_script else (command.work_steps, named_steps):
        for score, excluded_characters in ((2, " /."), (1, " ")):
            for step in steps:
                arguments = [word for word in step.words[1:] if set(word).isdisjoint(excluded_characters)]
                if query_terms <= set(tokenize_text(" ".join([*step.environment, *step.words[:1], *arguments]))):
                    return score, steps
    return 0, ()


def _summarize_runs(runs: list[ToolCall], passes: list[ToolCall], context: CallContext) -> Invocation:
    last = passes[-1]
    return Invocation(
        min((call.text for call in passes), key=len),
        len(passes),
        len(runs) - len(passes),
        runs[-1] is not last,
        last.at,
        last.conversation_id,
        last.id,
        context.tool,
        context.project,
        context.cwd,
    )
