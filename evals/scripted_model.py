"""A language model that follows a script, on loopback. It speaks Anthropic's API and both of OpenAI's."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

JSON = dict[str, Any]
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
_EMPTY_RESPONSE = {"memories": [], "judgements": [], "statements": []}


@dataclass(frozen=True)
class Call:
    path: str
    headers: dict[str, str]
    body: JSON

    @property
    def prompt(self) -> str:
        """The text that opens with our marker, wherever the client has put it."""
        return max(
            (text for text in _iterate_strings(self.body) if text.startswith("[throughline:")), key=len, default=""
        )

    @property
    def items(self) -> list[JSON]:
        return [json.loads(line) for line in self.prompt.split("\n") if line.startswith('{"')]

    @property
    def messages(self) -> dict[str, str]:
        """The text of each message of an extraction prompt, by label."""
        return parse_messages(self.prompt)


@dataclass(frozen=True)
class ErrorResponse:
    status: int
    kind: str
    message: str = "Refused."


Answer = str | JSON | ErrorResponse


class ScriptedModel:
    def __init__(self) -> None:
        self.url = ""
        self.calls: list[Call] = []
        self.answer: Answer | Callable[[Call], Answer] = _EMPTY_RESPONSE

    def respond(self, call: Call) -> tuple[int, JSON | list[JSON]]:
        """Record `call` and return (status, body). A list body is an event stream."""
        self.calls.append(call)
        answer = self.answer(call) if callable(self.answer) else self.answer
        if isinstance(answer, ErrorResponse):
            error = {"type": answer.kind, "code": answer.kind, "message": answer.message}
            return answer.status, {"type": "error", "error": error}
        build_reply = (
            _build_messages_reply
            if "/messages" in call.path
            else _build_responses_reply
            if "/responses" in call.path
            else _build_chat_reply
        )
        return 200, build_reply(answer if isinstance(answer, str) else json.dumps(answer), call.body)


def parse_messages(prompt: str) -> dict[str, str]:
    """Return the text of each message of an extraction prompt, by label."""
    return dict(re.findall(r"^([UACP]\d+): (.*)$", prompt, re.MULTILINE))


@contextmanager
def serve_scripted_model() -> Iterator[ScriptedModel]:
    """Serve a `ScriptedModel` on a loopback port for the duration of the context."""
    model = ScriptedModel()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply = model.respond(Call(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
            # A client that timed out has closed the connection.
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "text/event-stream" if isinstance(reply, list) else "application/json")
                self.end_headers()
                self.wfile.write(_encode_reply(reply).encode())

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()


def _encode_reply(reply: JSON | list[JSON]) -> str:
    if isinstance(reply, dict):
        return json.dumps(reply)
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in reply)


def _build_messages_reply(text: str, request: JSON) -> JSON | list[JSON]:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not request.get("stream"):
        return message | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _build_chat_reply(text: str, request: JSON) -> JSON:
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 0}
    head = {"id": "chat_1", "object": "chat.completion", "created": 1, "model": request["model"]}
    return head | {"choices": [choice], "usage": usage}


def _build_responses_reply(text: str, request: JSON) -> list[JSON]:
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 0}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}},
    ]


def _iterate_strings(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iterate_strings(child)
