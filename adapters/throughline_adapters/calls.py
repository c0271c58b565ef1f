"""Normalizes every agent's tool calls and results to one format."""

import ntpath
import posixpath
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from throughline_adapters.contract import Action, Message
from throughline_adapters.decoding import InvalidJSONError, decode_json, truncate_at_recursion_limit

# Names are in lower case, without separators, so that `read_file` and `ReadFile` are one entry.
_TOOLS_BY_ACTION: dict[Action, str] = {
    "run": """bash shell sh powershell terminal execcommand executecommand localshell shellcommand
        runcommand runcommands runshellcommand runinterminal runterminalcmd runterminalcommand
        executebash executepwsh""",
    "edit": """edit editor write multiedit notebookedit patch applypatch applydiff replace create editfile
        writefile createfile deletefile writetofile replaceinfile searchreplace searchandreplace strreplace
        insertcontent texteditor strreplaceeditor strreplacebasededittool replacestringinfile
        multireplacestringinfile inserteditintofile editnotebookfile editexistingfile createnewfile
        singlefindandreplace streamingeditfile fileeditor fswrite fsappend replacefilecontent
        multireplacefilecontent""",
    "read": "read view readfile readfiles readmanyfiles readfilerange viewfile notebookread fsread",
    "plan": "todo todowrite writetodos updatetodos updateplan updatetodolist managetodolist checklist tasktracker",
    "delegate": """task agent subagent newtask spawnagent invokeagent runsubagent delegatetask delegatetoagent
        invokesubagent""",
}
_ACTION_BY_TOOL = {name: action for action, names in _TOOLS_BY_ACTION.items() for name in names.split()}
_NAMESPACE = re.compile(r"^(?:developer__|todo__|copilot_|file_system\.|functions\.)|_v\d$")

_COMMAND_KEYS = ("command", "cmd", "commands", "commandLine", "CommandLine")
_PATH_KEYS = (
    *("file_path", "filePath", "path", "filepath", "target_file", "absolute_path", "notebook_path"),
    *("relativeWorkspacePath", "targetFile", "file"),
)
_OLD_TEXT_KEYS = ("old_string", "oldString", "old_str", "old_text", "oldText", "search")
_NEW_TEXT_KEYS = (
    *("new_string", "newString", "new_str", "new_text", "newText", "replace", "content", "contents"),
    *("file_text", "new_source", "code_edit", "code", "changes"),
)
_PATCH_KEYS = ("patch", "patchText", "diff", "input")
_TASK_KEYS = ("prompt", "task", "message", "goal", "objective", "instructions", "description")
_STEP_KEYS = ("content", "step", "description", "title", "text")

_SHELL = re.compile(r"(?:^|[/\\])(?:(?:ba|z|da)?sh|fish|pwsh|powershell|cmd)(?:\.exe)?$")
_PATCHED_FILE = re.compile(r"\n\*\*\* (?:(?:Add|Update|Delete) File|Move to): ([^\r\n]+)")
_SEARCH_REPLACE = re.compile(r"^(?:(?:<{3,}|-{3,}) SEARCH>?|={7}|(?:>{3,}|\+{3,}) REPLACE)\r?$")
_EXIT_CODE = re.compile(
    r"^\W{0,2}(?:Error: )?(?:(?:The )?(?:Command|Process) )?(?:(?:failed|completed|exited) with )?"
    r"(?:exit code|(?<=exited with )code):? (-?\d{1,10})\b",
    re.M | re.I,
)
_EXIT_CODE_WINDOW = 300
_UNTYPED_DECODER = msgspec.json.Decoder()


@lru_cache(maxsize=1024)
def classify_action(name: str) -> Action:
    """Return the action that the tool called `name` performs, or `other`."""
    normalized = _NAMESPACE.sub("", name).replace("_", "").replace("-", "").lower()
    return _ACTION_BY_TOOL.get(normalized, "other")


def tool_call(
    key: str,
    name: str,
    arguments: Any,
    *,
    call_id: str | None = None,
    at: float | None = None,
    cwd: str | None = None,
    shared: bool = False,
) -> Message:
    """Build a `tool_call` message. `arguments` is an object, its JSON text, or a bare command or patch."""
    action = classify_action(name)
    if isinstance(arguments, str):
        arguments = _parse_arguments(arguments, action)
    text = ""
    files: tuple[str, ...] = ()
    if isinstance(arguments, dict):
        if action == "run":
            text = _extract_command(arguments)
        elif action == "read" or (action == "edit" and arguments.get("command") == "view"):
            action, files = "read", _extract_paths(arguments, cwd)
            text = "\n".join(files)
        elif action == "edit":
            text, files = _extract_edit(arguments, cwd)
        elif action == "plan":
            text = _format_plan(arguments)
        elif action == "delegate":
            text = _get_first_string(arguments, _TASK_KEYS)
        if not text and action in ("run", "plan"):
            action = "other"
    return Message(key, "tool_call", text or format_as_text(arguments), at, shared, name, call_id, action, files)


def tool_result(
    key: str,
    text: str,
    *,
    call_id: str | None = None,
    at: float | None = None,
    name: str | None = None,
    exit_code: int | None = None,
    failed: bool = False,
    shared: bool = False,
) -> Message:
    """Build a `tool_result` message. A nonzero `exit_code` implies `failed`."""
    failed = failed or bool(exit_code)
    return Message(key, "tool_result", text, at, shared, name, call_id, None, (), exit_code, failed)


