"""Per-tool knowledge: names, environment variables, commands, hook events and token counts.

Every hook imports this module, so it has no imports, not even `dataclasses`.
"""

# Seconds after which the hook for each event exits with status 0.
DEADLINE_SECONDS = {"start": 4.0, "prompt": 2.5, "tool": 2.5, "compact": 8.0, "stop": 1.0}
# The timeout configured in each tool. It exceeds every deadline, so no tool kills a hook and reports an error.
TIMEOUT_SECONDS = 10


class EventBinding:
    """Maps the tool's `native` event to `throughline hook EVENT`. Several bindings may share a `native` event."""

    def __init__(self, native: str, event: str, matcher: str | None = None) -> None:
        self.native = native
        self.event = event
        self.matcher = matcher


class HookContract:
    """One tool's event bindings, output keys and timeout setting."""

    def __init__(
        self,
        bindings: list[EventBinding],
        reply: tuple[str, ...],
        timeout: tuple[str, int] | None = None,
        *,
        resumes_with_brief: bool = True,
    ) -> None:
        self.bindings = bindings
        # Key path of the injected text in the output. Empty if the tool accepts no injected text.
        self.reply = reply
        # The timeout key and value (in the tool's unit) written next to the command in its settings.
        self.timeout = timeout
        # Whether a resumed conversation retains its original brief.
        self.resumes_with_brief = resumes_with_brief

    def has_binding(self, event: str) -> bool:
        """Return whether any native event is bound to `event`."""
        return any(binding.event == event for binding in self.bindings)

    def build_output(self, event: str, native: str | None, text: str) -> dict[str, object]:
        """Build the JSON output for `text`. `native` is the payload's event name, which some tools require back."""
        if not (text and self.reply):
            return {}
        if len(self.reply) == 1:
            # Cursor's schema for this event has `continue`, and a response that does not match it blocks the prompt.
            return {self.reply[0]: text, "continue": True} if native == "beforeSubmitPrompt" else {self.reply[0]: text}
        native = native or next((binding.native for binding in self.bindings if binding.event == event), event)
        return {self.reply[0]: {"hookEventName": native, self.reply[1]: text}}


class UsageFormat:
    """Where a tool's transcript records the token count of a request."""

    def __init__(
        self, marker: bytes, token_paths: tuple[str, ...], limit: str | tuple[int, ...], model_path: str = ""
    ) -> None:
        # Lines without this substring are not decoded.
        self.marker = marker
        # Dotted paths whose values sum to a request's token count.
        self.token_paths = token_paths
        # Dotted path of the token limit, or candidate limits, of which the smallest not yet exceeded applies.
        self.limit = limit
        # Dotted path of the model's name, whose context window rules out the smaller candidate limits.
        self.model_path = model_path


class Tool:
    """How to identify, start and hook one coding agent. A field is empty if the tool lacks that capability."""

    def __init__(
        self,
        *,
        aliases: tuple[str, ...] = (),
        mcp_client_name: str | None = None,
        shell_variables: tuple[str, ...] = (),
        session_variable: str | None = None,
        launch_command: str | None = None,
        resume_command: str | None = None,
        resume_note: str | None = None,
        usage_format: UsageFormat | None = None,
        hooks: HookContract | None = None,
    ) -> None:
        # Other names that a user may type for it.
        self.aliases = aliases
        # A lowercase substring of the name that its MCP client reports.
        self.mcp_client_name = mcp_client_name
        # Environment variables that it sets for the commands that its agent runs.
        self.shell_variables = shell_variables
        # The environment variable that passes the conversation id to its MCP servers.
        self.session_variable = session_variable
        # Opens an interactive session whose first prompt is the next argument.
        self.launch_command = launch_command
        # Reopens the conversation whose native id replaces `{}`.
        self.resume_command = resume_command
        self.resume_note = resume_note
        self.usage_format = usage_format
        self.hooks = hooks


_CLAUDE_TOKEN_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NESTED_REPLY_KEYS = ("hookSpecificOutput", "additionalContext")
_START, _PROMPT = EventBinding("SessionStart", "start"), EventBinding("UserPromptSubmit", "prompt")
_COMPACT, _STOP = EventBinding("PreCompact", "compact"), EventBinding("Stop", "stop")

