"""Entry point of `throughline hook EVENT --tool TOOL`. It exits 0 within its deadline on any failure.

The agent blocks on it at every prompt, so slow imports are deferred until the service fails to respond.
"""

import _thread
import os
import sys
import time

from throughline.daemon.ipc_client import WANTED_FILE_NAME, call_service, get_home_directory, send_request
from throughline.tool_registry import CONTRACTS, DEADLINE_SECONDS

USAGE = f"Usage: throughline hook {'|'.join(DEADLINE_SECONDS)} --tool {'|'.join(CONTRACTS)} < payload.json"
_MAX_PAYLOAD_BYTES = 8 << 20
# The remainder of the deadline is reserved for the fallback, in case the service hangs.
_SERVICE_DEADLINE_FRACTION = 0.6


def main(argv: list[str]) -> int:
    """Run the hook named in `argv`, the arguments after `hook`, and return 0."""
    arguments = [part for argument in argv for part in argument.split("=", 1) if part != "--tool"]
    event = next((argument for argument in arguments if argument in DEADLINE_SECONDS), None)
    tool = next((argument for argument in arguments if argument != event), "claude-code")
    if "--help" in arguments:
        print(USAGE, flush=True)
    elif not event or tool not in CONTRACTS:
        print(USAGE, file=sys.stderr)
    elif os.environ.get("THROUGHLINE_OWN_CALL") != "1":
        _thread.start_new_thread(_exit_after, (DEADLINE_SECONDS[event],))
        try:
            os.write(1, _run_hook(event, tool))
        except BaseException as error:
            # The message could quote the payload, which has not been redacted.
            os.write(2, f"The Throughline hook failed ({type(error).__name__}). Run `throughline doctor`.\n".encode())
    return 0


def _run_hook(event: str, tool: str) -> bytes:
    if not (raw_payload := _read_payload()):
        return b""
    service_timeout_seconds = DEADLINE_SECONDS[event] * _SERVICE_DEADLINE_FRACTION
    if event == "start":
        from throughline.hooks.start import serve_cached_brief

        _restart_crashed_service()
        if (output := serve_cached_brief(tool, raw_payload, service_timeout_seconds)) is not None:
            return output
    request = {"event": event, "tool": tool, "input": raw_payload}
    reply = call_service("hook", request, service_timeout_seconds)
    # `stop` only notifies the service of a changed transcript, so it has no fallback.
    if reply is None and event != "stop":
        from throughline.hooks.codec import build_hook_response
        from throughline.hooks.fallback import handle_hook_without_service

        reply = build_hook_response(request, handle_hook_without_service)
    return bytes(reply["output"]) if reply else b""


def _restart_crashed_service() -> None:
    home = get_home_directory()
    if os.path.exists(os.path.join(home, WANTED_FILE_NAME)) and not send_request(home, {"operation": "ping"}, 0.2):
        from pathlib import Path

        from throughline.daemon.lifecycle import restart_if_crashed

        restart_if_crashed(Path(home))


def _read_payload() -> bytes:
    """Read stdin until the JSON object is complete, because some callers never close the pipe."""
    received = b""
    while len(received) < _MAX_PAYLOAD_BYTES and (chunk := os.read(0, 1 << 20)):
        received += chunk
        if chunk.rstrip().endswith(b"}") and _is_complete_json(received):
            return received
    return b""


def _is_complete_json(json: bytes) -> bool:
    outside_strings = b"".join(json.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    return outside_strings.count(b"{") == outside_strings.count(b"}")


def _exit_after(seconds: float) -> None:
    time.sleep(seconds)
    os._exit(0)