def parse_exit_code(output: str) -> int | None:
    """Parse the exit code that an agent wrote on a separate line near the start or end of `output`."""
    if match := _EXIT_CODE.match(output, 0, _EXIT_CODE_WINDOW):
        return int(match[1])
    codes = _EXIT_CODE.findall(output, max(0, len(output) - _EXIT_CODE_WINDOW)) or _EXIT_CODE.findall(
        output, 0, _EXIT_CODE_WINDOW
    )
    return int(codes[-1]) if codes else None


def to_absolute_path(path: str, cwd: str | None) -> str:
    """Resolve `path` against `cwd`, using the path syntax of the system that wrote the transcript."""
    if not cwd or path.startswith(("/", "\\", "~")) or path[1:2] == ":" or "://" in path:
        return path
    path_module = posixpath if cwd.startswith("/") else ntpath
    return str(path_module.normpath(path_module.join(cwd, path)))


def format_diff(old: str, new: str) -> str:
    """Format `old` as `-` lines and `new` as `+` lines."""
    return "\n".join(
        sign + text.removesuffix("\n").replace("\n", "\n" + sign) for sign, text in (("-", old), ("+", new)) if text
    )


def format_shell_command(argv: list[Any]) -> str:
    """Format `argv` as a command line, without a wrapper such as `bash -lc`."""
    tokens = [str(token) for token in argv]
    if len(tokens) > 2 and tokens[-2] in ("-lc", "-c", "-Command", "/c") and _SHELL.search(tokens[0]):
        return tokens[-1]
    return shlex.join(tokens)


def list_patched_files(patch: str, cwd: str | None) -> tuple[str, ...]:
    """Return the absolute paths of the files that an `apply_patch` patch modifies."""
    return tuple(dict.fromkeys(to_absolute_path(path, cwd) for path in _PATCHED_FILE.findall("\n" + patch)))


def format_as_text(value: Any) -> str:
    """Format arguments or a result for display: one line per field, and strings without JSON escapes."""
    if isinstance(value, dict):
        return "\n".join([f"{name}: {_format_value(field)}" for name, field in value.items()])
    return "" if value is None else _format_value(value)


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _parse_arguments(text: str, action: Action) -> Any:
    if text.lstrip().startswith("{"):
        try:
            return decode_json(text.encode(errors="replace"), _UNTYPED_DECODER)
        except InvalidJSONError:
            pass
    return {"command": text} if action == "run" else {"patch": text} if action == "edit" else text


def _get_first_string(arguments: dict[str, Any], names: tuple[str, ...]) -> str:
    for name in names:
        if (value := arguments.get(name)) and isinstance(value, str):
            return value
    return ""


@truncate_at_recursion_limit
def _extract_command(arguments: dict[str, Any]) -> str:
    for name in _COMMAND_KEYS:
        value = arguments.get(name)
        if isinstance(value, str):
            return value
        if isinstance(value, list):
            if name != "commands":
                return format_shell_command(value)
            return "\n".join(_extract_command(item) if isinstance(item, dict) else str(item) for item in value)
    return ""


def _extract_paths(arguments: dict[str, Any], cwd: str | None) -> tuple[str, ...]:
    if path := _get_first_string(arguments, _PATH_KEYS):
        return (to_absolute_path(path, cwd),)
    path_list = arguments.get("paths") or arguments.get("files") or arguments.get("file_paths")
    items = path_list if isinstance(path_list, list) else []
    paths = (_get_first_string(item, _PATH_KEYS) if isinstance(item, dict) else item for item in items)
    return tuple(to_absolute_path(path, cwd) for path in paths if path and isinstance(path, str))


def _extract_edit(arguments: dict[str, Any], cwd: str | None) -> tuple[str, tuple[str, ...]]:
    files = _extract_paths(arguments, cwd)
    if patch := _get_first_string(arguments, _PATCH_KEYS):
        return _convert_search_replace(patch) or patch, files or list_patched_files(patch, cwd)
    edits = arguments.get("edits") or arguments.get("replacements")
    if isinstance(edits, list):
        edits = [edit for edit in edits if isinstance(edit, dict)]
        text = "\n".join(
            format_diff(_get_first_string(edit, _OLD_TEXT_KEYS), _get_first_string(edit, _NEW_TEXT_KEYS))
            for edit in edits
        )
        return text, files or tuple(dict.fromkeys(path for edit in edits for path in _extract_paths(edit, cwd)))
    old, new = _get_first_string(arguments, _OLD_TEXT_KEYS), _get_first_string(arguments, _NEW_TEXT_KEYS)
    return (not old and _convert_search_replace(new)) or format_diff(old, new), files


def _convert_search_replace(text: str) -> str:
    """Convert SEARCH/REPLACE blocks to a diff. Return "" if `text` does not start with one."""
    if not _SEARCH_REPLACE.match(text.lstrip().partition("\n")[0]):
        return ""
    return "\n".join(_generate_diff_lines(text))


def _generate_diff_lines(blocks: str) -> Iterator[str]:
    sign = ""
    for line in blocks.split("\n"):
        if _SEARCH_REPLACE.match(line):
            sign = "-" if "SEARCH" in line else "" if "REPLACE" in line else "+"
        elif sign:
            yield sign + line


def _format_plan(arguments: dict[str, Any]) -> str:
    steps = arguments.get("todos") or arguments.get("plan") or arguments.get("todoList") or arguments.get("task_list")
    if not isinstance(steps, list):
        return _get_first_string(arguments, ("todos", "checklist", "content"))
    return "\n".join(
        f"- [{'x' if step.get('status') in ('completed', 'done') else ' '}] {_get_first_string(step, _STEP_KEYS)}"
        for step in steps
        if isinstance(step, dict) and step.get("status") != "cancelled" and _get_first_string(step, _STEP_KEYS)
    )
