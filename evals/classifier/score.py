"""Score the exported classifier on the invented sets in evals/data: `python -m evals.classifier.score`."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from throughline.inference.classifier.service import WEIGHTS_DIRECTORY, LocalClassifier
from throughline.inference.classifier.statements import ACTIVE_CONFIDENCE, PROPOSED_CONFIDENCE, Turn

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
PAIR_RELATIONS = {"conflict or change": ("conflict", "change"), "duplicate": ("duplicate",)}

Case = dict[str, Any]


def format_metrics(predicted: Sequence[bool], expected: Sequence[bool]) -> str:
    true_positives = sum(map(all, zip(predicted, expected, strict=True)))
    precision, recall = true_positives / max(1, sum(predicted)), true_positives / max(1, sum(expected))
    f1 = 2 * true_positives / max(1, sum(predicted) + sum(expected))
    return f"precision {precision:.3f}  recall {recall:.3f}  F1 {f1:.3f}"


def score_turns(classifier: LocalClassifier, title: str, cases: list[Case], threshold: float) -> None:
    results = classifier.read([Turn(case["role"], case["text"], case.get("prev")) for case in cases])
    selected = [[finding for finding in findings if finding.confidence >= threshold] for findings in results]
    print(f"{len(cases)} {title}:", format_metrics(list(map(bool, selected)), [case["memorable"] for case in cases]))
    matches = [(case, found) for case, found in zip(cases, selected, strict=True) if found and case["memorable"]]
    category_count = sum(any(finding.category == case["category"] for finding in found) for case, found in matches)
    complete_count = sum(
        any(all(term in finding.text.lower() for term in case["must_contain"]) for finding in found)
        for case, found in matches
    )
    print(f"  of {len(matches)} found, {category_count} have the expected category and {complete_count} every term")


def score_pairs(classifier: LocalClassifier, cases: list[Case]) -> None:
    predicted = [judgement.label for judgement in classifier.judge([(case["a"], case["b"]) for case in cases])]
    expected = [case["label"] for case in cases]
    print(f"{len(cases)} pairs")
    for title, labels in PAIR_RELATIONS.items():
        print(f"  {title}:", format_metrics(*([label in labels for label in side] for side in (predicted, expected))))
    for (expected_label, predicted_label), count in sorted(Counter(zip(expected, predicted, strict=True)).items()):
        print(f"    {expected_label} predicted as {predicted_label}: {count}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, default=WEIGHTS_DIRECTORY)
    classifier = LocalClassifier(parser.parse_args().weights)
    turns, pairs = (
        [json.loads(line) for line in (DATA_DIRECTORY / name).read_text().splitlines()]
        for name in ("turns.jsonl", "pairs.jsonl")
    )
    score_turns(classifier, "user turns, active", [t for t in turns if t["role"] == "user"], ACTIVE_CONFIDENCE)
    score_turns(classifier, "agent turns, proposed", [t for t in turns if t["role"] != "user"], PROPOSED_CONFIDENCE)
    score_pairs(classifier, pairs)


if __name__ == "__main__":
    main()
