"""From a score to each user's best eligible items, ties broken by id.

Candidates are scored exactly. A list is settled once its last item beats the most that any other item could
score, as in Fagin's threshold algorithm. Until then the search goes deeper, and at last scans every item.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from causpref.arrays import DECIMALS, Floats, Rows
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.index import DEPTHS
from causpref.retrieval.segment import Segment
from causpref.retrieval.selection import ROUNDING, best, shortlist

_MOST_TIES = 4096  # beyond this many near-ties, the first by id stand for the rest
_CHUNK = 65_536
_GATHER_COST = 4  # of scoring a candidate, in items scanned


class Candidates(NamedTuple):
    rows: Rows  # [users, items], padded with -1
    upper_bound: Floats  # [users]: no other item of the segment is worth more


class Scores(Protocol):
    @property
    def error_bound(self) -> float:
        """How far the values of the slices asked for so far may be from the exact ones."""

    def values(self, rows: Rows | slice) -> Floats: ...
    def candidates(self, depth: int, segment: Segment) -> Candidates: ...


class Search(NamedTuple):
    segments: Sequence[Segment] = ()  # those with an index for the query; any other is scanned
    overfetch: float = 1.0
    breadth: int = 1  # about how many items the terms offer for each unit of depth


class Ranking(NamedTuple):
    rows: Rows  # [users, up to k], best first
    scores: Floats  # −∞ where a user has run out of items
    settled: list[bool]  # by user


class Attempt(NamedTuple):
    depth: int
    searched: Sequence[Segment]
    offered: int  # for each user, about how many candidates a searched segment gives
    work: int  # for each user, roughly, in items scanned


class LongSearchError(Exception):
    """The list needs more work than the caller would wait for."""


@dataclass(frozen=True)
class Ranker:
    catalogue: Catalogue
    most_work: float = math.inf  # of one attempt

    def attempts(self, search: Search, eligible: Eligibility, k: int) -> Iterator[Attempt]:
        """The attempts to make in turn. Each searches deeper, and the last scans, which settles any list."""
        size = self.catalogue.size
        if search.segments and eligible.candidates is None:
            depth = _first_depth(search, eligible, k)
            # A segment is scanned if that is cheaper. A first attempt is likely to be the last, so it is
            # counted as if a candidate cost no more than a scanned item.
            candidate_cost = 1
            while depth <= DEPTHS[-1]:
                offered = depth * search.breadth
                searched = [
                    segment for segment in search.segments if candidate_cost * offered <= len(segment)
                ]
                if not searched:
                    break
                scanned = size - sum(map(len, searched))
                yield Attempt(depth, searched, offered, scanned + _GATHER_COST * offered)
                depth = 4 * depth
                candidate_cost = _GATHER_COST
        yield Attempt(0, (), 0, size if eligible.candidates is None else len(eligible.candidates))

    def top(self, scores: Scores, search: Search, eligible: Eligibility, k: int) -> Ranking:
        """The best k for all the users."""
        for attempt in self.attempts(search, eligible, k):
            if attempt.work > self.most_work:
                raise LongSearchError
            ranking = self.attempt(scores, eligible, k, attempt)
            if all(ranking.settled):
                break
        return ranking

    def attempt(self, scores: Scores, eligible: Eligibility, k: int, attempt: Attempt) -> Ranking:
        """Rank the candidates of the searched segments together with the best of a scan of the others."""
        found = []
        upper_bound = None
        done = 0
        size = self.catalogue.size
        for segment in attempt.searched:
            if done < segment.start:
                found.append(self._scan(scores, eligible, eligible.rows(done, segment.start), k))
            rows, most = scores.candidates(attempt.depth, segment)
            found.append(eligible.admitted(rows))
            upper_bound = most if upper_bound is None else np.maximum(upper_bound, most)
            done = segment.stop
        if done < size or not found:
            found.append(self._scan(scores, eligible, eligible.rows(done, size), k))
        rows, values = self._order(scores, found[0] if len(found) == 1 else np.concatenate(found, axis=1), k)
        if upper_bound is None:
            return Ranking(rows, values, [True] * len(rows))
        if values.shape[1] < k:
            return Ranking(rows, values, [False] * len(rows))
        pairs = zip(values[:, -1].tolist(), upper_bound.tolist(), strict=True)
        return Ranking(rows, values, [last > most + _margin(most) for last, most in pairs])

    def rank(self, scores: Scores, eligible: Eligibility, row: int, score: float) -> int | None:
        """For one user, the rank of an item with this score among all the eligible ones, from 1."""
        rows = eligible.rows()
        if row not in rows or row in eligible.excluded.get(0, ()):
            return None
        (rough,) = self._rough(scores, eligible, rows)
        id_order = self.catalogue.id_order(np.array([row]))
        margin = _margin(score) + scores.error_bound
        ahead = np.count_nonzero(rough > score + margin)
        near = rows[np.abs(rough - score) <= margin]
        for part in np.array_split(near, len(near) // _CHUNK + 1):
            (exact,) = scores.values(part[None]).round(DECIMALS)
            ahead += np.count_nonzero(
                (exact > score) | (exact == score) & (self.catalogue.id_order(part) < id_order)
            )
        return int(ahead) + 1

    def _order(self, scores: Scores, rows: Rows, k: int) -> tuple[Rows, Floats]:
        """The best k of each user's rows, by their scores in double precision."""
        if rows.size <= _CHUNK:
            values = scores.values(rows)
        else:
            parts = np.array_split(
                rows, min(rows.size // _CHUNK + 1, rows.shape[1] // _MOST_TIES + 1), axis=1
            )
            values = np.hstack([scores.values(part) for part in parts])
        return best(values, rows, min(k, rows.shape[1]), self.catalogue.split, self.catalogue.posted_order)

    def _scan(self, scores: Scores, eligible: Eligibility, rows: Rows, k: int) -> Rows:
        """[users, a few]: of ascending rows, those that may be among each user's best k."""
        rough = self._rough(scores, eligible, rows)
        found, lasts = shortlist(rough, rows, min(k, len(rows)), scores.error_bound)
        if found.shape[1] > k + _MOST_TIES and not scores.error_bound:
            for user_rows, values, last in zip(found, rough, lasts.tolist(), strict=True):
                tied = values[rows.searchsorted(user_rows)] <= last + _margin(last)
                for segment in self.catalogue.segments:  # each is in the order of its ids
                    in_segment = (segment.start <= user_rows) & (user_rows < segment.stop)
                    user_rows[np.flatnonzero(tied & in_segment)[k:]] = -1
            found = np.sort(found)[:, -np.count_nonzero(found >= 0, axis=1).max() :]
        return found

    def _rough(self, scores: Scores, eligible: Eligibility, rows: Rows) -> Floats:
        """[users, rows]: single-precision scores of ascending rows, a chunk at a time."""
        if not len(rows):
            return scores.values(slice(0, 0)).astype(np.float32)
        parts = []
        for start in range(0, len(rows), _CHUNK):
            part = rows[start : start + _CHUNK]
            first = int(part[0])
            stop = int(part[-1]) + 1
            if stop - first > 2 * len(part):
                parts.append(scores.values(part))
            else:  # scoring the gaps too is cheaper than gathering
                values = scores.values(slice(first, stop))
                parts.append(values if stop - first == len(part) else values.take(part - first, 1))
        rough = np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts), np.float32)
        eligible.exclude(rows, rough)
        return rough


def _first_depth(search: Search, eligible: Eligibility, k: int) -> int:
    """Deep enough that k items are likely to be left after exclusions and filters."""
    # An overfetch was tuned on lists of ten, so a shorter list fetches as many.
    depth = 1 + (k if search.overfetch == 1 else math.ceil(max(k, 11) * search.overfetch))
    most_excluded = max(map(len, eligible.excluded.values()), default=0)
    depth += min(most_excluded, 2 * depth)
    return int(depth * 1.25 / eligible.share) if eligible.share < 1 else depth


def _margin(score: float) -> float:
    """How far apart two scores of this size must be, for single precision to order them."""
    return ROUNDING * max(abs(score), 1)
