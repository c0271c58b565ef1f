"""Extracts explicit requests ("remember this: …"), which always create an active memory."""

import re

from throughline.memory.store import NewMemory, Quote
from throughline.text.provenance import mask_untyped_text

_ALL_PROJECTS = r"(?:for|in|across)\s+(?:all|every)\s+(?:of\s+)?(?:my\s+)?(?:projects?|repos?|repositories)"
_REQUEST = re.compile(
    rf"""(?:^|(?<=[.!?;,])[ \t]+)[ \t]*(?:(?:and|also|oh|ok|okay|please|pls|btw|now),?[ \t]+){{0,3}}
    remember(?:[ \t]+(?:this|that|the[ \t]+following))?
    (?:,?[ \t]+(?:please|for[ \t]+(?:later|next[ \t]+time|the[ \t]+future)|going[ \t]+forward|{_ALL_PROJECTS}))*
    (?:[ \t]*:\s*|(?<=this)[ \t]*(?:[,.!—–]|-+)\s+|(?<=that)[ \t]+)
    (?P<claim>\S(?:.|\n(?!\s*\n)){{0,2000}})""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_LINE_START = re.compile(r"\n[^\S\n]*+\S")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n")
_ALL_PROJECTS_PATTERN = re.compile(rf"(?<!not ){_ALL_PROJECTS}\b", re.IGNORECASE)
_CATEGORY_PATTERNS = {
    "preference": re.compile(r"\b(?:i|we)\s+(?:prefer|like|want|hate|dislike)\b", re.IGNORECASE),
    "rule": re.compile(r"\b(?:always|never|must|do not|don'?t)\b", re.IGNORECASE),
    "decision": re.compile(r"\b(?:decided|chose|going with|switch\w*|mov(?:ed|ing) to|we use|use)\b", re.IGNORECASE),
}


def extract_explicit_memories(
    conversation_id: str, message_id: str, prompt: str, origin: str = "user"
) -> list[NewMemory]:
    """Return a memory for each request that the user typed in `prompt`. `origin` is `messages.origin`."""
    if "remember" not in prompt.lower():
        return []
    memories = []
    typed, position = mask_untyped_text(prompt, origin), 0
    while request := _REQUEST.search(prompt, position):
        prefix = prompt[request.start() : request.start("claim")]
        if not typed.startswith(prefix.strip(), request.start() + len(prefix) - len(prefix.lstrip())):
            position = request.start("claim")
            continue
        position = _find_claim_end(prompt, typed, request)
        if not (claim := prompt[request.start("claim") : position].strip()):
            continue
        if prefix.rstrip().lower().endswith("that"):
            # Without a colon, the claim is one sentence, and "remember that bug?" is a question.
            claim = _SENTENCE_END.split(claim)[0]
            if claim.endswith("?") or len(claim.split()) < 3:
                continue
        memories.append(
            NewMemory(
                claim,
                guess_category(claim),
                "person",
                personal=bool(_ALL_PROJECTS_PATTERN.search(prefix) or _ALL_PROJECTS_PATTERN.match(claim)),
                conversation_id=conversation_id,
                quotes=[Quote(message_id, claim)],
                extractor="explicit",
            )
        )
    return memories


def _find_claim_end(prompt: str, typed: str, request: re.Match[str]) -> int:
    """Return the end of the claim: it may contain a quotation, but it stops at a line that begins with pasted text."""
    start, end = request.span("claim")
    for line in _LINE_START.finditer(prompt, request.start() + 1, end):
        if line.end() > start and typed[line.end() - 1] == "\n":
            return max(start, line.start())
    return end


def guess_category(text: str) -> str:
    """Guess a category from keywords in `text`. The memory is stored whichever category results."""
    return next((category for category, pattern in _CATEGORY_PATTERNS.items() if pattern.search(text)), "fact")
