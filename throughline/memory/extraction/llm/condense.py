"""Shortens a digest's entries to the sentences most likely to hold a memory, so that a model reads few tokens."""

import re
from collections.abc import Sequence

from throughline.memory.extraction.digest import DigestEntry
from throughline.text.provenance import split_spans
from throughline.text.sentences import split_sentences, strip_markdown

_MAX_LENGTHS = {"prompt": 900, "answer": 700, "plan": 600, "commit": 650}
# The replies of one digest share this many characters, within the limits for each.
_REPLY_BUDGET, _MIN_REPLY_LENGTH, _MAX_REPLY_LENGTH = 4300, 260, 800
_MAX_PASTE_LENGTH = 120
# A prompt this short may only accept or decline what the reply before it ends with.
MAX_ASSENT_LENGTH = 80
# Bounds the work on one message.
_MAX_INPUT_LENGTH = 20_000
_MIN_SENTENCE_LENGTH = 30
GAP = "…"

# Words that give a reason, a contrast or a constraint. They only rank sentences; the model decides.
_RATIONALE = re.compile(
    r"""(?ix)\b(?:because|since|so|otherwise|which|caus\w+|reason|instead|rather|not|no\slonger|cannot|without
    |never|always|must|should|only|unless|until|requires?|needs?|prefer\w*|avoid\w*|default\w*|deliberate\w*
    |intentional\w*|explicit\w*|convention|decid\w+|decision|fails?|drop\w*|replac\w+)\b|n['’]t\b"""
)
# The agent's narration, offers and test counts.
_NARRATION = re.compile(r"(?i)\b(?:let me|I['’](?:ll|ve)|want me|would you|you can|tests? pass\w*)\b|[:?]$")
# A prompt's reference to an option: "B", "2.", "option 3", "let's do 1", "go with A."
_CHOICE = re.compile(
    r"""(?x)(?:\A\W{0,2}(?=\w(?:[.,)]|\s*\Z))|(?i:\b(?:option|approach|do|with|pick|prefer)\s[#(]?))
    ([1-9A-F]|[a-f](?=[.,)]|\s*\Z))\b(?!\.\d)"""
)
_NEXT_OPTION = re.compile(r"(?im)\n[#*|\- ]{0,8}(?:(?:option|approach) \w\b|[(\[]?\w[.):\]])")
_MAX_CHOICE_OFFSET, _MAX_OPTION_LENGTH = 200, 320


