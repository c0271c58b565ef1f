"""Labels pairs of memories with the local classifier, favouring precision.

Two memories can contradict each other only if they have the same subject and scope. A pair that is too uncertain to
supersede becomes a conflict, and one that is too uncertain for that is compatible. `doubtful_pairs` lists both kinds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from throughline.inference.classifier.service import Judgement
from throughline.memory.reflection import wording
from throughline.memory.reflection.candidates import Statement
from throughline.memory.reflection.paths import is_scope_covered, is_scope_disjoint
from throughline.memory.schemas import EVENT_CATEGORIES

# The thresholds were chosen on the training projects. `evals.reference_reflection` measures them on others.
_MIN_DUPLICATE_PROBABILITY = 0.9
_MIN_CHANGE_PROBABILITY = 0.9
_MIN_CONTRADICTION_PROBABILITY = 0.25
_DEFAULT_SIMILARITY = 0.45
# The classifier is reliable on two short claims. Long statements on one topic often look contradictory to it, so they
# must also be similar and share the earlier one's terms. Each tuple has the value for a short and for a long pair.
_PAIR_TERM_COUNTS = (9, 14)
_SIMILARITY_WEIGHTS = (7.0, 22.0)
_TERM_COVERAGE_WEIGHTS = (0.0, 6.0)
_MIN_SCORES = (-0.5, 9.0)
_CHANGE_WEIGHT = 2.0
# Below this, a long pair can hardly reach the minimum score. Skipping these halves the calls to the classifier.
_MIN_LONG_PAIR_SIMILARITY = 0.3


class Judge(Protocol):
    """A classifier of (earlier, later) text pairs."""

    version: str

    def judge(self, pairs: Sequence[tuple[str, str]]) -> list[Judgement]: ...


@dataclass(frozen=True)
class PairLabel:
    """The relation of a later memory to an earlier one, and its probability."""

    label: str
    confidence: float


def label_pairs(
    judge: Judge, pairs: Sequence[tuple[Statement, Statement]], similarities: Sequence[float] = ()
) -> list[PairLabel]:
    """Label each (earlier, later) pair. `judge` sees only those that scope and wording leave undecided."""
    similarities = similarities or [_DEFAULT_SIMILARITY] * len(pairs)
    rule_labels = [_label_by_rule(*pair, similarity) for pair, similarity in zip(pairs, similarities, strict=True)]
    undecided = [(pair[0].text, pair[1].text) for pair, label in zip(pairs, rule_labels, strict=True) if not label]
    distinct_texts = list(dict.fromkeys(undecided))
    judgements = dict(zip(distinct_texts, judge.judge(distinct_texts), strict=True))
    return [
        label or _label_by_probability(earlier, later, judgements[earlier.text, later.text].probabilities, similarity)
        for (earlier, later), label, similarity in zip(pairs, rule_labels, similarities, strict=True)
    ]


def _label_by_rule(earlier: Statement, later: Statement, similarity: float) -> PairLabel | None:
    first, second = wording.parse_wording(earlier.text), wording.parse_wording(later.text)
    if is_scope_disjoint(earlier, later):
        return PairLabel("compatible", 1.0)
    if wording.is_identical(first, second):
        return PairLabel("duplicate" if _can_merge_scopes(earlier, later) else "compatible", 1.0)
    is_long = len(first.content) + len(second.content) >= _PAIR_TERM_COUNTS[-1]
    is_unrelated = (is_long and similarity < _MIN_LONG_PAIR_SIMILARITY) or wording.is_parallel(first, second)
    if is_unrelated and not wording.is_opposite(first, second):
        return PairLabel("compatible", 1.0)
    return None


def _label_by_probability(
    earlier: Statement, later: Statement, probabilities: dict[str, float], similarity: float
) -> PairLabel:
    first, second = wording.parse_wording(earlier.text), wording.parse_wording(later.text)
    is_duplicate = probabilities["duplicate"] >= _MIN_DUPLICATE_PROBABILITY
    if is_duplicate and _can_merge_scopes(earlier, later) and wording.is_mergeable(first, second):
        return PairLabel("duplicate", probabilities["duplicate"])
    is_contradiction = wording.is_opposite(first, second) or (
        _is_likely_contradiction(first, second, probabilities, similarity)
        and not wording.has_other_subject(first, second)
    )
    if not is_contradiction or not _can_contradict(earlier, later):
        return PairLabel("compatible", probabilities["compatible"])
    is_change = probabilities["change"] >= _MIN_CHANGE_PROBABILITY
    if is_change and wording.has_same_subject(first, second) and is_scope_covered(earlier, later):
        return PairLabel("change", probabilities["change"])
    return PairLabel("conflict", probabilities["conflict"] + probabilities["change"])


def _is_likely_contradiction(
    first: wording.Wording, second: wording.Wording, probabilities: dict[str, float], similarity: float
) -> bool:
    """Return whether the classifier's log odds, adjusted for how alike the statements are, reach the minimum score."""
    probability = min(probabilities["conflict"] + probabilities["change"], 0.999)
    if probability < _MIN_CONTRADICTION_PROBABILITY:
        return False
    similarity_weight, coverage_weight, min_score = (
        float(np.interp(len(first.content) + len(second.content), _PAIR_TERM_COUNTS, values))
        for values in (_SIMILARITY_WEIGHTS, _TERM_COVERAGE_WEIGHTS, _MIN_SCORES)
    )
    score = (
        math.log(probability / (1 - probability))
        + _CHANGE_WEIGHT * probabilities["change"]
        + similarity_weight * (similarity - _DEFAULT_SIMILARITY)
        + coverage_weight * wording.compute_term_coverage(first, second)
    )
    return score >= min_score


def _can_merge_scopes(earlier: Statement, later: Statement) -> bool:
    """Return whether the earlier memory, which survives a merge, applies wherever the later one does."""
    return is_scope_covered(later, earlier)


def _can_contradict(earlier: Statement, later: Statement) -> bool:
    # An agent's report on what the user has just requested adds detail and disputes nothing.
    is_same_conversation = later.conversation_id is not None and later.conversation_id == earlier.conversation_id
    is_report = is_same_conversation and later.by_agent and not earlier.by_agent
    return earlier.category not in EVENT_CATEGORIES and later.category != "moment" and not is_report
