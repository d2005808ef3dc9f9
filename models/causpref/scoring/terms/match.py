"""Match edges: a user's value is also the item's. No list of values is learned, so any value can match."""

from typing import ClassVar

import numpy as np
import polars as pl

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import Codes, Doubles, Doubles2, Ints, Ints2, WrittenDoubles2, kernel
from causpref.data.cleaning import category_key
from causpref.data.columns import Value
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import FEATURE, Attribution, CausalPath, Users, add_scaled, listed_rows
from causpref.scoring.terms.curves import CurveScores, CurveTerm
from causpref.scoring.terms.sparse import OFFERED, padded

_COUNTS = np.r_[np.nan, 1:1000]  # of shared values. None shared is no signal
_NO_GAIN = np.ones((1, 1))


class MatchTerm(CurveTerm):
    KIND = "match"
    TITLE = "match"
    PARENTS = (FEATURE,)
    RELATION: ClassVar = {"sign": "=", "legend": "the same value on both sides", "same_value": True}
    NEVER_LOWERS = True
    SLOPES: ClassVar = {"shared": 1.0}  # how many values

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self.path = CausalPath(FEATURE.kind, self.spec.user_columns[0], self.spec.item_columns[0])
        self.heights = self.curves.heights_at(_COUNTS)
        self.peaks = np.maximum.accumulate(self.heights).tolist()

    def _follow(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        name = self.spec.item_columns[0]
        self.columns = {segment: segment.filterable.categories(name) for segment in catalogue.segments}
        self.cells = [column.by_row for column in self.columns.values()]

    def scores(self, users: Users) -> "MatchScores | None":
        features = users.features
        name = self.path.feature
        if isinstance(features, pl.DataFrame):
            values = features[name].to_list() if name in features.columns else []
        else:
            values = [features.get(name)]
        return MatchScores(self, users, list(map(_keys, values))) if any(values) else None


def _keys(value: Value) -> frozenset[str]:
    parts = value if isinstance(value, list) else [value] if value else []
    return frozenset([category_key(str(part)) for part in parts])


class MatchScores(CurveScores):
    def __init__(self, term: MatchTerm, users: Users, keys: list[frozenset[str]]) -> None:
        super().__init__(len(keys))
        self._term = term
        self._keys = keys
        self._gains = term.curves.gains_of(users)
        width = max(map(len, keys))
        self._codes = [  # in each segment: [users, values], padded with -1
            np.array([[*map(column.code, wanted), *[-1] * (width - len(wanted))] for wanted in keys])
            for column in term.columns.values()
        ]

    def add(self, total: Floats, rows: Rows) -> None:
        self._add(total, rows, self._codes, self._term.heights, self._gains)

    def add_rough(self, total: Floats, rows: slice) -> None:
        """Users who have the same values share the work."""
        by_keys: dict[frozenset[str], Floats] = {}
        for user, keys in enumerate(self._keys):
            if keys not in by_keys:
                values = np.zeros((1, total.shape[1]))
                codes = [in_segment[user, None] for in_segment in self._codes]
                self._add(values, listed_rows(rows), codes, self._term.heights, _NO_GAIN)
                by_keys[keys] = values[0].astype(np.float32)
            add_scaled(total, user, by_keys[keys], self._gains.item(user))

    def signals(self, rows: Rows) -> Floats:
        counts = np.zeros((1, len(rows)))
        self._add(counts, rows[None], self._codes, _COUNTS, _NO_GAIN)
        return counts

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        """All of a user's matches if they are few, and else none."""
        column = self._term.columns[segment]
        peaks = self._term.peaks
        offered = {}
        upper_bound = np.zeros(self._users)
        for user, keys in enumerate(self._keys):
            holders = [column.rows(key) for key in keys]
            if sum(map(len, holders)) > OFFERED * depth:
                upper_bound[user] = peaks[min(len(keys), len(peaks) - 1)] * self._gains.item(user)
            elif holders:
                offered[user] = np.concatenate(holders) + segment.start
        return Candidates(padded(offered, self._users), upper_bound)

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((self._term.path,), self.values(rows)[:, :, None])

    def _add(self, total: Floats, rows: Rows, wanted: list[Rows], table: Floats, gains: Floats) -> None:
        for segment, cells, codes in zip(self._term.columns, self._term.cells, wanted, strict=True):
            _add_by_count(total, rows, segment.start, len(segment), *cells, codes, table, gains)


@kernel
def _add_by_count(
    total: WrittenDoubles2,
    rows: Ints2,
    first: int,
    size: int,
    starts: Ints,
    held: Codes,
    wanted: Ints2,
    table: Doubles,
    gains: Doubles2,
) -> None:
    """Add the table's entry for how many wanted values an item has, if it is in the segment from `first`.

    `starts` says where each item's values begin in `held`, and is empty if each item has just one.
    """
    for user in range(len(total)):
        user_rows = rows[user % len(rows)]
        for n in range(len(user_rows)):
            row = user_rows[n] - first
            shared = 0
            if 0 <= row < size:
                start, stop = (starts[row], starts[row + 1]) if len(starts) else (row, row + 1)
                for cell in range(start, stop):
                    for value in range(wanted.shape[1]):
                        shared += held[cell] == wanted[user, value]
                total[user, n] += gains[user, 0] * table[min(shared, len(table) - 1)]
