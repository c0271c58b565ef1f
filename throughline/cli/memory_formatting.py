"""Terminal formatting for memories and conflicts."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from throughline.cli.terminal import Terminal, format_timestamp
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.insights.tree import ScopeNode
    from throughline.memory.conflicts.file_edits import FileEdit
    from throughline.memory.conflicts.queries import Conflict
    from throughline.memory.schemas import Memory


def print_memory(terminal: Terminal, memory: Memory, indent: str = "") -> None:
    """Print the text and metadata of `memory`, with any replacement, dispute or proposed retraction."""
    from throughline.memory.schemas import format_missing_references, format_replacement_note

    terminal.print_line(indent, (memory.text, "bold" if memory.status == "active" else ""))
    terminal.print_line((f"{indent}  {_format_memory_metadata(memory)}", "dim"))
    if note := format_replacement_note(memory):
        terminal.print_line(f"{indent}  {note}")
    if note := format_missing_references(memory):
        terminal.print_line((f"{indent}  flagged: {note}. `memory approve` confirms it", "yellow"))
    if memory.disputed_by:
        terminal.print_line((f"{indent}  disputed by {', '.join(memory.disputed_by)}", "yellow"))
    if memory.retraction_proposed:
        terminal.print_line(
            (f"{indent}  an agent asks to retract it: `memory retract` agrees, `memory approve` keeps it", "yellow")
        )


def print_memories(terminal: Terminal, memories: Sequence[Memory], empty_message: str) -> None:
    """Print each memory, or `empty_message` if there are none."""
    for memory in memories:
        print_memory(terminal, memory)
    if not memories:
        terminal.print_line(empty_message)


def print_evidence(terminal: Terminal, memory: Memory, indent: str = "") -> None:
    """Print the quotes that support `memory`, with their source messages and files."""
    for evidence in memory.evidence:
        terminal.print_line(f"{indent}  > ", " ".join(evidence.quote.split()))
        terminal.print_line(
            (f"{indent}    {format_timestamp(evidence.at)} · {evidence.tool} · message {evidence.message_id}", "dim")
        )
    for file in memory.files:
        terminal.print_line(f"{indent}  > ", " ".join(file.quote.split()))
        removal = f" · removed by {format_timestamp(file.removed_at)}" if file.removed_at else ""
        terminal.print_line((f"{indent}    {file.path}:{file.line}{removal}", "dim"))


def print_tree(terminal: Terminal, scopes: Sequence[ScopeNode], depth: int) -> None:
    """Print memories by scope and category. `depth` 2 adds bodies, and 3 adds evidence."""
    for scope in scopes:
        terminal.print_line((scope.name, "bold cyan"), (f"  {scope.count:,}", "dim"))
        for node in scope.categories:
            connector, indent = ("└─ ", "     ") if node is scope.categories[-1] else ("├─ ", "│    ")
            terminal.print_line(connector, (node.category.replace("_", " "), "cyan"), (f"  {node.count:,}", "dim"))
            for memory in node.memories:
                if depth == 1:
                    status_prefix = "" if memory.status == "active" else f"{memory.status} · "
                    author_prefix = f"{memory.author_name} · " if memory.author_name else ""
                    terminal.print_line(indent, memory.text, (f"  {status_prefix}{author_prefix}{memory.id}", "dim"))
                    continue
                print_memory(terminal, memory, indent)
                for line in (memory.body or "").splitlines():
                    terminal.print_line(f"{indent}  {line}")
                if depth == 3:
                    print_evidence(terminal, memory, indent)
            if node.count > len(node.memories):
                terminal.print_line(
                    indent, (f"and {node.count - len(node.memories):,} more; --limit shows them", "dim")
                )


def print_conflict(terminal: Terminal, conflict: Conflict, *, with_evidence: bool = False) -> None:
    """Print both memories of `conflict`, and its verdict if it has one."""
    style = "bold yellow" if conflict.state == "open" else "bold"
    terminal.print_line((f"{conflict.kind} ({conflict.state})", style), (f"  {conflict.id}", "dim"))
    terminal.print_line(f"  {conflict.reason}")
    for side, memory in (("earlier", conflict.earlier), ("later", conflict.later)):
        terminal.print_line(f"  {side + ':':9}", (memory.text, "bold"))
        terminal.print_line((f"           {_format_memory_metadata(memory)}", "dim"))
        if with_evidence:
            print_evidence(terminal, memory, " " * 9)
    print_file_edits(terminal, conflict.edits)
    if verdict := conflict.verdict:
        kind = "Proposed verdict" if verdict.proposed else "Verdict"
        terminal.print_line(
            f"  {kind}: keep {verdict.keep}, by {verdict.actor}"
            f" on {format_timestamp(verdict.at)}. {verdict.note or ''}".rstrip()
        )


def print_file_edits(terminal: Terminal, edits: Sequence[FileEdit]) -> None:
    """Print each edit as removed and added lines."""
    for edit in edits:
        terminal.print_line(f"  edit:    {edit.path}:{edit.line}")
        for sign, text, style in (("-", edit.old_text, "red"), ("+", edit.new_text, "green")):
            for line in text.split("\n"):
                terminal.print_line((f"           {sign}{line}", style))


def _format_memory_metadata(memory: Memory) -> str:
    successor = memory.superseded_by or memory.merged_into
    status = f"{memory.status} {'into' if memory.merged_into else 'by'} {successor}" if successor else memory.status
    conversation_count = len({evidence.conversation_id for evidence in memory.evidence})
    file = memory.files[0] if memory.extractor == "file" and memory.files else None
    facts = [
        memory.id,
        memory.category,
        status if status != "active" else None,
        "pinned" if memory.pinned else None,
        "personal" if memory.personal else memory.project or "no project",
        format_timestamp(memory.said_at),
        memory.tool,
        memory.author_name and f"by {memory.author_name}",
        f"{'formerly ' if file.removed_at else ''}in {PurePath(file.path).name}:{file.line}" if file else None,
        f"in {format_count(conversation_count, 'conversation')}" if conversation_count > 1 else None,
        f"until {format_timestamp(memory.expires_at)}" if memory.expires_at else None,
        " ".join(f"#{tag}" for tag in memory.tags),
    ]
    return " · ".join(filter(None, facts))
