"""Extracts instructions from prompts and clusters their paraphrases, without a language model."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from itertools import combinations
from typing import NamedTuple

from throughline.search.retrieval.query import ERROR_WORD
from throughline.text.provenance import mask_untyped_text
from throughline.text.tokenizer import tokenize_text

_MAX_SENTENCE_LENGTH = 400
_MAX_TERM_COUNT = 12
# Minimum Jaccard similarity between the terms of a clause and those of its cluster's center.
_MIN_SIMILARITY = 0.5
_MIN_CONVERSATION_COUNT = 3
# A prohibition, or a clause with "always", is a correction from its second occurrence.
_MIN_CONVERSATION_COUNT_FOR_RULE = 2
# A clause without a known verb, such as one in another language, must recur with the same terms, and have this many.
_MIN_VERBATIM_TERM_COUNT = 3

_SENTENCE = re.compile(r"(?:e\.g\.|i\.e\.|[^\n.!?;。！？]|[.!?;](?=[^\s.!?]))+[.!?。！？]*")
_CLAUSE_SEPARATOR = re.compile(r"(?i)(?:,| -|:) +(?:(?:and|then|but) )*|，| (?:(?:and|then|but) )+")
_PREAMBLE = re.compile(
    r"(?i)(?:[\s*>•)(-]|\d+[.)]|(?:ok(?:ay)?|yes|yeah|yep|no(?=,)|cool|great|good|also|and|but|so|now|then|first|just"
    r"|please|pls|again|actually|note|important|let'?s|(?:can|could|would|will) (?:you|we)|i (?:want|need) you to"
    r"|i said|i told you(?: to)?|remember(?: to)?|don'?t forget to)\b[,:]?)*"
)
_REQUEST = re.compile(r"(?i)\b(?:can|could|would|will) (?:you|we)\b")
_IMPERATIVE = re.compile(
    r"""(?ix)(?:(?:we|you)\ (?:should|must|always|never)|don['’]?t(?!\ (?:need|know|think|see)\b)|do\ not
    |always|never|no|only
    |activate|add|amend|answer|apply|ask|avoid|be|branch|break|build|bump|call|check|checkout|cite|clean|close
    |commit(?!\ (?:is|was))|confirm|consider|create|delete|deploy|document|double|drop|edit|enable|ensure|explain
    |follow|format|generate|give|ground|group|ignore|include|install|keep|leave|limit|link|log|look|make|mark|match
    |mention|merge|move|name|open|organi[sz]e|perform|prefer|prefix|preserve|propose|pull|push|put|read|rebase|refactor
    |regenerate|remove|rename|replace|reply|report|rerun|resolve|respect|respond|restart|reuse|review|run|save|search
    |separate|show|sign|simplify|skip|sort|split|squash|start|stay|stick|stop|summari[sz]e|switch|sync|tell|test|think
    |try|update|use|utili[sz]e|validate|verify|wait|work|wrap|write)\ """
)
_STATEMENT = re.compile(
    r"(?i)(?:i|we|you|it|its|this|thats?|these|those|theres?|they|the|my|our|your|here|whats?|why|how|which|who|where"
    r"|when|is|are|was|were|does|did|do|have|has|should|if|or|as|because|since|maybe|looks|seems|sounds|makes|thanks?)\b"
)
_NEGATION = re.compile(r"(?i)\b(?:not?|never|avoid|stop|without|dont)\b|n['’]t\b")
# A path, link or number ties a clause to one task.
_TASK_REFERENCE = re.compile(r"(?<!\S)[@#~]\w|https?:|\w/\w+/\w|\d[\d.-]{2}")
_FILLER_TERMS = frozenset(
    tokenize_text(
        "please pls let lets now make sure ensure always also ok okay yes not no never dont avoid stop only first next"
        " any more up out through well really need want must go ahead"
    )
)
# A clause with only these terms advances a task ("commit and push", "take a look"); it states no convention.
_ROUTINE_TERMS = frozenset(
    tokenize_text(
        "commit push pull request pr draft merge branch main remote create open new change continue proceed fix issue"
        " take look check try get back work start implement plan phase step read review see give tell think figure find"
        " help explain show thing everything other both one two good file keep leave address finding story task option"
        " double conflict bug error far consider couple"
    )
)


class InstructionKey(NamedTuple):
    """What identifies a clause regardless of word order and inflection."""

    terms: frozenset[str]
    is_negated: bool


class Instruction(NamedTuple):
    """One clause of a prompt that may tell the agent what to do."""

    key: InstructionKey
    text: str
    # Its terms in order, each surrounded by spaces.
    phrase: str
    # The whole sentence, verbatim.
    sentence: str
    is_imperative: bool
    can_stand_alone: bool = False


def extract_clauses(prompt: str) -> Iterator[Instruction]:
    """Yield every clause that the user typed in `prompt`, except those of questions that request nothing."""
    for sentence_match in _SENTENCE.finditer(mask_untyped_text(prompt)):
        sentence = sentence_match[0].strip().rstrip("\\ ")
        if sentence.endswith(("?", "？")) and not _REQUEST.search(sentence):
            continue
        for clause in _CLAUSE_SEPARATOR.split(sentence):
            text = strip_preamble(clause)
            terms = [term for term in tokenize_text(text, as_query=True) if term not in _FILLER_TERMS]
            key = InstructionKey(frozenset(terms), bool(_NEGATION.search(text)))
            instruction = Instruction(key, text, f" {' '.join(terms)} ", sentence, bool(_IMPERATIVE.match(text)))
            yield instruction._replace(can_stand_alone=_can_stand_alone(instruction))


def _can_stand_alone(clause: Instruction) -> bool:
    """Return whether `clause` may be an instruction: not a statement, an error, a routine step or a task's detail."""
    text, terms = clause.text, clause.key.terms
    if clause.sentence.endswith(":") or len(clause.sentence) > _MAX_SENTENCE_LENGTH or len(terms) > _MAX_TERM_COUNT:
        return False
    if not text[:1].isalpha() or _TASK_REFERENCE.search(text) or (_STATEMENT.match(text) and not clause.is_imperative):
        return False
    if (error_word := ERROR_WORD.search(text)) and not (clause.is_imperative and error_word.start()):
        return False
    if clause.key.is_negated:
        return bool(terms)
    return len(terms) >= 2 and not all(map(str.isdigit, terms - _ROUTINE_TERMS))


def strip_preamble(text: str) -> str:
    """Remove list markers, openers such as "ok, can you", and final punctuation."""
    return _PREAMBLE.sub("", text, count=1).rstrip(" .,!?。！？").removesuffix(" please")


def cluster_instructions(occurrences: Mapping[Instruction, Set[str]]) -> list[list[Instruction]]:
    """Group paraphrases, given the ids of the conversations in which each instruction occurs.

    Only groups that recur are returned, each with its center first. A recurring topic forms no group: its clauses
    share a name and differ in most other terms.
    """
    instructions: dict[InstructionKey, list[Instruction]] = defaultdict(list)
    other_clauses = [clause for clause in occurrences if not clause.can_stand_alone]
    standalone = [clause for clause in occurrences if clause.can_stand_alone]
    for instruction in sorted(standalone, key=lambda item: (not item.is_imperative, -len(occurrences[item]))):
        instructions[instruction.key].append(instruction)
    conversation_ids = {
        key: frozenset().union(*(occurrences[item] for item in group)) for key, group in instructions.items()
    }

    def count_conversations(keys: list[InstructionKey]) -> int:
        return len(frozenset().union(*(conversation_ids[key] for key in keys)))

    def can_be_center(key: InstructionKey) -> bool:
        is_verbatim = (
            len(key.terms) >= _MIN_VERBATIM_TERM_COUNT and count_conversations([key]) >= _MIN_CONVERSATION_COUNT
        )
        return instructions[key][0].is_imperative or is_verbatim

    def is_paraphrase(key: InstructionKey, center: InstructionKey) -> bool:
        # Without a verb, a partial overlap is only a shared topic.
        is_comparable = instructions[key][0].is_imperative or key.terms >= center.terms
        return is_comparable and len(key.terms & center.terms) >= _MIN_SIMILARITY * len(key.terms | center.terms)

    candidates = _find_candidates(list(instructions), list(filter(can_be_center, instructions)))
    neighbors = {center: [key for key in keys if is_paraphrase(key, center)] for center, keys in candidates.items()}
    centers = sorted(neighbors, key=lambda key: (-count_conversations(neighbors[key]), -count_conversations([key])))
    clusters, assigned = [], set()
    for center in centers:
        keys = [key for key in neighbors[center] if key not in assigned]
        is_rule = center.is_negated or "always" in instructions[center][0].text.casefold()
        min_count = _MIN_CONVERSATION_COUNT_FOR_RULE if is_rule else _MIN_CONVERSATION_COUNT
        if center not in assigned and count_conversations(keys) >= min_count:
            assigned.update(keys)
            # Once an instruction is established, a longer clause that contains it also repeats it.
            keys += [key for key in candidates[center] if key.terms > center.terms and key not in assigned]
            assigned.update(keys)
            members = [item for key in sorted(keys, key=center.__ne__) for item in instructions[key]]
            phrase = members[0].phrase
            members += [
                clause
                for clause in other_clauses
                if phrase in clause.phrase and clause.key.is_negated == center.is_negated
            ]
            clusters.append(members)
    return clusters


def _find_candidates(
    keys: list[InstructionKey], centers: list[InstructionKey]
) -> dict[InstructionKey, list[InstructionKey]]:
    """Return, for each of `centers`, the keys of the same polarity that share a pair of terms with it."""
    keys_by_pair = defaultdict(list)
    for key in keys:
        for pair in _list_term_pairs(key):
            keys_by_pair[pair, key.is_negated].append(key)
    return {
        center: list(
            dict.fromkeys(key for pair in _list_term_pairs(center) for key in keys_by_pair[pair, center.is_negated])
        )
        for center in centers
    }


def _list_term_pairs(key: InstructionKey) -> list[tuple[str, ...]]:
    return list(combinations(sorted(key.terms), min(2, len(key.terms))))
