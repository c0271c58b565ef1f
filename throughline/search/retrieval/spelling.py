"""Corrects query words that are absent from the corpus to corpus words at edit distance 1."""

import re
from collections import Counter, defaultdict
from string import ascii_lowercase

from throughline.db.session import Session
from throughline.search.retrieval.candidates import Candidates, fetch_passages, get_common_term_shares
from throughline.search.retrieval.corpus import SearchCorpus
from throughline.search.retrieval.hits import read_passages, to_passage_refs
from throughline.search.retrieval.query import Query
from throughline.text.tokenizer import tokenize_text

# Shorter words have too many neighbours at edit distance 1. Identifiers and file names are never corrected.
_CORRECTABLE = re.compile(r"(?<![\w/.-])[A-Za-z][a-z]{4,19}(?![\w/-]|\.\w)")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+")
_MIN_LONG_WORD_LENGTH = 7
_MAX_UNKNOWN_TERM_COUNT = 2
_VERIFIED_PASSAGE_COUNT = 20


def find_spelling_corrections(
    db: Session, corpus: SearchCorpus, query: Query, candidates: Candidates
) -> dict[str, str]:
    """Map each misspelled word in `query` to its correction."""
    unknown = {
        term for term, frequency in zip(candidates.terms, candidates.passage_frequencies, strict=True) if not frequency
    }
    if not unknown or len(unknown) > _MAX_UNKNOWN_TERM_COUNT or query.phrases:
        return {}
    word_by_term = {
        term: word for word in _CORRECTABLE.findall(query.words) for term in tokenize_text(word) if term in unknown
    }
    respellings = {
        word: correction for word in word_by_term.values() if (correction := _find_correction(db, corpus, word.lower()))
    }
    # If most other terms are also absent from the corpus, the query is unrelated rather than misspelled.
    uncorrected_count = len(unknown) - len(respellings)
    return respellings if not uncorrected_count or uncorrected_count < len(candidates.terms) - len(unknown) else {}


def _find_correction(db: Session, corpus: SearchCorpus, word: str) -> str | None:
    # Only term hashes are stored, so generate every single edit and look each one up.
    spellings = defaultdict(list)
    for spelling in _generate_single_edits(word):
        for term in tokenize_text(spelling):
            spellings[term].append(spelling)
    shares = get_common_term_shares(db, list(spellings))
    # Query common terms one at a time, since the index returns every passage that contains them.
    common = [[term] for term in sorted(shares, key=shares.__getitem__, reverse=True)[:2]]
    for terms in filter(None, [*common, [term for term in spellings if term not in shares]]):
        passages = read_passages(db, to_passage_refs(fetch_passages(db, corpus, terms, _VERIFIED_PASSAGE_COUNT)[0]))
        # A non-word can share a stem or hash with a real word, so verify the spelling against the passage text.
        word_counts = Counter(
            token for passage in passages.values() for token in set(map(str.lower, _WORD.findall(passage.text)))
        )
        occurrences = {
            spelling: (word_counts[spelling], word_counts[spelling + "s"] + word_counts[spelling.removesuffix("s")])
            for term in terms
            for spelling in spellings[term]
        }
        if any(map(any, occurrences.values())):
            return max(occurrences, key=occurrences.__getitem__)
    return None


def _generate_single_edits(word: str) -> list[str]:
    """List transpositions, deletions, insertions and substitutions of `word`.

    The first letter is only transposed, and short words get no substitutions: those edits usually produce a
    different valid word.
    """
    splits = [(word[:index], word[index:]) for index in range(len(word) + 1)]
    is_long = len(word) >= _MIN_LONG_WORD_LENGTH
    return [
        *(left + right[1] + right[0] + right[2:] for left, right in splits[:-2]),
        *(left + right[1:] for left, right in splits[1:-1] if is_long or left[-1] == right[0]),
        *(left + letter + right for left, right in splits[1:] for letter in ascii_lowercase),
        *(left + letter + right[1:] for left, right in splits[1:-1] if is_long for letter in ascii_lowercase),
    ]
