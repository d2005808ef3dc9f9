"""Substitutes for an item: those of its kind, and among them those that the same users choose."""

import numpy as np

from causpref.arrays import DECIMALS, Floats, Rows, Weights, section, unpack_sparse
from causpref.data.cleaning import category_key
from causpref.responses import Notice
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.filters import Condition
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.resemblance import resemblance
from causpref.retrieval.segment import Segment

_EMPHASIS = 2.0  # an item whose features give a lift of L counts for 1 + _EMPHASIS × L² times as much
_BY_FEATURES_ALONE = 0.3  # what an item counts for without shared users, beside the closest neighbour's 1
_UNTRIED_DISCOUNT = 0.2  # among equally alike items, the better known come first

NOTHING_KNOWN = Notice(
    code="nothing_known",
    field="item_id",
    message="Nothing is known that makes another item like this one: no user has chosen both, and they "
    "share no word or feature. Give it features or a description, or show popular items instead.",
)


class Similarity:
    """What training stored decides the formula, so that a checkpoint keeps the scores that it gave."""

    def __init__(self, weights: Weights, items: int) -> None:
        self._lifts = weights.get("lifts")  # from format 3
        self._weights = weights.get("weights")  # from format 2
        self._together = unpack_sparse(section(weights, "together"), items) if weights else None

    def scores(self, catalogue: Catalogue, row: int) -> Floats | None:
        """[items]: how like the item at `row` each is, at most 1. None if nothing is like it."""
        if self._lifts is not None:
            scores = self._substitutes(catalogue, row, self._lifts)
        elif self._weights is not None:
            scores = self._weighted_sum(catalogue, row, self._weights)
        else:
            return _cosines(catalogue, row).astype(np.float64).round(DECIMALS - 1)
        scores[row] = 0
        return scores.astype(np.float64).round(DECIMALS - 1) if scores.any() else None

    def _substitutes(self, catalogue: Catalogue, row: int, lifts: Floats) -> Floats:
        """Features multiply what shared users say, so the more telling a column is, the more it decides."""
        by_features = _EMPHASIS * resemblance(_agreements(catalogue, row), lifts) ** 2
        discount = _UNTRIED_DISCOUNT * (1 - catalogue.confidence(slice(0, catalogue.size)))
        scores = _BY_FEATURES_ALONE * (1 - discount) * by_features
        most_by_features = _EMPHASIS * float(lifts.sum()) ** 2
        most = _BY_FEATURES_ALONE * most_by_features
        neighbours, correlations = self._neighbours(catalogue, row)
        if len(neighbours):
            scores[neighbours] += correlations / correlations.max() * (1 + by_features[neighbours])
            most += 1 + most_by_features
        scaled: Floats = np.log1p(scores) / max(np.log1p(most), 1e-9)
        return scaled

    def _weighted_sum(self, catalogue: Catalogue, row: int, weights: Floats) -> Floats:
        scores = resemblance(_agreements(catalogue, row), weights)
        neighbours, cosines = self._neighbours(catalogue, row)
        if not len(neighbours):
            return scores / max(float(weights.sum()), 1e-9)
        scores[neighbours] += cosines
        return scores / (1 + float(weights.sum()))

    def _neighbours(self, catalogue: Catalogue, row: int) -> tuple[Rows, Floats]:
        """The rows of the items that this one's users choose too, and the strength of each."""
        (serial,) = catalogue.serials(np.array([row]))
        if self._together is None or serial >= catalogue.split:
            return np.zeros(0, np.int64), np.zeros(0)
        stored = self._together[[serial]]
        return catalogue.current_rows(stored.indices), stored.data


class KnownScores:
    """One user's scores for all the items, worked out already, in the shape that the ranker scans."""

    error_bound = 0.0

    def __init__(self, scores: Floats) -> None:
        self._scores = scores

    def values(self, rows: Rows | slice) -> Floats:
        return np.array(self._scores[rows], ndmin=2)

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        return Candidates(np.arange(segment.start, segment.stop)[None], np.array([-np.inf]))


def _agreements(catalogue: Catalogue, row: int) -> Floats:
    """[features + 1, items]. If the item has no known words, the same label counts as agreeing in them."""
    home = catalogue.segment_of(row)
    index = row - home.start
    agreements = np.hstack([segment.traits.agreements(home.traits, index) for segment in catalogue.segments])
    if catalogue.label and not home.traits.words[[index]].nnz:
        (label,) = catalogue.values(catalogue.label, np.array([row]))
        same_label = Condition(catalogue.label, "eq", (category_key(label or ""),))
        agreements[-1] = catalogue.passing(((same_label,),)) if label else 0
    return agreements


def _cosines(catalogue: Catalogue, row: int) -> Floats:
    """For format 1: the cosine of the items' vectors, without the item bias."""
    target = catalogue.vectors(np.array([row]))[0].astype(np.float32)
    target[-1] = 0
    target /= max(float(np.linalg.norm(target)), 1e-12)
    return np.concatenate([part.vectors @ target / part.lengths for part in catalogue.segments])
