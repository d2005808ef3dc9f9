"""Items like a given one: those that the same users choose, and those that resemble it."""

import numpy as np

from causpref.arrays import DECIMALS, Floats, Weights, section
from causpref.data.cleaning import category_key
from causpref.data.words import unpacked
from causpref.responses import Notice, ScoredItem
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.filters import Alternatives, Condition
from causpref.retrieval.resemblance import resemblance


class Similarity:
    """A checkpoint without `weights` has the cosine of the items' vectors, leaving out the item bias."""

    def __init__(self, weights: Weights, items: int) -> None:
        self._weights = weights.get("weights")
        self._together = unpacked(section(weights, "together"), items) if weights else None

    def most_similar(
        self, catalogue: Catalogue, row: int, eligible: Eligibility, k: int
    ) -> tuple[list[ScoredItem], list[Notice]]:
        scores = _cosines(catalogue, row) if self._weights is None else self._scores(catalogue, row)
        scores[row] = 0
        if self._weights is None or scores.any():
            return _best(catalogue, scores, row, eligible, k), []
        message = (
            "Nothing is known that makes another item like this one: no user has chosen both, and they "
            "share no word or feature. Give it features or a description, or show popular items instead."
        )
        return [], [Notice(code="nothing_known", field="item_id", message=message)]

    def _scores(self, catalogue: Catalogue, row: int) -> Floats:
        assert self._weights is not None and self._together is not None
        weights = self._weights
        segments = catalogue.segments
        segment = catalogue.segment_of(row)
        place = row - segment.start
        agreements = np.hstack([part.traits.agreements(segment.traits, place) for part in segments])
        if catalogue.label and not segment.traits.words[[place]].nnz:  # the same label still agrees
            (label,) = catalogue.values(catalogue.label, np.array([row]))
            agreements[-1] = catalogue.passing(_labelled(catalogue, label)) if label else 0
        scores = resemblance(agreements, weights)
        (trained,) = catalogue.trained_rows(np.array([row]))
        if trained < 0 or not (together := self._together[[trained]]).nnz:
            return scores / max(float(weights.sum()), 1e-9)
        scores[catalogue.current_rows(together.indices)] += together.data
        return scores / (1 + float(weights.sum()))


def _labelled(catalogue: Catalogue, label: str) -> Alternatives:
    return ((Condition(catalogue.label or "", "eq", (category_key(label),)),),)


def _cosines(catalogue: Catalogue, row: int) -> Floats:
    target = catalogue.vectors(np.array([row]))[0].astype(np.float32)
    target[-1] = 0
    target /= max(float(np.linalg.norm(target)), 1e-12)
    return np.concatenate([part.vectors @ target / part.lengths for part in catalogue.segments])


def _best(catalogue: Catalogue, scores: Floats, row: int, eligible: Eligibility, k: int) -> list[ScoredItem]:
    rows = eligible.rows()
    rows = rows[~np.isin(rows, [row, *eligible.excluded.get(0, ())])]
    scores = scores[rows].astype(np.float64).round(DECIMALS - 1)
    if len(rows) > k:
        last = np.partition(scores, -k)[-k]
        tied = np.flatnonzero(scores == last)  # each segment is in the order of its ids
        firsts = [tied[rows[tied] >= segment.start][:k] for segment in catalogue.segments]
        near = np.union1d(np.flatnonzero(scores > last), np.concatenate(firsts))
        rows = rows[near]
        scores = scores[near]
    found = zip(catalogue.ids(rows), catalogue.values(catalogue.label, rows), scores.tolist(), strict=True)
    items = [ScoredItem(item_id=item, label=label, score=score) for item, label, score in found]
    return sorted(items, key=lambda item: (-item["score"], item["item_id"]))[:k]
