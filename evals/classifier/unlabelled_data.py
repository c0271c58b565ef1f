"""Select and synthesize the texts that the teachers label for the student."""

import random
from collections.abc import Iterator, Sequence
from itertools import permutations

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

from evals.classifier.invented_data import PairGroup


def splice_sentences(prefixes: Sequence[str], suffixes: Sequence[str], count: int, rng: random.Random) -> Iterator[str]:
    """Yield the start of one sentence joined to the end of another, at a shared word where there is one.

    The results vary the wording of an instruction independently of its subject, so many are near the decision boundary.
    """
    for _ in range(count):
        first = rng.choice(prefixes).split()
        cut = rng.randint(1, max(1, len(first) * 2 // 3))
        candidates = [rng.choice(suffixes).split() for _ in range(30)]
        pivot = first[cut - 1]
        second = next((words for words in candidates if pivot in words[:-1]), candidates[0])
        start = second.index(pivot) + 1 if pivot in second[:-1] else rng.randint(0, len(second) // 2)
        yield " ".join(first[:cut] + second[start:])


def find_similar_pairs(texts: Sequence[str], neighbor_count: int) -> Iterator[tuple[str, str]]:
    """Pair each text with its nearest neighbors by TF-IDF, which resemble the candidates of reflection."""
    vectors = TfidfVectorizer(sublinear_tf=True, max_df=0.05).fit_transform(texts)
    search = NearestNeighbors(n_neighbors=neighbor_count, metric="cosine").fit(vectors)
    for text, indexes in zip(texts, search.kneighbors(return_distance=False), strict=True):
        yield from ((texts[index], text) for index in indexes)


def permute_pair_groups(groups: Sequence[PairGroup]) -> Iterator[tuple[str, str]]:
    """Yield every ordered pair of statements about one subject. Most of them have no label."""
    for group in groups:
        yield from permutations([group.earlier, *(text for text, _ in group.later)], 2)