# The first tool with a shell variable set identifies a shell, so Qwen Code precedes Gemini CLI, which it forks.
# If `start` is bound to a prompt event, it injects the brief on the first prompt only.
TOOLS = {
    "codex": Tool(
        mcp_client_name="codex",
        shell_variables=("CODEX_THREAD_ID", "CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_CI"),
        launch_command="codex",
        resume_command="codex resume {}",
        usage_format=UsageFormat(
            b'"token_count"', ("payload.info.last_token_usage.input_tokens",), "payload.info.model_context_window"
        ),
        hooks=HookContract(
            [_START, _PROMPT, EventBinding("PostToolUse", "tool", "Bash|apply_patch"), _COMPACT, _STOP],
            _NESTED_REPLY_KEYS,
            ("timeout", TIMEOUT_SECONDS),
        ),
    ),
    "claude-code": Tool(
        aliases=("claude",),
        mcp_client_name="claude-code",
        shell_variables=("CLAUDECODE", "CLAUDE_CODE_SESSION_ID"),
        session_variable="CLAUDE_CODE_SESSION_ID",
        launch_command="claude",
        resume_command="claude --resume {}",
        usage_format=UsageFormat(
            b'"usage"',
            tuple(f"message.usage.{name}" for name in _CLAUDE_TOKEN_FIELDS),
            (200_000, 1_000_000),
            "message.model",
        ),
        hooks=HookContract(
            [
                _START,
                _PROMPT,
                EventBinding("PreToolUse", "tool", "Bash|Edit|MultiEdit|Write|NotebookEdit"),
                EventBinding("PostToolUseFailure", "tool", "Bash"),
                _COMPACT,
                _STOP,
            ],
            _NESTED_REPLY_KEYS,
            ("timeout", TIMEOUT_SECONDS),
        ),
    ),
    "qwen": Tool(
        mcp_client_name="qwen",
        shell_variables=("QWEN_CODE",),
        launch_command="qwen --prompt-interactive",
        resume_command="qwen --resume {}",
        usage_format=UsageFormat(b'"usageMetadata"', ("usageMetadata.promptTokenCount",), "contextWindowSize"),
        # Its timeout unit is unverified, so its default timeout is used.
        hooks=HookContract(
            [
                _START,
                _PROMPT,
                EventBinding("PostToolUse", "tool", "run_shell_command|edit|write_file"),
                EventBinding("PostToolUseFailure", "tool", "run_shell_command"),
                _COMPACT,
                _STOP,
            ],
            _NESTED_REPLY_KEYS,
            resumes_with_brief=False,
        ),
    ),
    "gemini": Tool(
        mcp_client_name="gemini",
        shell_variables=("GEMINI_CLI",),
        launch_command="gemini --prompt-interactive",
        resume_command="gemini --resume {}",
        usage_format=UsageFormat(b'"tokens"', ("tokens.input",), (1_048_576,)),
        # A headless session that is given context at SessionStart loses its first prompt on resume.
        # PreCompress fires before almost every model call, so it says nothing of compaction.
        hooks=HookContract(
            [
                EventBinding("SessionStart", "start", "clear"),
                EventBinding("BeforeAgent", "start"),
                EventBinding("BeforeAgent", "prompt"),
                EventBinding("AfterTool", "tool", "run_shell_command|replace|write_file"),
                EventBinding("AfterAgent", "stop"),
            ],
            _NESTED_REPLY_KEYS,
            ("timeout", TIMEOUT_SECONDS * 1000),
        ),
    ),
    "cursor": Tool(
        mcp_client_name="cursor",
        shell_variables=("CURSOR_AGENT",),
        launch_command="cursor-agent",
        # The editor does not wait for sessionStart, so the first prompt injects a brief that is still missing.
        hooks=HookContract(
            [
                EventBinding("sessionStart", "start"),
                EventBinding("beforeSubmitPrompt", "start"),
                EventBinding("beforeSubmitPrompt", "prompt"),
                EventBinding("postToolUseFailure", "tool"),
                EventBinding("stop", "stop"),
            ],
            ("additional_context",),
        ),
    ),
    "opencode": Tool(
        mcp_client_name="opencode",
        shell_variables=("OPENCODE",),
        launch_command="opencode --prompt",
        resume_command="opencode --session {}",
        # It has no command hooks. A plugin runs ours with `session_id`, `cwd` and, from chat.message, `prompt`.
        hooks=HookContract(
            [
                EventBinding("chat.message", "start"),
                EventBinding("chat.message", "prompt"),
                EventBinding("tool.execute.after", "tool"),
                EventBinding("session.compacted", "compact"),
                EventBinding("session.idle", "stop"),
                # The same two events in opencode 2.
                EventBinding("session.compaction.ended", "compact"),
                EventBinding("session.execution.succeeded", "stop"),
            ],
            _NESTED_REPLY_KEYS,
        ),
    ),
    "copilot-cli": Tool(
        mcp_client_name="copilot",
        shell_variables=("COPILOT_CLI",),
        session_variable="COPILOT_AGENT_SESSION_ID",
        launch_command="copilot --interactive",
        resume_command="copilot --resume={}",
        hooks=HookContract(
            [
                EventBinding("sessionStart", "start"),
                EventBinding("userPromptSubmitted", "prompt"),
                EventBinding("postToolUse", "tool"),
                EventBinding("preCompact", "compact"),
                EventBinding("agentStop", "stop"),
            ],
            ("additionalContext",),
            ("timeoutSec", TIMEOUT_SECONDS),
        ),
    ),
    "vscode-copilot": Tool(mcp_client_name="visual studio code", shell_variables=("COPILOT_AGENT",)),
    "cline": Tool(
        mcp_client_name="cline",
        shell_variables=("CLINE_ACTIVE",),
        launch_command="cline",
        resume_command="cline --id {}",
        resume_note="A task of the editor extension reopens from its History view instead.",
    ),
    "roo": Tool(mcp_client_name="roo code", shell_variables=("ROO_ACTIVE",)),
    "goose": Tool(
        mcp_client_name="goose",
        shell_variables=("GOOSE_TERMINAL",),
        launch_command="goose run --interactive --text",
        resume_command="goose session --resume --session-id {}",
    ),
    "claude-ai": Tool(mcp_client_name="claude-ai"),
    "continue": Tool(
        mcp_client_name="continue",
        launch_command="cn",
        resume_command="cn --fork {}",
        resume_note="Continue cannot resume by id, so this starts a copy.",
    ),
    "windsurf": Tool(
        mcp_client_name="windsurf",
        # No hook can inject context, but Windsurf writes transcripts only if this hook is configured.
        hooks=HookContract([EventBinding("post_cascade_response_with_transcript", "stop")], ()),
    ),
    "hermes": Tool(
        mcp_client_name="hermes",
        resume_command="hermes chat --resume {}",
        hooks=HookContract(
            [
                EventBinding("pre_llm_call", "start"),
                EventBinding("pre_llm_call", "prompt"),
                EventBinding("post_llm_call", "stop"),
            ],
            ("context",),
            ("timeout", TIMEOUT_SECONDS),
        ),
    ),
    "vibe": Tool(
        mcp_client_name="vibe",
        launch_command="vibe",
        resume_command="vibe --resume {}",
    ),
    "pi": Tool(shell_variables=("PI_CODING_AGENT",), launch_command="pi", resume_command="pi --session {}"),
    "kiro-cli": Tool(aliases=("kiro",), launch_command="kiro-cli chat", resume_command="kiro-cli chat --resume-id {}"),
    "antigravity": Tool(
        aliases=("agy",),
        resume_command="agy --conversation {}",
        resume_note="A conversation of the IDE reopens from its history instead.",
    ),
    "amp": Tool(resume_command="amp threads continue {}"),
    "openhands": Tool(launch_command="openhands --task", resume_command="openhands --resume {}"),
    "zed": Tool(mcp_client_name="zed"),
    "aider": Tool(
        resume_command="aider --restore-chat-history",
        resume_note="aider takes no id: it restores all of this directory's history.",
    ),
}
CONTRACTS = {name: tool.hooks for name, tool in TOOLS.items() if tool.hooks}
MCP_CLIENT_TOOLS = sorted(name for name, tool in TOOLS.items() if tool.mcp_client_name)


