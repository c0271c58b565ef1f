"""Locates each client's memory files and each project's instruction files."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from throughline.continuity.codebase.checkouts import Checkout
from throughline.continuity.codebase.files import read_bytes
from throughline.db.ids import compute_public_id
from throughline.memory_files.formats import EntryParser, parse_codex_memory, parse_instructions, parse_notes
from throughline.memory_files.scopes import ProjectScopes
from throughline_adapters import editors, registry
from throughline_adapters.contract import Machine

MAX_FILE_BYTES = 256 << 10

_AGENTS_FILE_TOOLS = (
    *("codex", "opencode", "cursor", "copilot-cli", "vscode-copilot", "cline", "roo", "windsurf", "zed", "goose"),
    *("qwen", "hermes", "vibe", "continue"),
)
# The tools that load each of a project's instruction files by default.
_TOOLS_BY_PATTERN = {
    "AGENTS.md": _AGENTS_FILE_TOOLS,
    "CLAUDE.md": ("claude-code",),
    ".claude/CLAUDE.md": ("claude-code",),
    "CLAUDE.local.md": ("claude-code",),
    ".claude/rules/**/*.md": ("claude-code",),
    "GEMINI.md": ("gemini",),
    "QWEN.md": ("qwen",),
    ".qwen/team-memory/**/*.md": ("qwen",),
    ".cursorrules": ("cursor",),
    ".cursor/rules/**/*.mdc": ("cursor",),
    ".windsurf/rules/*.md": ("windsurf",),
    ".github/copilot-instructions.md": ("vscode-copilot", "copilot-cli"),
}
_AGENTS_IMPORT = re.compile(rb"(?:^|\s)@(?:\.\.?/)?AGENTS\.md\b")
_COPILOT_MEMORIES = "memory-tool/memories"


@dataclass(frozen=True)
class MemoryStore:
    """Files that are read together: a client's memory directory, or a checkout's instruction files."""

    root: Path
    # "memory" if a client maintains it, "instructions" if people do.
    kind: str
    # None for a project's instruction files.
    tool: str | None
    # None if it spans projects.
    project_id: str | None
    # The tools that load each file.
    files: dict[Path, tuple[str, ...]]
    parse_entries: EntryParser = parse_notes

    @property
    def id(self) -> str:
        # A project has one store of instruction files, whichever checkout it is read from.
        return compute_public_id("memory store", self.kind, str(self.root if self.tool else self.project_id))


def discover_stores(machine: Machine, scopes: ProjectScopes, checkouts: Iterable[Checkout]) -> Iterator[MemoryStore]:
    """Yield the stores on `machine`, including empty ones, but none of an unknown or excluded project."""
    for checkout in checkouts:
        yield _find_instruction_files(checkout)
        qwen_files = _list_checkout_files(checkout, ".qwen/memory/**/*.md")
        yield _create_store("qwen", checkout.root / ".qwen/memory", checkout.project_id, qwen_files)
    yield from _discover_project_stores(machine, scopes)
    yield from _discover_global_stores(machine)


def _discover_project_stores(machine: Machine, scopes: ProjectScopes) -> Iterator[MemoryStore]:
    for tool in ("claude-code", "qwen"):
        for directory in sorted(_get_root(tool, machine).glob("*/")):
            if project_id := scopes.find_by_slug(tool, directory):
                yield _create_store(tool, directory / "memory", project_id)
    gemini_root = _get_root("gemini", machine)
    registered = _load_json_field(gemini_root.parent / "projects.json", "projects")
    paths_by_id = {str(name): path for path, name in registered.items()} if isinstance(registered, dict) else {}
    for directory in sorted(gemini_root.glob("*/")):
        path = _read_optional(directory / ".project_root").decode(errors="replace").strip()
        if project_id := scopes.find_by_directory(path or paths_by_id.get(directory.name, "")):
            # Subdirectories hold proposals that the user has not approved.
            yield _create_store("gemini", directory / "memory", project_id, directory.glob("memory/*.md"))
    for user_directory in editors.list_user_directories(machine):
        pattern = f"workspaceStorage/*/github.copilot-chat/{_COPILOT_MEMORIES}"
        for directory in sorted(user_directory.glob(pattern, case_sensitive=False)):
            if project_id := scopes.find_by_directory(editors.read_workspace_directory(directory.parents[2]) or ""):
                yield _create_store("vscode-copilot", directory / "repo", project_id)


def _discover_global_stores(machine: Machine) -> Iterator[MemoryStore]:
    claude_home, codex_home, gemini_home = (
        _get_root(tool, machine).parent for tool in ("claude-code", "codex", "gemini")
    )
    for tool, path in {
        "claude-code": claude_home / "CLAUDE.md",
        "codex": codex_home / "AGENTS.md",
        "gemini": gemini_home / "GEMINI.md",
        "windsurf": machine.home / ".codeium/windsurf/memories/global_rules.md",
    }.items():
        yield MemoryStore(path, "instructions", tool, None, _map_to_tool([path], tool), parse_instructions)
    if isinstance(custom_path := _load_json_field(claude_home / "settings.json", "autoMemoryDirectory"), str):
        custom_directory = machine.home / custom_path.removeprefix("~/")
        yield _create_store("claude-code", custom_directory, None, custom_directory.glob("*.md"))
    for directory in (codex_home / "memories", codex_home / "memories_v2"):
        handbook = directory / "MEMORY.md"
        # The handbook consolidates the summaries.
        paths = [handbook] if os.path.isfile(handbook) else list(directory.glob("rollout_summaries/*.md"))
        files = _map_to_tool([directory / "memory_summary.md", *paths], "codex")
        yield MemoryStore(directory, "memory", "codex", None, files, parse_codex_memory)
    yield _create_store("qwen", _get_root("qwen", machine).parent / "memories", None)
    hermes_home = _get_root("hermes", machine)
    for profile in (hermes_home, *sorted(hermes_home.glob("profiles/*/"))):
        yield _create_store("hermes", profile / "memories", None)
    for user_directory in editors.list_user_directories(machine):
        yield _create_store(
            "vscode-copilot", user_directory / "globalStorage/github.copilot-chat" / _COPILOT_MEMORIES, None
        )


def _find_instruction_files(checkout: Checkout) -> MemoryStore:
    """A file that another links to or imports is loaded by that file's tools too."""
    files: dict[Path, tuple[str, ...]] = {}
    for pattern, tools in _TOOLS_BY_PATTERN.items():
        for path in _list_checkout_files(checkout, pattern):
            files[path] = (*files.get(path, ()), *tools)
            agents_path = checkout.root / "AGENTS.md"
            if "*" not in pattern and agents_path in files and _AGENTS_IMPORT.search(_read_optional(path)):
                files[agents_path] += tools
    return MemoryStore(checkout.root, "instructions", None, checkout.project_id, files, parse_instructions)


