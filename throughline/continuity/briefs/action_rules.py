"""Selects the rules that concern the files that an agent edits or the command that it runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from throughline.db.session import Session
from throughline.history.shell_parser import SimpleCommand, parse_shell_command

_CODE_SPAN = re.compile(r"`([^`]+)`")
_PATH = re.compile(r"[\w.@*\[\]-]*[/.][\w.@*/\[\]-]*[\w*/]|[\w.-]+(?=/(?![\w.])| (?:directory|folder)\b)")
_BRACES = re.compile(r"\{([^{}]*)\}")
# Programs whose name alone does not identify an action, because they do many things or are ordinary words.
_GENERIC_PROGRAMS = frozenset(
    """bash build check dev format gh git go install just kill lint make node open patch python python3 run script
    service sh start test touch""".split()  # noqa: SIM905
)
# Subcommands that rules name without their program, as in "Never push to main".
_ACTION_WORDS = {
    ("git", "commit"): r"commit(?:s|ting)?",
    ("git", "push"): r"push(?:es|ing)?",
    ("git", "rebase"): r"rebas(?:e|ing)",
    ("git", "merge"): r"merg(?:e|ing)",
    ("gh", "pr"): r"prs?|pull requests?",
}
# The user's rules, and any other convention that is limited to paths or commands.
_SELECT_CANDIDATES = """
    SELECT id, text, paths::text[], commands::text[] FROM memory_chunks m
    WHERE status = 'active' AND coalesce(expires_at > now(), true) AND CASE
        WHEN category IN ('rule', 'preference') THEN true
        ELSE category IN ('pattern', 'dead_end') AND extractor <> 'classifier' AND (paths <> '{}' OR commands <> '{}')
    END
    ORDER BY pinned DESC, importance DESC, confidence DESC, said_at DESC, id
"""


@dataclass(frozen=True)
class _Rule:
    id: str
    text: str
    paths: list[str]
    commands: list[str]


def find_action_rules(db: Session, tool: str, relative_paths: Sequence[str], command: str) -> list[str]:
    """Return the ids of the rules for editing `relative_paths` or running `command`, most important first."""
    steps = [step for step in parse_shell_command(command).steps if step.is_work or step.has_side_effects]
    paths = list(map(PurePosixPath, relative_paths))
    if not (steps or paths):
        return []
    ids = [
        rule.id
        for rule in db.fetch_rows(_Rule, _SELECT_CANDIDATES)
        if any(_matches_path(rule, path) for path in paths) or any(_matches_command(rule, step) for step in steps)
    ]
    return ids and db.fetch_column("SELECT id FROM unnest(%s::text[]) AS id WHERE can_inject(id, %s)", [ids, tool])


def _matches_path(rule: _Rule, path: PurePosixPath) -> bool:
    """Return whether the rule's `paths` or text name `path`, a directory of it, or a glob that matches either."""
    patterns = [pattern for scope in rule.paths for pattern in _expand_braces(scope)] + _PATH.findall(rule.text)
    for pattern in filter(None, (pattern.removeprefix("./").strip("/") for pattern in patterns)):
        is_extension = re.fullmatch(r"\.\w+", pattern) and fnmatchcase(path.name, f"*{pattern}")
        # Brackets are literal: frameworks name route directories "[id]".
        glob = "**/" + pattern.replace("[", "[[]")
        if is_extension or any(candidate.full_match(glob) for candidate in [path, *path.parents[:-1]]):
            return True
    return False


def _expand_braces(pattern: str) -> Iterator[str]:
    """Expand the first brace group, as in "*.{ts,tsx}"."""
    match = _BRACES.search(pattern)
    for option in match[1].split(",") if match else [""]:
        yield pattern[: match.start()] + option + pattern[match.end() :] if match else pattern


def _matches_command(rule: _Rule, step: SimpleCommand) -> bool:
    """Return whether the rule's `commands` or text name the program and subcommand of `step`."""
    words = _list_positional_words(step)
    if not words:
        return False
    program = words[0]
    quoted_commands = [
        quoted_words
        for text in [*rule.commands, *_CODE_SPAN.findall(rule.text)]
        for quoted_step in parse_shell_command(text).steps
        if (quoted_words := _list_positional_words(quoted_step))[:1] == [program]
    ]
    if any(words[: len(quoted)] == quoted for quoted in quoted_commands if quoted[1:] or program in rule.commands):
        return True
    expressions = [re.escape(" ".join(words[:2]))] if words[1:] else []
    if action := _ACTION_WORDS.get((program, "".join(words[1:2]))):
        expressions.append(action)
    # A rule that quotes another subcommand of the program concerns only that subcommand.
    if program not in _GENERIC_PROGRAMS and not any(quoted[1:] for quoted in quoted_commands):
        expressions.append(re.escape(program))
    return any(
        re.search(rf"(?<![\w./-])(?:{expression})(?![\w/-]|\.\w)", rule.text, re.IGNORECASE)
        for expression in expressions
    )


def _list_positional_words(step: SimpleCommand) -> list[str]:
    """Return the program and its first arguments, without options or git's `-C DIRECTORY`."""
    words = step.words[:1] + step.words[3:] if step.words[:2] == ("git", "-C") else step.words
    return [word for word in words if not word.startswith("-")][:3]
