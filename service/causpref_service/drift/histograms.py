"""Counts of the values that requests gave, each feature by itself. They hold no id and no value as sent."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from causpref import Recommender
from causpref.data.cleaning import clean
from causpref.data.encoding import NumberEncoding, ScalarEncoding, spans

Counts = NDArray[np.int64]


class HistogramLayout:
    """Where each count lies in one flat list: the requests, then a block for each of a model's features.

    A block holds the requests that gave a value, then one count for each of the encoding's `shares`.
    A category's block ends with the requests that gave only values unknown to the model.
    """

    def __init__(self, recommender: Recommender) -> None:
        self.encodings = recommender.user_encodings()
        widths = [1 + len(e.shares) + (not isinstance(e, NumberEncoding)) for e in self.encodings]
        self.blocks = spans([1, *widths])[1:]
        self.size = 1 + sum(widths)
        columns = {column.name: column for column in recommender.request_columns}
        self._columns = {
            encoding.name: (columns[encoding.name], encoding, block.start)
            for encoding, block in zip(self.encodings, self.blocks, strict=True)
        }

    def count(self, features: Mapping[str, object], counts: list[int]) -> None:
        counts[0] += 1
        for name in features.keys() & self._columns.keys():
            column, encoding, start = self._columns[name]
            try:
                value = clean(column, features[name])
            except ValueError:  # the version that answered read this feature as another type
                continue
            if value is not None:
                counts[start] += 1
                for index in _bins(encoding, value):
                    counts[start + 1 + index] += 1


def _bins(encoding: ScalarEncoding, value: Any) -> list[int]:
    if isinstance(encoding, NumberEncoding):
        return [bisect_right(encoding.knots, value)]
    return encoding.basis_weights(value)[0][:-1] or [len(encoding.values)]