def _list_checkout_files(checkout: Checkout, pattern: str) -> Iterator[Path]:
    """A repository is untrusted, so a symlink must lead to a Markdown file inside it."""
    for path in sorted(checkout.root.glob(pattern)):
        real_path = checkout.resolve_path(str(path))
        if real_path and os.path.isfile(real_path) and (real_path == path or real_path.suffix in (".md", ".mdc")):
            yield real_path


def _create_store(tool: str, root: Path, project_id: str | None, paths: Iterable[Path] | None = None) -> MemoryStore:
    files = _map_to_tool(root.glob("**/*.md") if paths is None else paths, tool)
    return MemoryStore(root, "memory", tool, project_id, files)


def _map_to_tool(paths: Iterable[Path], tool: str) -> dict[Path, tuple[str, ...]]:
    return {path: (tool,) for path in sorted(paths) if os.path.isfile(path)}


def _get_root(tool: str, machine: Machine) -> Path:
    return registry.adapter(tool).roots(machine)[0]


def _read_optional(path: Path) -> bytes:
    with suppress(OSError):
        return read_bytes(path.resolve(), MAX_FILE_BYTES) or b""
    return b""


def _load_json_field(path: Path, name: str) -> object:
    with suppress(ValueError, RecursionError):
        document = json.loads(_read_optional(path))
        return document.get(name) if isinstance(document, dict) else None
    return None
