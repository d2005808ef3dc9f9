"""Lists that lead from a user's few items, the sources, to the items that each one raises."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref.compiled import Doubles, Ints, Singles2, WrittenDoubles2, kernel
from causpref.distinct import Distinct, numbered, slot_of

ALL = 2**40  # links of a list


class Links(NamedTuple):
    """A list for each source, as in a compressed sparse matrix."""

    starts: Rows
    targets: Rows
    weights: Floats  # [links, kinds], in single precision

    @classmethod
    def of(cls, lists: sparse.csr_array, first: int = 0) -> "Links":
        """From a matrix [sources, targets], whose targets begin at row `first`."""
        weights = lists.data.astype(np.float32)[:, None]
        return cls(lists.indptr.astype(np.int64), lists.indices.astype(np.int64) + first, weights)

    def heaviest_first(self) -> "Links":
        """With each list in the order of its first kind of weight."""
        order = np.concatenate(
            [
                start + np.argsort(-self.weights[start:stop, 0])
                for start, stop in pairwise(self.starts.tolist())
            ]
        )
        return Links(self.starts, self.targets[order], self.weights[order])

    def spread(self, sources: Rows, signs: Floats, most: int = ALL) -> tuple[Distinct, Floats]:
        """The targets of some lists, read up to `most` links, and their signed sums [kinds, targets]."""
        table, targets, sums = _spread(*self, sources, signs, most)
        return Distinct(table, targets), sums

    def between(self, sources: Rows, targets: Rows) -> tuple[Rows, Rows, Floats]:
        """The links from some sources to distinct targets: its place in each, and its first weight."""
        return _between(*self, sources, targets)

    def add_shares(self, shares: Floats, targets: Rows, sources: Rows, signs: Floats, values: Floats) -> None:
        """Deal each target's value out among the sources [targets, sources], by the first kind of weight."""
        _add_shares(shares, *self, targets, sources, signs, values)


@kernel
def _spread(
    starts: Ints, targets: Ints, weights: Singles2, sources: Ints, signs: Doubles, most: int
) -> tuple[Rows, Rows, Floats]:
    count = 0
    for source in sources:
        count += min(starts[source + 1] - starts[source], most)
    reached = np.empty(count, np.int64)
    count = 0
    for source in sources:
        for link in range(starts[source], min(starts[source + 1], starts[source] + most)):
            reached[count] = targets[link]
            count += 1
    table, keys, places = numbered(reached)
    sums = np.zeros((weights.shape[1], len(keys)))
    count = 0
    for n in range(len(sources)):
        for link in range(starts[sources[n]], min(starts[sources[n] + 1], starts[sources[n]] + most)):
            for kind in range(len(sums)):
                sums[kind, places[count]] += signs[n] * weights[link, kind]
            count += 1
    return table, keys, sums


@kernel
def _between(
    starts: Ints, targets: Ints, weights: Singles2, sources: Ints, asked: Ints
) -> tuple[Rows, Rows, Floats]:
    table, keys, _ = numbered(asked)
    count = 0
    for source in sources:
        count += min(starts[source + 1] - starts[source], len(keys))
    places = np.empty((2, count), np.int64)
    found = np.empty(count)
    count = 0
    for n in range(len(sources)):
        for link in range(starts[sources[n]], starts[sources[n] + 1]):
            item = table[slot_of(table, keys, targets[link])]
            if item >= 0:
                places[0, count] = n
                places[1, count] = item
                found[count] = weights[link, 0]
                count += 1
    return places[0, :count], places[1, :count], found[:count]


@kernel
def _add_shares(
    shares: WrittenDoubles2,
    starts: Ints,
    targets: Ints,
    weights: Singles2,
    asked: Ints,
    sources: Ints,
    signs: Doubles,
    values: Doubles,
) -> None:
    """No target is asked about twice."""
    table, keys, _ = numbered(asked)
    sizes = np.zeros(len(asked))
    for n in range(len(sources)):
        for link in range(starts[sources[n]], starts[sources[n] + 1]):
            item = table[slot_of(table, keys, targets[link])]
            if item >= 0:
                shares[item, n] = signs[n] * weights[link, 0]
                sizes[item] += abs(shares[item, n])
    for item in range(len(asked)):
        if sizes[item]:
            for n in range(len(sources)):
                shares[item, n] *= values[item] / sizes[item]