def condense_digest(entries: Sequence[DigestEntry], seen_texts: set[str]) -> list[tuple[DigestEntry, str]]:
    """Return each entry that has something new to say, with its shortened text on one line.

    `seen_texts` holds the agent's sentences and the long prompts that were already shown, and is updated.
    """
    reply_count = sum(entry.source == "reply" for entry in entries)
    reply_length = max(_MIN_REPLY_LENGTH, min(_MAX_REPLY_LENGTH, _REPLY_BUDGET // max(reply_count, 1)))
    choices = {entry.previous.message_id: _find_chosen_options(entry) for entry in entries if entry.previous}
    proposal_ids = {
        entry.previous.message_id for entry in entries if entry.previous and len(entry.text) <= MAX_ASSENT_LENGTH
    }
    condensed = []
    for entry in entries:
        max_length = _MAX_LENGTHS.get(entry.source, reply_length)
        if entry.is_from_user:
            text = _condense_prompt(entry, max_length)
            is_repeat = text in seen_texts and len(text) > _MAX_PASTE_LENGTH
            seen_texts.add(text)
            text = f"{text[:_MAX_PASTE_LENGTH]}{GAP} [repeated]" if is_repeat else text
        else:
            text = _select_sentences(entry.text, max_length, seen_texts, is_proposal=entry.message_id in proposal_ids)
            options = [option for option in choices.get(entry.message_id, ()) if option not in text]
            text = f" {GAP} ".join(filter(None, [text, *options]))
        if text:
            condensed.append((entry, text))
    return condensed


def _condense_prompt(entry: DigestEntry, max_length: int) -> str:
    """Keep the typed text, and mark the start of each pasted span or, in an answer, of the agent's question."""
    parts = []
    for span in split_spans(entry.text, entry.origin):
        text = entry.text[span.start : span.end]
        if span.provenance == "typed":
            parts.append(text if len(text) <= max_length else _condense_typed_text(text, max_length))
        elif entry.source == "answer":
            # The description of the chosen option and the next question are separate paragraphs of one span.
            for paragraph in re.split(r"\n\n(?=>)", text.strip()):
                parts.append(f"[agent: {_truncate_text(re.sub(r'(?m)^> ?', '', paragraph), _MAX_OPTION_LENGTH)}]")
        else:
            parts.append(f"[pasted: {_truncate_text(text, _MAX_PASTE_LENGTH)}]")
    return _truncate_text(" ".join(parts), (4 if entry.source == "answer" else 2) * max_length)


def _find_chosen_options(entry: DigestEntry) -> list[str]:
    """Return the options of the preceding reply that `entry` picks by number or letter, each with its label."""
    if not entry.previous or entry.source != "prompt":
        return []
    options = []
    for label in dict.fromkeys(match.upper() for match in _CHOICE.findall(entry.text[:_MAX_CHOICE_OFFSET])):
        pattern = rf"(?im)^[#*|\- ]{{0,8}}(?:(?:option|approach) {label}\b|[(\[]?{label}[.):\]])"
        # A reply can hold several lists. The options that it asks about come last.
        if starts := [match.start() for match in re.finditer(pattern, entry.previous.text)]:
            option = _NEXT_OPTION.split(entry.previous.text[starts[-1] : starts[-1] + _MAX_INPUT_LENGTH], maxsplit=1)[0]
            options.append(_truncate_text(option, _MAX_OPTION_LENGTH))
    return options[:2]


def _condense_typed_text(text: str, max_length: int) -> str:
    return _select_sentences(text, max_length, set(), min_score=0) or _truncate_text(text, max_length)


def _select_sentences(
    text: str, max_length: int, seen_texts: set[str], *, is_proposal: bool = False, min_score: float = 1
) -> str:
    """Return the best-scoring unseen sentences of `text` that fit in `max_length`, in their original order."""
    spans = split_sentences(text[:_MAX_INPUT_LENGTH])
    sentences = [span.text for span in spans]
    scores = [_score_sentence(sentence, index) for index, sentence in enumerate(sentences)]
    if is_proposal and sentences and sentences[-1].endswith("?"):
        scores[-1] = max(scores) + min_score
    selected: list[int] = []
    length = 0
    for index in sorted(range(len(sentences)), key=lambda index: -scores[index]):
        sentence = sentences[index]
        # The best sentence is kept whatever its length.
        if (
            scores[index] >= min_score
            and sentence not in seen_texts
            and (not selected or length + len(sentence) <= max_length)
        ):
            selected.append(index)
            seen_texts.add(sentence)
            length += len(sentence)
    parts, end = [], 0
    for index in sorted(selected):
        # Headings, code and list numbers are omitted too, and a quote that spans them needs the mark.
        has_gap = re.search(r"[^\W_]", text[end : spans[index].start])
        parts.append(f"{GAP} {sentences[index]}" if has_gap else sentences[index])
        end = spans[index].end
    return " ".join(parts)


def _score_sentence(sentence: str, index: int) -> float:
    if len(sentence) < _MIN_SENTENCE_LENGTH or _NARRATION.search(sentence):
        return 0
    return min(len(_RATIONALE.findall(sentence)), 2) + min(len(sentence) / 100, 1.5) + 2 / (1 + index)


def _truncate_text(text: str, max_length: int) -> str:
    line = strip_markdown(text[: 4 * max_length])
    return line if len(line) <= max_length else line[:max_length] + GAP