def get_tool(name: str) -> Tool:
    """Return the entry for `name`, or an entry with no capabilities if it is unknown."""
    return TOOLS.get(name) or Tool()


def resolve_tool_alias(name: str) -> str:
    """Return the name of the tool that has the alias `name`, or `name` itself."""
    return next((tool_name for tool_name, tool in TOOLS.items() if name in tool.aliases), name)


def identify_client_tool(client_name: str) -> str:
    """Return the tool with the longest match in an MCP `client_name`, or "mcp": the audit log accepts no free text."""
    match_lengths = {
        name: len(tool.mcp_client_name)
        for name, tool in TOOLS.items()
        if tool.mcp_client_name and tool.mcp_client_name in client_name.lower()
    }
    return max(match_lengths, key=match_lengths.__getitem__, default="mcp")


def is_foreign_payload(tool: str, payload: dict[str, object]) -> bool:
    """Return whether an editor sent `payload` to `tool`'s hook. Cursor and VS Code also run Claude Code's hooks."""
    if "cursor_version" in payload:
        return tool != "cursor"
    # VS Code always sends `timestamp`, and keeps its transcripts outside Claude Code's `projects` directory.
    return tool == "claude-code" and "timestamp" in payload and "/projects/" not in str(payload.get("transcript_path"))
