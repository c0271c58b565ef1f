"""Writes invented conversations in the formats of Claude Code 2.1 and Codex 0.177, for evaluations and tests."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self


class Transcript:
    """A transcript file. Each method appends immediately and advances `clock` by ten seconds per record."""

    path: Path

    def __init__(self, cwd: str | Path, at: str | datetime, native_id: str | None) -> None:
        self.cwd = str(cwd)
        self.native_id = native_id or str(uuid.uuid4())
        timestamp = datetime.fromisoformat(at) if isinstance(at, str) else at
        self.clock = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)

    def append(self, record: dict[str, Any]) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"timestamp": self.clock.isoformat()} | record) + "\n")
        self.clock += timedelta(seconds=10)
        return self


class ClaudeCodeTranscript(Transcript):
    def __init__(self, home: Path, cwd: str | Path, at: str | datetime, native_id: str | None = None) -> None:
        super().__init__(cwd, at, native_id)
        self.home = home
        directory_name = "".join(
            character if character.isalnum() and character.isascii() else "-" for character in self.cwd
        )
        self.path = home / ".claude/projects" / directory_name[-200:] / f"{self.native_id}.jsonl"

    def prompt(self, text: str) -> Self:
        return self._row("user", {"content": text})

    def reply(self, text: str) -> Self:
        return self._block({"type": "text", "text": text})

    def think(self, text: str) -> Self:
        return self._block({"type": "thinking", "thinking": text})

    def run(self, command: str, output: str = "", exit_code: int = 0) -> Self:
        output = f"Exit code {exit_code}\n{output}" if exit_code else output
        return self.call("Bash", {"command": command}, output, failed=exit_code != 0)

    def edit(self, path: str, old: str, new: str) -> Self:
        arguments = {"file_path": str(Path(self.cwd, path)), "old_string": old, "new_string": new}
        return self.call("Edit", arguments, "The file has been updated.")

    def call(self, name: str, arguments: dict[str, Any], output: str, *, failed: bool = False) -> Self:
        call_id = f"toolu_{uuid.uuid4().hex}"
        self._block({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": failed}
        return self._row("user", {"content": [result]})

    def fork(self, *, names_parent: bool = True) -> ClaudeCodeTranscript:
        """A new session that opens with a copy of this one. Older versions do not name the parent."""
        forked = ClaudeCodeTranscript(self.home, self.cwd, self.clock + timedelta(hours=1))
        clock = forked.clock
        for line in self.path.read_text(encoding="utf-8").splitlines():
            row = json.loads(line)
            link = {"requestSessionId": row.get("requestSessionId", self.native_id)} if names_parent else {}
            forked.append(row | {"sessionId": forked.native_id} | (link if row["type"] == "assistant" else {}))
        forked.clock = clock
        return forked

    def _block(self, block: dict[str, Any]) -> Self:
        usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 10}
        message = {"id": f"msg_{uuid.uuid4().hex}", "model": "claude-sonnet-4-5", "content": [block], "usage": usage}
        return self._row("assistant", message)

    def _row(self, role: str, message: dict[str, Any]) -> Self:
        row = {"type": role, "uuid": str(uuid.uuid4()), "sessionId": self.native_id, "cwd": self.cwd}
        return self.append(row | {"message": {"role": role} | message})


class CodexTranscript(Transcript):
    def __init__(
        self, home: Path, cwd: str | Path, at: str | datetime, native_id: str | None = None, remote: str | None = None
    ) -> None:
        super().__init__(cwd, at, native_id)
        name = f"{self.clock:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{self.native_id}.jsonl"
        self.path = home / ".codex/sessions" / name
        meta = {"id": self.native_id, "cwd": self.cwd, "history_mode": "paginated", "git": {"repository_url": remote}}
        self.append({"type": "session_meta", "payload": meta})

    def prompt(self, text: str) -> Self:
        return self._item("UserMessage", content=[{"type": "text", "text": text}])

    def reply(self, text: str) -> Self:
        return self._item("AgentMessage", content=[{"type": "Text", "text": text}])

    def think(self, text: str) -> Self:
        return self._item("Reasoning", summary_text=[text])

    def run(self, command: str, output: str = "", exit_code: int = 0) -> Self:
        status = "failed" if exit_code else "completed"
        argv = ["/bin/bash", "-lc", command]
        return self._item(
            "CommandExecution", command=argv, aggregated_output=output, exit_code=exit_code, status=status
        )

    def edit(self, path: str, old: str, new: str) -> Self:
        change = {"type": "update", "unified_diff": f"@@ -1 +1 @@\n-{old}\n+{new}\n"}
        return self._item("FileChange", changes={str(Path(self.cwd, path)): change}, status="completed")

    def _item(self, kind: str, **fields: Any) -> Self:
        item = {"type": kind, "id": uuid.uuid4().hex, **fields}
        return self.append({"type": "event_msg", "payload": {"type": "item_completed", "item": item}})
