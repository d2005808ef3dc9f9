"""From a score to each user's best eligible items, ties broken by id.

Candidates are scored exactly. A list is settled once its last item beats the most that any other item could
score, as in Fagin's threshold algorithm. Until then the search goes deeper, and at last scans every item.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from causpref.arrays import DECIMALS, Floats, Mask, Rows
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.index import DEPTHS, Tuning

ROUNDING = 2e-5  # single precision cannot order scores closer than this, relative to their size
_MOST_TIES = 4096  # beyond this many near-ties, the first by id stand for the rest
_CHUNK = 65_536


class Candidates(NamedTuple):
    rows: Rows  # [users, items], padded with -1
    ceiling: Floats  # [users]: no other trained item is worth more


class Scores(Protocol):
    slack: float

    def values(self, rows: Rows | slice) -> Floats: ...
    def candidates(self, depth: int) -> Candidates: ...


class Ranking(NamedTuple):
    rows: Rows  # [users, up to k], best first
    scores: Floats  # −∞ where a user has run out of items
    settled: Mask  # [users]


@dataclass(frozen=True)
class Ranker:
    catalogue: Catalogue
    breadth: int = 1  # about how many items the terms offer for each unit of depth

    def depths(self, tuning: Tuning | None, eligible: Eligibility, k: int) -> list[int | None]:
        """How deep each attempt searches. The last is None, a scan, which settles every list."""
        depths: list[int | None] = []
        if tuning is not None and eligible.candidates is None:
            # An overfetch was tuned on lists of ten, so a shorter list fetches as many.
            depth = 1 + (k if tuning.overfetch == 1 else math.ceil(max(k, 11) * tuning.overfetch))
            depth *= 3 if eligible.excluded else 1
            if eligible.passing is not None:
                depth = int(depth * 1.25 * eligible.size / max(int(np.count_nonzero(eligible.passing)), 1))
            while depth <= min(DEPTHS[-1], self.catalogue.split // self.breadth):
                depths.append(depth)
                depth *= 4
        return [*depths, None]

    def top(self, scores: Scores, tuning: Tuning | None, eligible: Eligibility, k: int) -> Ranking:
        """The best k for all the users. Without a `tuning`, by a scan."""
        for depth in self.depths(tuning, eligible, k):
            if (ranking := self.attempt(scores, eligible, k, depth)).settled.all():
                break
        return ranking

    def attempt(self, scores: Scores, eligible: Eligibility, k: int, depth: int | None) -> Ranking:
        if depth is None:
            rows, values = self._order(scores, eligible, self._scan(scores, eligible, eligible.rows(), k), k)
            return Ranking(rows, values, np.ones(len(rows), bool))
        rows, ceiling = scores.candidates(depth)
        if len(self.catalogue.posted):
            posted = self._scan(scores, eligible, eligible.rows(self.catalogue.split), k)
            rows = np.hstack([np.where(rows < self.catalogue.split, rows, -1), posted])
        rows, values = self._order(scores, eligible, rows, k)
        return Ranking(rows, values, values[:, -1] > ceiling + _margin(ceiling))

    def rank(self, scores: Scores, eligible: Eligibility, row: int, score: float) -> int | None:
        """For one user, the place of an item with this score among all the eligible ones, from 1."""
        rows, margin = eligible.rows(), _margin(np.array(score)) + scores.slack
        if row not in rows or row in eligible.excluded.get(0, ()):
            return None
        (rough,), own_place = self._rough(scores, eligible, rows), self.catalogue.id_order(np.array([row]))
        ahead, near = np.count_nonzero(rough > score + margin), rows[np.abs(rough - score) <= margin]
        for part in np.array_split(near, len(near) // _CHUNK + 1):
            (exact,) = scores.values(part[None]).round(DECIMALS)
            ahead += np.count_nonzero(
                (exact > score) | (exact == score) & (self.catalogue.id_order(part) < own_place)
            )
        return int(ahead) + 1

    def _order(self, scores: Scores, eligible: Eligibility, rows: Rows, k: int) -> tuple[Rows, Floats]:
        """The best k of each user's rows, by their scores in double precision."""
        values = scores.values(rows).round(DECIMALS)
        values[eligible.bars(rows)] = -np.inf
        best = np.lexsort((self.catalogue.id_order(rows), -values))[:, :k]
        if len(rows) > 1:
            best += np.arange(len(rows))[:, None] * rows.shape[1]
        return rows.take(best), values.take(best)

    def _scan(self, scores: Scores, eligible: Eligibility, rows: Rows, k: int) -> Rows:
        """[users, a few]: of ascending rows, those that may be among each user's best k."""
        rough = self._rough(scores, eligible, rows)
        if len(rows) <= k:
            return np.tile(rows, (len(rough), 1))
        last = np.partition(rough, -k)[:, -k, None].clip(-1e30)
        near = rough >= (last - _margin(last) - 2 * scores.slack).astype(rough.dtype)
        if len(near) == 1 and len(places := np.flatnonzero(near)) <= k + _MOST_TIES:
            return rows[places][None]
        if (counts := np.count_nonzero(near, axis=1)).max() > k + _MOST_TIES:
            tied, cut = (
                near & (np.abs(rough - last) <= _margin(last)),
                np.searchsorted(rows, self.catalogue.split),
            )
            near &= ~tied | (np.hstack([tied[:, :cut].cumsum(1), tied[:, cut:].cumsum(1)]) <= k)
            counts = np.count_nonzero(near, axis=1)
        found = np.full((len(rough), counts.max()), -1)
        found[np.arange(found.shape[1]) < counts[:, None]] = rows[np.flatnonzero(near) % len(rows)]
        return found

    def _rough(self, scores: Scores, eligible: Eligibility, rows: Rows) -> Floats:
        """[users, rows]: single-precision scores of ascending rows, a chunk at a time."""
        if not len(rows):
            return scores.values(slice(0, 0))
        parts = []
        for start in range(0, len(rows), _CHUNK):
            part = rows[start : start + _CHUNK]
            first, stop = int(part[0]), int(part[-1]) + 1
            if stop - first > 2 * len(part):
                parts.append(scores.values(part))
            else:  # scoring the gaps too is cheaper than gathering
                values = scores.values(slice(first, stop))
                parts.append(values if stop - first == len(part) else values.take(part - first, 1))
        rough = parts[0] if len(parts) == 1 else np.hstack(parts)
        eligible.exclude(rows, rough)
        return rough


def _margin(scores: Floats) -> Floats:
    margin: Floats = ROUNDING * np.maximum(np.abs(scores), 1)
    return margin
