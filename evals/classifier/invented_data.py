"""Parse the model-labelled turns and pairs about invented projects. README.md describes both formats."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

from throughline.inference.classifier.encoding import CATEGORIES, PAIR_LABELS, Role
from throughline.text.sentences import split_sentences

DATA_DIRECTORY = Path(__file__).parent / "data"
ACCEPTANCE = "accept"
_ANNOTATION = re.compile(r"\[\[(\w+): ?(.*?)\]\](?!\])", re.DOTALL)


class Annotation(NamedTuple):
    start: int
    end: int
    # A category, or ACCEPTANCE.
    label: str


@dataclass
class AnnotatedText:
    text: str
    annotations: list[Annotation]

    def split_sentences(self) -> list[tuple[str, Annotation | None]]:
        """Return each sentence with the annotation that overlaps it."""
        return [
            (
                sentence.text,
                next((a for a in self.annotations if a.start < sentence.end and sentence.start < a.end), None),
            )
            for sentence in split_sentences(self.text)
        ]


@dataclass
class AnnotatedTurn:
    project: str
    role: Role
    message: AnnotatedText
    previous: AnnotatedText


@dataclass
class PairGroup:
    project: str
    earlier: str
    # Each later statement, with its relation to `earlier`.
    later: list[tuple[str, str]] = field(default_factory=list)


def load_turns(pattern: str = "turns-*.txt") -> list[AnnotatedTurn]:
    turns = []
    for project, line in _read_lines(pattern):
        role, _, body = line.partition(" | ")
        if role not in get_args(Role):
            raise ValueError(f"Unknown role {role!r} in line: {line}")
        previous, _, message = body.replace("\\n", "\n").rpartition(" >>> ")
        turns.append(AnnotatedTurn(project, role, _parse_annotations(message), _parse_annotations(previous)))
    return turns


def load_pair_groups(pattern: str = "pairs-*.txt") -> list[PairGroup]:
    groups = []
    for project, line in _read_lines(pattern):
        label, _, later = line.partition(": ")
        if line.startswith("= "):
            groups.append(PairGroup(project, line.removeprefix("= ")))
        elif label in PAIR_LABELS:
            groups[-1].later.append((later, label))
        else:
            raise ValueError(f"Unknown pair label {label!r} in line: {line}")
    return groups


def _read_lines(pattern: str) -> Iterator[tuple[str, str]]:
    """Yield the project and the text of each data line in the files that match `pattern`."""
    for path in sorted(DATA_DIRECTORY.glob(pattern)):
        project = path.stem
        for line in path.read_text().split("\n"):
            if line.startswith("# "):
                project = line.removeprefix("# ")
            elif line.strip():
                yield project, line


def _parse_annotations(source: str) -> AnnotatedText:
    text, annotations, position = "", [], 0
    for match in _ANNOTATION.finditer(source):
        if match[1] not in (*CATEGORIES, ACCEPTANCE):
            raise ValueError(f"Unknown category {match[1]!r} in annotation: {match[0]}")
        text += source[position : match.start()]
        annotations.append(Annotation(len(text), len(text) + len(match[2]), match[1]))
        text += match[2]
        position = match.end()
    return AnnotatedText(text + source[position:], annotations)
