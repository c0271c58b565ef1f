"""Parses the commits, branches and pull requests that a recorded tool call created. Nothing is executed."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from throughline.history.error_parser import strip_ansi_codes
from throughline.history.shell_parser import parse_shell_command
from throughline.text.commit_messages import find_message_spans_by_commit

# Codex's `exec` tool wraps shell commands in JavaScript.
_SCRIPT_COMMAND = re.compile(r'exec_command\(\s*\{\s*"?cmd"?\s*:\s*("(?:\\.|[^"\\])*")')
_COMMIT_SUMMARY = re.compile(r"^\[(detached HEAD|\S+)(?: \([^)\n]+\))? ([0-9a-f]{7,64})\] (.*)", re.M)
_COMMIT_FAILURE = re.compile(
    r"(?:nothing|no changes)(?: added)? to commit|(?:commit|commit-msg) (?:script|hook) (?:failed|exited)"
    r"|^fatal: |^error: pathspec|^Aborting commit",
    re.M,
)
_ESCAPED_CHARACTER = re.compile(r'\\(["`$])')
_PULL_REQUEST_URL = re.compile(r"https?://[\w.:/-]+/(?:pull|pull-requests|merge_requests)/(\d{1,9})\b")
_PULL_REQUEST_FAILURE = re.compile(r"already exists|^(?:GraphQL:|X |error|failed)|not mergeable|\"error\":", re.M)
_PULL_REQUEST_NUMBER = re.compile(r"(?:.*/|[#!])?(\d{1,9})")
_NAMED_ARGUMENT = re.compile(r"^(title|head): (.+)", re.M)
_SWITCHED_BRANCH = re.compile(r"^Switched to (?:a new |and reset )?branch '(\S+)'", re.M)
_BRANCH_NAME = re.compile(r"[\w./+-]+")
_BRANCH_OPTIONS = {"checkout": "-[bB]", "switch": "-[cC]|--create", "worktree": "-[bB]"}


@dataclass(frozen=True)
class ParsedCommit:
    """A commit. Git's summary line, which has the hash and branch, may be missing from the recorded output."""

    message: str
    hash: str | None = None
    branch: str | None = None
    is_amend: bool = False


@dataclass(frozen=True)
class ParsedPullRequest:
    """A pull request that was opened or merged. A merge of the current branch's pull request has no number."""

    number: int | None
    url: str | None = None
    title: str | None = None
    is_merge: bool = False
    # The head branch, if the call names it.
    branch: str | None = None


@dataclass
class GitEvents:
    """What one tool call created."""

    branches: list[str] = field(default_factory=list)
    commits: list[ParsedCommit] = field(default_factory=list)
    pull_requests: list[ParsedPullRequest] = field(default_factory=list)


def parse_git_events(tool_name: str | None, text: str, output: str, *, failed: bool) -> GitEvents:
    """Return what the tool call with arguments `text` created, according to its `output`."""
    output = strip_ansi_codes(output).replace("\r\n", "\n")
    if (tool_name or "").endswith("create_pull_request"):
        words = [word for name, value in _NAMED_ARGUMENT.findall(text) for word in (f"--{name}", value)]
        return GitEvents(pull_requests=list(_parse_opened_pull_requests([words], output)))
    script = _extract_script(text)
    commands = list(_split_commands(script))
    commits = list(_confirm_commits(script, commands, output, failed))
    branches = [] if failed else [name for words in commands for name in _parse_created_branches(words)]
    branches += _SWITCHED_BRANCH.findall(output) + [commit.branch for commit in commits if commit.branch]
    return GitEvents(branches, commits, list(_parse_pull_requests(commands, output, failed)))


def _extract_script(text: str) -> str:
    """Return the shell commands inside a JavaScript tool call, or `text` itself if it is not one."""
    scripts = []
    for literal in _SCRIPT_COMMAND.findall(text):
        with suppress(ValueError):
            scripts.append(json.loads(literal, strict=False))
    return "\n".join(scripts) or text


def _split_commands(script: str) -> Iterator[list[str]]:
    """Yield the unquoted words of each git, gh or glab command, without git's global options."""
    for step in parse_shell_command(script).steps:
        if step.words[:1] in (("git",), ("gh",), ("glab",)):
            words = list(map(_unquote_word, step.words))
            while words[1:2] in (["-C"], ["-c"], ["--no-pager"]):
                del words[1 : 2 if words[1] == "--no-pager" else 3]
            yield words


