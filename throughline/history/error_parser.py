"""Extracts error lines from command output."""

import re

import re2

_MAX_LINE_LENGTH = 300
_MAX_LINE_COUNT = 5
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Most specific first. All but the last pattern indicate a failure even without an exit code.
_ERROR_PATTERNS = [
    r"^\s*--- FAIL: |^panic: |panicked at ",
    r"^(?:E +|\[|Uncaught |Caused by: |Output: |Error: )?[\w.$:]*(?:Error|Exception)(?: \[\w+\])?: \S"
    r"|^\s+\w+_test\.go:\d+: .*(?i:want|expect|got)"
    r"|^fatal(?: error)?: |^CONFLICT \(|command not found|^\S*sh: \d+: .*not found",
    r"^(?:error|ERROR)(?:\[\w+\]| \w+)?: |[:)\d] (?:- )?(?:fatal )?error(?: \w+|\[[\w-]+\])?: |^\S+\.go:\d+:\d+: "
    r"|^\S+\.py:\d+:\d+: [A-Z]+\d+ |^E {3}\S|: No module named |^\s*\d+:\d+ +error |^\S+\.go:\d+: .*\(\w+\)$",
    r"^FAILED \S|^\s*FAIL\s+\S|^\(fail\) |^\s*[×✗✕] \S|^npm (?:ERR!|error) |^make.*: \*\*\* "
    r"|^test .* FAILED$|^(?:=+ |Tests?: +| *)[1-9]\d* fail(?:ed|ing)?\b|^Found [1-9]\d* errors?|BUILD FAIL",
    r"(?i)\berror\b|\bfail(?:ed|ure)\b|denied|not permitted|not found|no such|cannot |can't |could not |couldn't "
    r"|unable to |unknown |invalid |missing |refused|rejected|timed out|unrecognized|not recognized|requires? |must ",
]
_DEFINITE_PATTERN_COUNT = len(_ERROR_PATTERNS) - 1
_COMPILED_PATTERNS = [re2.compile(f"(?m){pattern}".encode()) for pattern in _ERROR_PATTERNS]
# Lines that report a failure without its cause.
_SUMMARY_LINE = re.compile(
    r"(?i)^\W*(?:error: )?(?:exit code|\(none\)|(?:the )?(?:command|process) (?:failed|exited|completed)|shellId"
    r"|found \d+ error|could not compile|aborting due|script \S+ exited|test failed, to rerun|failed in sandbox"
    r"|\d+ (?:fail|error|problem)|tests?: |fail\s+\S+\s+[\d\[]|build fail|npm (?:err!|error) (?:code|a complete|path))"
)
_NON_ERROR_LINE = re.compile(r"(?i)^\W*(?:npm )?(?:warn|info|note|hint|debug)")
_ERROR_MARKER = re.compile(r"^(?:E|Output:|\^+) +")
_VOLATILE_TEXT = re.compile(
    r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][\w.@~+-]+)+[/\\]|(?<=\w)(?::\d+){1,2}\b(?=[: ]|$)(?<!\d{5})|\(\d+,\d+\)"
    r"|\bline \d+|\b0x[0-9a-f]+|\b[0-9a-f]{12,}\b|\b\d+(?:\.\d+)? ?m?s\b"
)


def extract_error_lines(output: str) -> list[str]:
    """Return up to `_MAX_LINE_COUNT` error lines of `output`, most specific first, without ANSI codes."""
    lines: dict[str, None] = {}
    text = strip_ansi_codes(output).encode()
    for rank in range(len(_ERROR_PATTERNS)):
        if rank < _DEFINITE_PATTERN_COUNT or not lines:
            lines |= dict.fromkeys(line for line in _find_matching_lines(text, rank) if not _SUMMARY_LINE.match(line))
    return list(lines)[:_MAX_LINE_COUNT]


def has_failure(output: str) -> bool:
    """Return whether `output` contains a line that definitely indicates a failure."""
    text = strip_ansi_codes(output).encode()
    return any(
        not line.startswith("Error: (none)")
        for rank in range(_DEFINITE_PATTERN_COUNT)
        for line in _find_matching_lines(text, rank)
    )


def strip_ansi_codes(text: str) -> str:
    """Remove ANSI escape sequences from `text`."""
    return _ANSI_ESCAPE.sub("", text)


def compute_error_signature(line: str) -> str:
    """Normalize an error line by removing directories, line numbers, addresses and durations."""
    return " ".join(_VOLATILE_TEXT.sub(" ", strip_error_marker(line)).split())


def strip_error_marker(line: str) -> str:
    """Remove the prefix that a test runner or agent puts before an error, such as pytest's `E`."""
    return _ERROR_MARKER.sub("", line)


def _find_matching_lines(text: bytes, rank: int) -> list[str]:
    lines: list[str] = []
    position = 0
    while len(lines) < 3 * _MAX_LINE_COUNT and (match := _COMPILED_PATTERNS[rank].search(text, position)):
        start = text.rfind(b"\n", 0, match.end() - 1) + 1
        stop = text.find(b"\n", match.end() - 1)
        position = len(text) if stop < 0 else stop + 1
        line = text[start:position].decode(errors="ignore").strip()[:_MAX_LINE_LENGTH]
        if not _NON_ERROR_LINE.match(line):
            lines.append(line)
    return lines
