"""Finds lines of instruction files that conflict with current memories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from throughline.continuity.codebase.checkouts import Checkout
from throughline.continuity.rules.service import (
    find_rules_section,
    format_rule_line,
    list_rules,
    read_instructions,
    resolve_instruction_file,
)
from throughline.db.session import Session
from throughline.errors import NotFoundError
from throughline.memory.embeddings import unpack_vectors
from throughline.memory.queries import list_memory_history, load_memories
from throughline.memory.reflection.candidates import Statement
from throughline.memory.reflection.comparison import ReflectionModels
from throughline.memory.reflection.labels import label_pairs
from throughline.memory.schemas import Memory
from throughline.privacy.sanitize import sanitize_text
from throughline.search.retrieval.text_ranking import count_terms, rank_texts
from throughline.text.sentences import split_sentences

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", "GEMINI.md")
_NEIGHBOR_COUNT = 2
_MIN_SIMILARITY = 0.3

# A line of a file must not confirm itself.
_CLAIMS = """
    SELECT m.id, m.text, m.category, status = 'active' AS is_active, vector_send(v.embedding) AS vector
    FROM memory_chunks m LEFT JOIN memory_vectors v ON v.memory_id = m.id AND v.model = %(model)s
    WHERE category NOT IN ('fix', 'dead_end', 'moment')
      AND (status = 'superseded' OR status = 'active' AND coalesce(expires_at > now(), true))
      AND (extractor <> 'file' OR approved)
    ORDER BY said_at DESC
"""


@dataclass(frozen=True)
class StaleLine:
    """An outdated line of an instruction file."""

    path: str
    line: int
    text: str
    reason: str
    # The current memory. None for a line in the generated section, which `rule sync` updates.
    memory: Memory | None


@dataclass(frozen=True)
class RuleCheckResult:
    """The files checked and their outdated lines."""

    files: list[str]
    findings: list[StaleLine]


def check_instruction_files(
    db: Session, checkout: Checkout, models: ReflectionModels, files: Sequence[str] = ()
) -> RuleCheckResult:
    """Find outdated lines in `files`, by default the `INSTRUCTION_FILES` that exist."""
    default_paths = (checkout.resolve_path(str(checkout.root / name)) for name in INSTRUCTION_FILES)
    targets = [resolve_instruction_file(checkout, name) for name in files] or [
        real_path for real_path in default_paths if real_path and real_path.exists()
    ]
    findings: list[StaleLine] = []
    for real_path in dict.fromkeys(targets):
        if not real_path.exists():
            raise NotFoundError(f"{real_path} does not exist.")
        findings += sorted(
            _find_stale_lines(db, real_path, checkout.to_relative_path(real_path), models), key=lambda stale: stale.line
        )
    return RuleCheckResult(list(dict.fromkeys(map(checkout.to_relative_path, targets))), findings)


def _find_stale_lines(db: Session, real_path: Path, path: str, models: ReflectionModels) -> Iterator[StaleLine]:
    data = read_instructions(real_path)
    start, stop = find_rules_section(data, real_path) or (0, 0)
    current_lines = {format_rule_line(rule) for rule in list_rules(db)}
    section = data[start:stop].decode(errors="replace").split("\n")
    for number, line in enumerate(map(str.rstrip, section), data.count(b"\n", 0, start) + 1):
        if line.startswith("- ") and line not in current_lines:
            yield StaleLine(path, number, sanitize_text(line[2:]), "is no longer a rule; `rule sync` removes it", None)
    text = (data[:start] + b"\n" * (len(section) - 1) + data[stop:]).decode("utf-8-sig", "replace")
    sentences = split_sentences(text)
    sentence_texts = [sanitize_text(sentence.text) for sentence in sentences]
    for index, (reason, memory) in _find_conflicts(db, sentence_texts, models).items():
        yield StaleLine(path, text.count("\n", 0, sentences[index].start) + 1, sentence_texts[index], reason, memory)


def _find_conflicts(db: Session, sentences: list[str], models: ReflectionModels) -> dict[int, tuple[str, Memory]]:
    """Map the index of each stale sentence to a reason and the current memory.

    A sentence is stale if it duplicates a superseded memory or conflicts with an active one, and duplicates no
    active one.
    """
    claims = db.fetch_named(_CLAIMS, {"model": models.space})
    if not claims or not sentences:
        return {}
    pairs = sorted(
        _find_candidate_pairs(sentences, [claim.text for claim in claims], [claim.vector for claim in claims], models)
    )
    statements = [Statement(claim.id, claim.text, claim.category, None) for claim in claims]
    labels = label_pairs(
        models.judge,
        [
            (Statement("", sentences[sentence_index], "rule", None), statements[claim_index])
            for sentence_index, claim_index in pairs
        ],
    )
    conflicts, confirmed = {}, set()
    for (index, claim_index), pair_label in sorted(
        zip(pairs, labels, strict=True), key=lambda item: item[1].confidence
    ):
        claim = claims[claim_index]
        if claim.is_active and pair_label.label == "duplicate":
            confirmed.add(index)
        elif claim.is_active and pair_label.label in ("conflict", "change"):
            conflicts[index] = ("conflicts with", load_memories(db, [claim.id])[0])
        elif pair_label.label == "duplicate":
            for successor in list_memory_history(db, claim.id):
                if successor.status == "active":
                    conflicts[index] = ("was replaced by", successor)
    return {index: conflict for index, conflict in conflicts.items() if index not in confirmed}


def _find_candidate_pairs(
    sentences: list[str], claims: list[str], vectors: list[bytes | None], models: ReflectionModels
) -> set[tuple[int, int]]:
    """Pair each sentence with its nearest claims by BM25 and by embedding similarity."""
    terms = [count_terms(claim) for claim in claims]
    pairs = {
        (sentence_index, claim_index)
        for sentence_index, sentence in enumerate(sentences)
        for claim_index, _ in rank_texts(sentence, terms)[:_NEIGHBOR_COUNT]
    }
    if not models.embedder or not any(vectors):
        return pairs
    similarities = models.embedder.embed(sentences) @ unpack_vectors(vectors).T
    pairs |= {
        (sentence_index, int(claim_index))
        for sentence_index, row in enumerate(similarities)
        for claim_index in np.argsort(-row)[:_NEIGHBOR_COUNT]
    }
    return {
        (sentence_index, claim_index)
        for sentence_index, claim_index in pairs
        if not vectors[claim_index] or similarities[sentence_index, claim_index] >= _MIN_SIMILARITY
    }
