"""Lists that lead from a user's few items, the sources, to the items that each one raises."""

from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.compiled import Doubles, Ints, Singles2, WrittenDoubles2, kernel
from causpref.distinct import Distinct, numbered, slot_of


class Links(NamedTuple):
    """A list for each trained item, as in a compressed sparse matrix."""

    starts: Rows
    targets: Rows
    weights: Floats  # [links, kinds], in single precision

    def spread(self, sources: Rows, signs: Floats) -> tuple[Distinct, Floats]:
        """The targets of some lists, and the signed sums of their weights [kinds, targets]."""
        table, targets, sums = _spread(*self, sources, signs)
        return Distinct(table, targets), sums

    def add_shares(self, shares: Floats, targets: Rows, sources: Rows, signs: Floats, values: Floats) -> None:
        """Deal each target's value out among the sources [targets, sources], by the first kind of weight."""
        _add_shares(shares, *self, targets, sources, signs, values)


@kernel
def _spread(
    starts: Ints, targets: Ints, weights: Singles2, sources: Ints, signs: Doubles
) -> tuple[Rows, Rows, Floats]:
    count = 0
    for source in sources:
        count += starts[source + 1] - starts[source]
    reached, count = np.empty(count, np.int64), 0
    for source in sources:
        for link in range(starts[source], starts[source + 1]):
            reached[count] = targets[link]
            count += 1
    table, keys, places = numbered(reached)
    sums, count = np.zeros((weights.shape[1], len(keys))), 0
    for n in range(len(sources)):
        for link in range(starts[sources[n]], starts[sources[n] + 1]):
            for kind in range(len(sums)):
                sums[kind, places[count]] += signs[n] * weights[link, kind]
            count += 1
    return table, keys, sums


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
    (table, keys, _), sizes = numbered(asked), np.zeros(len(asked))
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
