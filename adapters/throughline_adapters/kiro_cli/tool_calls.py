"""Converts the tool calls and results that Kiro CLI's stores have in common."""

import re
from typing import Any

from throughline_adapters.calls import format_as_text, tool_call, tool_result
from throughline_adapters.contract import Message

# Such as "exit status: 1", or a bare "1".
_EXIT_STATUS = re.compile(r"(?:exit (?:status|code): )?(-?\d{1,10})")
_ARGUMENT_NAMES = {"oldStr": "old_str", "newStr": "new_str", "operations": "files"}


def convert_call(key: str, name: Any, arguments: Any, call_id: str | None, cwd: str | None) -> Message:
    """Build a `tool_call` message, with `arguments` renamed to the names that `calls.tool_call` reads."""
    if isinstance(arguments, dict):
        names = _ARGUMENT_NAMES | ({"text": "content"} if name in ("fs_write", "fs_append") else {})
        arguments = {names.get(field, field): value for field, value in arguments.items()}
        arguments.pop("__tool_use_purpose", None)
    return tool_call(key, str(name or "unknown"), arguments, call_id=call_id, cwd=cwd)


def convert_result(key: str, outputs: list[Any], call_id: str | None, status: Any) -> Message:
    """Build a `tool_result` message. `status` is "success" even for a command whose exit code is nonzero."""
    texts, exit_code = [], None
    for output in outputs:
        if isinstance(output, dict) and "exit_status" in output:
            exit_code = int(match[1]) if (match := _EXIT_STATUS.fullmatch(str(output["exit_status"]))) else None
            texts += [format_as_text(output.get("stdout")), format_as_text(output.get("stderr"))]
        else:
            texts.append(format_as_text(output))
    failed = str(status).lower() == "error"
    return tool_result(key, "\n".join(filter(None, texts)), call_id=call_id, exit_code=exit_code, failed=failed)
