"""Retrieval and scoring: from a query to the best eligible items, ties broken by id."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.retrieval.catalogue import Catalogue, Segment
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.index import DEPTHS, KINDS, Index, IndexPlan, QueryKind
from causpref.scoring.neumf import DECIMALS, Query, Scorer, damping

ROUNDING = 2e-5  # single precision cannot order scores closer than this, relative to their size
_MOST_TIES = 20_000  # beyond this many near-ties, the first by id stand for the rest
_CHUNK = 65_536


@dataclass(slots=True)
class Scored:
    """Items, best first."""

    rows: Rows
    ids: list[str]
    scores: list[float]
    vectors: Floats


class Ranker:
    def __init__(
        self, catalogue: Catalogue, scorer: Scorer, plan: IndexPlan, indexes: Mapping[str, Index]
    ) -> None:
        self._catalogue, self._scorer, self._plan, self._indexes = catalogue, scorer, plan, indexes

    def retrieve(self, query: Query, kind: QueryKind | None, eligible: Eligibility, k: int) -> Rows:
        """A few rows that hold the best k. Without a `kind`, or where FAISS falls short, by scoring all."""
        if query.popularity == 0 and not query.personal.any():
            return self._first_by_id(eligible.rows(), k)  # every score is zero
        found = None
        if kind in self._plan.tuning and eligible.candidates is None:
            found = self._search(query, kind, eligible, k)
        if found is None:
            return self._best(query, eligible.rows(), k)
        if len(self._catalogue.posted):
            found += self._best(query, eligible.rows(self._catalogue.split), k).tolist()
        return np.array(found)

    def score(self, query: Query, rows: Rows, k: int) -> Scored:
        """The best k of `rows` by the whole scorer, in double precision."""
        vectors = self._catalogue.vectors(rows)
        scores, ids = self._exact_scores(query, rows, vectors).tolist(), self._catalogue.ids(rows)
        best = sorted([(-score, ids[n], n) for n, score in enumerate(scores)])[:k]
        order = [n for _, _, n in best]
        places = np.array(order, np.intp)
        return Scored(
            rows.take(places), [ids[n] for n in order], [scores[n] for n in order], vectors.take(places, 0)
        )

    def rank(self, query: Query, eligible: Eligibility, item: Scored) -> int | None:
        """The place of one scored item among all the eligible ones, from 1."""
        rows, (score,), (item_id,) = eligible.rows(), item.scores, item.ids
        if item.rows[0] not in rows:
            return None
        rough, margin = self._rough_scores(query, rows), ROUNDING * max(1.0, abs(score))
        ahead = int(np.count_nonzero(rough > score + margin))
        near = rows[np.abs(rough - score) <= margin]
        for start in range(0, len(near), _CHUNK):
            part = near[start : start + _CHUNK]
            exact = self._exact_scores(query, part, self._catalogue.vectors(part))
            ahead += int(np.count_nonzero(exact > score))
            ahead += sum(other < item_id for other in self._catalogue.ids(part[exact == score]))
        return ahead + 1

    def _search(self, query: Query, kind: QueryKind, eligible: Eligibility, k: int) -> list[int] | None:
        """Search deeper until enough of the list is eligible and no tie is cut at its end."""
        tuning, trained = self._plan.tuning[kind], self._catalogue.split
        index = self._indexes[KINDS[kind]]
        wanted = math.ceil(k * tuning.overfetch)
        depth = wanted + 1 + min(len(eligible.excluded), 4 * wanted)
        if eligible.passing is not None:
            depth = int(depth * 1.25 * eligible.size / max(int(np.count_nonzero(eligible.passing)), 1))
        while depth <= min(DEPTHS[-1], trained):
            scores, rows = index.search_one(query, depth, tuning)
            found = eligible.keep(rows)
            if len(found) >= wanted and rows[-1] >= 0:
                last = rows.index(found[wanted - 1])
                floor = scores[last] - ROUNDING * max(1.0, abs(scores[last]))
                if scores[-1] < floor:
                    return found[: wanted + sum(score >= floor for score in scores[last + 1 :])]
            depth *= 4
        return None

    def _best(self, query: Query, rows: Rows, k: int) -> Rows:
        if len(rows) <= k:
            return rows
        scores = self._rough_scores(query, rows)
        last = float(np.partition(scores, -k)[-k])
        margin = ROUNDING * max(1.0, abs(last))
        near = rows[np.abs(scores - last) <= margin]
        if len(near) > _MOST_TIES:
            near = self._first_by_id(near, k)
        return np.concatenate([rows[scores > last + margin], near])

    def _first_by_id(self, rows: Rows, k: int) -> Rows:
        """Of ascending rows, some that hold the k with the first ids."""
        cut = int(np.searchsorted(rows, self._catalogue.split))
        return np.concatenate([rows[:cut][:k], rows[cut:][:k]])

    def _exact_scores(self, query: Query, rows: Rows, vectors: Floats) -> Floats:
        features = self._catalogue.features(rows) if self._scorer.has_mlp else None
        evidence = self._catalogue.evidence(rows) if query.popularity < 1 else None
        return self._combine(query, vectors, features, evidence).round(DECIMALS)

    def _rough_scores(self, query: Query, rows: Rows) -> Floats:
        """Single-precision scores of ascending rows, a chunk at a time."""
        catalogue = self._catalogue
        cut = int(np.searchsorted(rows, catalogue.split))
        parts = [
            self._segment_scores(query, segment, own[start : start + _CHUNK])
            for segment, own in (
                (catalogue.trained, rows[:cut]),
                (catalogue.posted, rows[cut:] - catalogue.split),
            )
            for start in range(0, len(own), _CHUNK)
        ]
        return np.concatenate(parts)

    def _segment_scores(self, query: Query, segment: Segment, rows: Rows) -> Floats:
        dense = rows[-1] - rows[0] < 2 * len(rows)  # then scoring the gaps too is cheaper than gathering
        where = slice(rows[0], rows[-1] + 1) if dense else rows
        features = segment.features[where] if self._scorer.has_mlp else None
        evidence = segment.evidence[where] if query.popularity < 1 else None
        scores = self._combine(query, segment.vectors[where], features, evidence)
        return scores[rows - rows[0]] if dense else scores

    def _combine(
        self, query: Query, vectors: Floats, features: Floats | None, evidence: Floats | None
    ) -> Floats:
        if features is None and evidence is None:
            return vectors @ (query.popularity * query.general + query.personal).astype(
                vectors.dtype, copy=False
            )
        general, personal = self._scorer.parts(query, vectors, features)
        if evidence is not None:
            personal = personal * damping(evidence, query.popularity)
        return query.popularity * general + personal