def _unquote_word(word: str) -> str:
    try:
        return " ".join(shlex.split(word)) if "'" in word or '"' in word else word
    except ValueError:
        return word


def _get_option_values(words: list[str], option_pattern: str) -> list[str]:
    """Return the values of the options that match `option_pattern`, given as `-o VALUE` or `--option=VALUE`."""
    values = []
    for word, following in pairwise([*words, ""]):
        name, separator, value = word.partition("=")
        if re.fullmatch(option_pattern, name):
            values.append(value if separator else following)
    return [value for value in values if value]


def _parse_commit_commands(script: str, commands: list[list[str]]) -> list[ParsedCommit]:
    commit_commands = [words for words in commands if words[:2] == ["git", "commit"]]
    # Surplus messages are in text that the script only writes or prints, which usually precedes the real command.
    spans_by_commit = find_message_spans_by_commit(script)[-len(commit_commands) :]
    return [
        ParsedCommit(
            "\n\n".join(_ESCAPED_CHARACTER.sub(r"\1", script[start:stop]) for start, stop in spans).strip(),
            is_amend="--amend" in words,
        )
        for words, spans in zip(commit_commands, spans_by_commit, strict=False)
        if "--dry-run" not in words
    ]


def _confirm_commits(script: str, commands: list[list[str]], output: str, failed: bool) -> Iterator[ParsedCommit]:
    """Yield the commits that git's summary lines confirm, and those that ran without any sign of failure."""
    attempts = _parse_commit_commands(script, commands)
    summaries = _COMMIT_SUMMARY.findall(output)
    if not attempts and not any(words[1:2] in (["revert"], ["cherry-pick"], ["merge"]) for words in commands):
        return
    for branch, commit_hash, subject in summaries:
        # Git joins the lines of a message's first paragraph, and `--amend --no-edit` has no message.
        matches = (attempt for attempt in attempts if subject.startswith(attempt.message.partition("\n")[0].strip()))
        if attempt := next(matches, None):
            attempts.remove(attempt)
        branch = None if branch == "detached HEAD" else branch
        message = (attempt and attempt.message) or subject.strip()
        yield ParsedCommit(message, commit_hash, branch, bool(attempt and attempt.is_amend))
    if summaries or failed or _COMMIT_FAILURE.search(output):
        return
    for attempt in attempts:
        if (subject := attempt.message.partition("\n")[0]) and not subject.startswith("$"):
            logged = re.search(rf"^([0-9a-f]{{7,64}}) (?:\(.*\) )?{re.escape(subject)}$", output, re.M)
            yield ParsedCommit(attempt.message, logged and logged[1], None, attempt.is_amend)


def _parse_created_branches(words: list[str]) -> list[str]:
    option_pattern = _BRANCH_OPTIONS.get(words[1]) if words[0] == "git" and words[1:] else None
    names = _get_option_values(words, option_pattern) if option_pattern else []
    return [name for name in names if _BRANCH_NAME.fullmatch(name)]


def _parse_pull_requests(commands: list[list[str]], output: str, failed: bool) -> Iterator[ParsedPullRequest]:
    commands = [words for words in commands if words[1:2] in (["pr"], ["mr"]) and "--help" not in words]
    yield from _parse_opened_pull_requests([words for words in commands if words[2:3] == ["create"]], output)
    for words in commands:
        # `--auto` only schedules a merge.
        is_merge = words[2:3] == ["merge"] and not {"--auto", "--disable-auto"} & set(words)
        if is_merge and not failed and not _PULL_REQUEST_FAILURE.search(output):
            number = next(filter(None, map(_PULL_REQUEST_NUMBER.fullmatch, words[3:])), None)
            yield ParsedPullRequest(int(number[1]) if number else None, is_merge=True)


def _parse_opened_pull_requests(commands: list[list[str]], output: str) -> Iterator[ParsedPullRequest]:
    urls = {match[0]: int(match[1]) for match in _PULL_REQUEST_URL.finditer(output)}
    if "already exists" not in output[:300]:
        for words, (url, number) in zip(commands, urls.items(), strict=False):
            title, head = (next(iter(_get_option_values(words, name)), None) for name in ("-t|--title", "-H|--head"))
            yield ParsedPullRequest(number, url, title, branch=head)
