"""Locates commit messages in a recorded shell command. Nothing is executed."""

import re

_COMMIT = re.compile(r"\bgit(?: -[cC] \S+| --[\w=-]+)* commit(?![\w-])")
# One argument of `git commit`. A heredoc or a message option captures the message.
_ARGUMENT = re.compile(
    r"""(?:[ \t]|\\\n)+(?:
        (?:(?:-[a-z]*m|--message)[ =]?"\$\(cat\ *)?<<-?\ *(?P<quote>['"]?)(?P<tag>\w+)(?P=quote)[^\n]*\n
            (?P<heredoc>.*?)(?:\n[ \t]*(?P=tag)\b(?:\s*\)")?|\Z)
        |(?:-[a-z]*m|--message)[ =]?(?:"(?P<double>(?:\\.|[^"\\])*+)"|\$?'(?P<single>[^']*+)')
        |(?:"(?:\\.|[^"\\])*+"|'[^']*+'|[^\s;&|'"\\])++
    )""",
    re.VERBOSE | re.DOTALL,
)
_TRAILER = re.compile(r"^[ \t]*(?:[\w-]+-by: |\W{0,3}Generated with )", re.MULTILINE | re.IGNORECASE)


def find_commit_message_spans(command: str) -> list[tuple[int, int]]:
    """Return the (start, stop) character range of each commit message in `command`, without its trailers.

    Each `-m` option is a separate range.
    """
    return [span for spans in find_message_spans_by_commit(command) for span in spans]


def find_message_spans_by_commit(command: str) -> list[list[tuple[int, int]]]:
    """Like `find_commit_message_spans`, but with one list, which may be empty, for each `git commit`."""
    commits: list[list[tuple[int, int]]] = []
    position = 0
    while commit := _COMMIT.search(command, position):
        position = commit.end()
        commits.append([])
        while argument := _ARGUMENT.match(command, position):
            position = argument.end()
            if group := next((name for name in ("heredoc", "double", "single") if argument[name]), None):
                start, stop = argument.span(group)
                trailer = _TRAILER.search(command[start:stop])
                if text := command[start : start + trailer.start() if trailer else stop].rstrip():
                    commits[-1].append((start, start + len(text)))
    return commits
