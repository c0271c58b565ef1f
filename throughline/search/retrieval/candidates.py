"""Selects the passages to score for a query, using its rarest terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from throughline.db.session import Session
from throughline.search.indexing.passages import PASSAGE_KINDS
from throughline.search.retrieval.corpus import FloatArray, SearchCorpus
from throughline.search.retrieval.hits import PASSAGE_REF_FIELDS
from throughline.search.retrieval.query import Query, build_phrase_pattern, get_term_forms
from throughline.text.tokenizer import hash_term, tokenize_text

_MAX_TERM_COUNT = 32
# Terms select candidates, rarest first, until about this many passages are expected.
_CANDIDATE_BUDGET = 2000
# Below this many candidates, more frequent terms are fetched too.
_MIN_CANDIDATE_COUNT = 200
# A few large conversations can fill a fetch. It is then repeated without them, up to this many fetches in total.
_MAX_FETCH_COUNT = 5
# Upper bound on the share of passages that contain a term absent from `common_terms`.
_UNCOMMON_SHARE = 0.0001
_HEADER_DTYPE = np.dtype([*PASSAGE_REF_FIELDS, ("kind", ">i4"), ("length", ">i4")])


@dataclass(frozen=True)
class Candidates:
    """Term counts, with one row per passage in message order and one column per term."""

    terms: list[str]
    headers: NDArray[np.void]
    counts: FloatArray
    # Per term: the number of corpus passages that contain it. An estimate unless all were fetched.
    passage_frequencies: FloatArray


def select_candidates(db: Session, corpus: SearchCorpus, query: Query, limit: int) -> Candidates:
    """Fetch the passages to score for `query`, rarest terms first, until there are enough for `limit` hits."""
    shares = get_common_term_shares(db, [form for term in query.terms for form in get_term_forms(term)])
    share_by_term = {term: sum(shares.get(form, 0) for form in get_term_forms(term)) for term in query.terms}
    terms = sorted(query.terms, key=share_by_term.__getitem__)[:_MAX_TERM_COUNT]
    expected_counts = np.array([share_by_term[term] for term in terms]) * corpus.passage_counts.sum()
    budget = max(_CANDIDATE_BUDGET, 20 * limit)
    headers, counts = np.zeros(0, _HEADER_DTYPE), np.zeros((0, len(terms)))
    for primary, secondary in _plan_fetches(
        query, terms, expected_counts + _UNCOMMON_SHARE * corpus.passage_counts.sum(), budget
    ):
        # Allow for an underestimate, so that every passage of a rare term is fetched.
        fetch_limit = 4 * budget if expected_counts[primary].sum() <= budget else budget
        primary_terms, secondary_terms = ([terms[index] for index in indices] for indices in (primary, secondary))
        seen_ids: list[str] = []
        for _ in range(_MAX_FETCH_COUNT):
            fetched, fetched_counts = fetch_passages(
                db, corpus, primary_terms, fetch_limit, secondary_terms, query.phrases, terms, seen_ids
            )
            headers, counts = (
                np.concatenate([headers, fetched], dtype=_HEADER_DTYPE),
                np.concatenate([counts, fetched_counts]),
            )
            is_filtered = seen_ids or secondary or query.phrases or corpus.filters.excludes_passages
            if len(fetched) < fetch_limit and not is_filtered:
                expected_counts[primary] = 0
            seen_ids += [raw_id.decode() for raw_id in set(fetched["id"].tolist())]
            if len(fetched) < fetch_limit or len(seen_ids) >= limit:
                break
        if len(headers) >= max(_MIN_CANDIDATE_COUNT, 10 * limit):
            break
    # Big-endian fields sort correctly as raw bytes.
    _, unique_indices = np.unique(headers.view(f"S{_HEADER_DTYPE.itemsize}"), return_index=True)
    unique_indices = unique_indices[corpus.find_indices(headers["id"][unique_indices])[1]]
    return Candidates(
        terms,
        headers[unique_indices],
        counts[unique_indices],
        np.maximum(np.count_nonzero(counts[unique_indices], axis=0), expected_counts),
    )


def get_common_term_shares(db: Session, terms: Sequence[str]) -> dict[str, float]:
    """Return the share of all passages that contain each term; terms absent from `common_terms` are omitted."""
    by_id = {hash_term(term): term for term in terms}
    rows = db.fetch_named("SELECT term, share FROM common_terms WHERE term = ANY (%b::int[])", [list(by_id)])
    return {by_id[row.term]: row.share for row in rows}


def fetch_passages(
    db: Session,
    corpus: SearchCorpus,
    primary_terms: Sequence[str],
    limit: int,
    secondary_terms: Sequence[str] = (),
    phrases: Sequence[str] = (),
    counted_terms: Sequence[str] = (),
    excluded_ids: Sequence[str] = (),
) -> tuple[NDArray[np.void], FloatArray]:
    """Fetch passages that contain one of `primary_terms`, one of `secondary_terms` and all `phrases`.

    Returns their headers and their counts of each of `counted_terms`.
    """
    query = t"""
        SELECT * FROM find_keyword_candidates(
            {corpus.filter_sql:q}, {len(corpus.ids)}::int, {int(corpus.passage_counts.sum())}::bigint,
            {_hash_term_forms(primary_terms) or None:b}::int[],
            {_hash_term_forms(secondary_terms) or None:b}::int[], {list(map(build_phrase_pattern, phrases)) or None},
            {_hash_term_forms(counted_terms):b}::int[], {limit}, {list(PASSAGE_KINDS)}, {list(excluded_ids) or None})
    """
    [packed] = db.fetch_named(query, binary=True)
    headers = np.frombuffer(packed.headers, _HEADER_DTYPE)
    form_to_term = np.repeat(np.eye(len(counted_terms)), [len(get_term_forms(term)) for term in counted_terms], axis=0)
    return headers, np.frombuffer(packed.counts, np.uint8).reshape(len(headers), len(form_to_term)) @ form_to_term


def _hash_term_forms(terms: Sequence[str]) -> list[int]:
    return [hash_term(form) for term in terms for form in get_term_forms(term)]


def _plan_fetches(
    query: Query, terms: list[str], expected_counts: FloatArray, budget: int
) -> list[tuple[list[int], list[int]]]:
    """Return the primary and secondary term indices of each fetch, in order. `terms` is sorted rarest first."""
    if query.phrases:
        required = {term for phrase in query.phrases for term in tokenize_text(phrase, as_query=True)}
        rarest = [index for index, term in enumerate(terms) if term in required]
        # A quoted word may be so common that its passages would fill the budget, so try rarer terms first.
        rarer = [index for index in range(min(rarest, default=0)) if expected_counts[index] <= budget]
        return [*([(rarer, rarest[:1])] if rarer else []), (rarest[:1], rarest[1:2])]
    if not terms:
        return [([], [])] if query.dates else []
    in_budget_count = int(np.searchsorted(np.cumsum(expected_counts), budget, side="right"))
    remaining = list(range(in_budget_count, len(terms)))
    rounds = [(list(range(in_budget_count)), list[int]())] if in_budget_count else []
    if len(remaining) > 1 and expected_counts[remaining[0]] > budget:
        rounds.append((remaining[:1], remaining[1:3]))
    return rounds + [([index], []) for index in remaining[:3]]
