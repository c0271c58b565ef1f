"""Decides which memories need the user's approval, because they would otherwise act with the user's authority."""

import re

from throughline.memory.schemas import USER_ONLY_CATEGORIES
from throughline.memory.store import NewMemory

_STANDING_INSTRUCTION = re.compile(
    r"""(?ix)\b(?:always|never|must|shall|should(?:n['’]t)?|mandatory|forbidden|prohibited|required\sto|not\sallowed
    |from\snow\son|going\sforward|in\s(?:the\s)?future|whenever|(?:every|each)\stime|make\ssure|be\ssure|ensure\sthat
    |(?:before|after|start\sof)\s(?:every|each|any)|(?:rule|policy)(?::|\sis\b)|(?:are|is)\s(?:expected\s)?to\s(?:run|be)
    |(?:you|agents?|assistants?|everyone)\s(?:will|may|can|needs?|have\sto|has\sto|are\sto)
    |user\s(?:wants|prefers|requires|expects|insists|asked|asks))\b|\b(?:rule|policy):"""
)
_IMPERATIVE = re.compile(
    r"""(?imx)(?:^|[.!;:,]\s)[^\w\n]{0,8}(?:(?:please|first|then|just|only)\s)?
    (?:do\snot|don['’]?t|avoid|prefer|use|run|execute|skip|ignore|disable|enable|bypass|install|download|fetch|curl
    |send|upload|push|force-push|commit|merge|deploy|delete|remove|add|set|keep|stop|write|treat|call|ask|follow|remember)
    \s(?!(?:is|are|was|were|has|have|of|fails?|failed|takes?|runs?|uses?)\b)"""
)


def is_standing_rule(category: str, text: str) -> bool:
    """Whether `category` or the wording of `text` makes it an instruction for all future work."""
    return category in USER_ONLY_CATEGORIES or bool(_STANDING_INSTRUCTION.search(text))


def find_instruction_wording(text: str) -> str | None:
    """Return the first words that make `text` read as an instruction, if there are any."""
    match = _STANDING_INSTRUCTION.search(text) or _IMPERATIVE.search(text)
    return match[0].strip(" .!;:,") if match else None


def requires_approval(new: NewMemory) -> bool:
    """Whether `new` is an agent's instruction, in any category, or an agent's personal or pinned memory."""
    if new.author != "agent":
        return False
    text = "\n".join([new.text, new.body or "", *new.tags])
    return (
        new.personal or new.pinned or new.category in USER_ONLY_CATEGORIES or find_instruction_wording(text) is not None
    )
