"""Describes a conflict that involves a memory or instruction file, and computes the edits that correct the file."""

import json
from dataclasses import dataclass

from throughline.memory.schemas import Memory, format_file_source, format_tool_name
from throughline.text.formatting import format_date


@dataclass(frozen=True)
class FileEdit:
    """Replaces the whole lines `old_text`, which start at number `line`."""

    path: str
    line: int
    old_text: str
    new_text: str


def select_outdated_side(earlier: Memory, later: Memory, keep: str | None) -> Memory | None:
    """Return the memory that the verdict `keep` rejects. Without one, return the side that the user's words outrank."""
    if keep:
        return {"later": earlier, "earlier": later}.get(keep)
    if later.extractor != "file":
        return earlier if later.author == "person" or earlier.extractor == "file" else None
    return later if earlier.author == "person" else None


def build_file_edits(earlier: Memory, later: Memory, keep: str | None) -> list[FileEdit]:
    """Return the edits that replace the outdated side's text in each file with the other side's."""
    outdated = select_outdated_side(earlier, later, keep)
    if not outdated:
        return []
    current = later if outdated is earlier else earlier
    text = "".join(filter(str.isprintable, current.text)).replace("<!--", "&lt;!--")
    edits = {}
    for file in outdated.files:
        is_front_matter = file.line_text.lstrip().startswith("description:")
        replacement = json.dumps(text, ensure_ascii=False) if is_front_matter else text
        prefix, quote, suffix = file.line_text.rpartition(file.quote)
        if quote and not file.removed_at:
            edits[file.path, file.line] = FileEdit(file.path, file.line, file.line_text, prefix + replacement + suffix)
    return list(edits.values())


def describe_file_conflict(earlier: Memory, later: Memory) -> str | None:
    """Return what each side says and where, the file first, or None if neither side is in a file."""
    sides = sorted((earlier, later), key=lambda memory: (memory.extractor != "file", not memory.files))
    return "; ".join(map(_describe_side, sides)) + "." if sides[0].files else None


def _describe_side(memory: Memory) -> str:
    if memory.extractor == "file" and memory.files:
        file = memory.files[0]
        verb = "said" if file.removed_at else "says"
        return f"{format_file_source(file)} {verb} “{memory.text}” ({file.path}:{file.line})"
    if memory.author == "agent":
        speaker = f"{format_tool_name(memory.tool) if memory.tool else 'an agent'} said"
    else:
        speaker = f"you told {format_tool_name(memory.tool)}" if memory.tool else "you recorded"
    copy = f", which is also in {memory.files[0].path}:{memory.files[0].line}" if memory.files else ""
    return f"{speaker} “{memory.text}” on {format_date(memory.said_at)}{copy}"
