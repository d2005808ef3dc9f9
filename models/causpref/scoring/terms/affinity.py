"""Affinity: the same brand, category, city or words as the latest items of a history.

No list of values is learned, so it holds for thousands of values and for items posted a moment ago.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import (
    Codes,
    Doubles,
    Doubles2,
    Ints,
    Singles,
    StridedDoubles2,
    WrittenDoubles2,
    WrittenInts2,
    WrittenSingles2,
    kernel,
)
from causpref.data.columns import SHARED_WORDS
from causpref.data.schema import Schema, TermSpec
from causpref.data.words import NAMED_WORDS, Vocabulary
from causpref.distinct import Distinct, numbered, slot_of
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment, Stacked
from causpref.scoring.terms.base import BASKET, HISTORY, Measure, Users
from causpref.scoring.terms.curves import CurveTerm, summed
from causpref.scoring.terms.item_values import ItemValues
from causpref.scoring.terms.latest import VIEWS, LatestScores, Sources, as_signals, sources_of
from causpref.scoring.terms.sparse import OFFERED, padded

_ALL = VIEWS.index("all")  # the view in which every source has a weight


class _Interests(NamedTuple):
    """The values that some sources have."""

    codes: Distinct
    by_source: Floats  # [codes, sources]: a value's weight in a source, times its rarity
    by_view: Floats  # [codes, VIEWS]
    situation: int


class AffinityTerm(CurveTerm):
    """Two items are alike by the rarity of the values that they share, over the roots of how many each has.

    The spec names one item column, or none for the items' words.
    """

    KIND = "affinity"
    TITLE = "affinity"
    PARENTS = (HISTORY, BASKET)
    READS_BASKET = True
    NEVER_LOWERS = True
    SLOPES: ClassVar = dict.fromkeys(VIEWS, 1.5)

    vocabulary: Vocabulary | None = None

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        term = super().open(spec, schema, weights, catalogue)
        term.vocabulary = schema.vocabulary
        return term

    @classmethod
    def title(cls, spec: TermSpec) -> str:
        return super().title(spec) if spec.item_columns else f"{cls.TITLE} of words"

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self.column = self.spec.item_columns[0] if self.spec.item_columns else None
        self.values: list[ItemValues] = []  # by segment

    def _follow(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        unchanged = {(values.segment, values.earlier): values for values in self.values}
        self.values = []
        earlier = None
        for segment in catalogue.segments:
            earlier = unchanged.get((segment, earlier)) or ItemValues(segment, self.column, earlier)
            self.values.append(earlier)

    def prepare(self, segments: Sequence[Segment]) -> None:
        self.values[0].rarities  # noqa: B018
        for values in self.values:
            if values.segment in segments:
                values.holders  # noqa: B018

    def scores(self, users: Users) -> "AffinityScores | None":
        sources = sources_of(users, self.catalogue)
        if not sources:
            return None
        interests = [self._interests(some, users.situations[some.user]) for some in sources]
        return AffinityScores(self, sources, interests, len(users))

    def _interests(self, sources: Sources, situation: int) -> _Interests:
        cells = [
            _cells(sources.rows, values.segment.start, *_arrays(values.matrix)) for values in self.values
        ]
        every_cell = cells[0] if len(cells) == 1 else np.concatenate(cells)
        table, codes, by_source, by_view = _weigh(every_cell, self.values[0].rarities, sources.views)
        return _Interests(Distinct(table, codes), by_source, by_view, situation)

    def likeness(self, rows: Rows, codes: Distinct, weights: Floats) -> Floats:
        """[weights' columns, rows]: for each item, the sum of the weights [codes, columns] of its values."""
        sums = np.zeros((weights.shape[1], len(rows)))
        for values in self.values:
            if len(values.scored.data):
                _add_by_item(sums, rows, values.segment.start, *_arrays(values.scored), *codes, weights)
        return sums

    def likeness_of_run(self, rows: slice, codes: Distinct, weights: Floats) -> Floats:
        """The same for consecutive rows, reading only the items that have any of the `codes`."""
        sums = np.zeros((weights.shape[1], rows.stop - rows.start))
        for values in self.values:
            segment = values.segment
            if len(values.scored.data) and segment.start < rows.stop and rows.start < segment.stop:
                _add_by_value(sums, rows.start - segment.start, *_arrays(values.holders), codes.rows, weights)
        return sums


def _arrays(matrix: sparse.csr_array) -> tuple[Rows, Rows, Floats]:
    return matrix.indptr, matrix.indices, matrix.data


@kernel
def _cells(rows: Ints, first: int, indptr: Codes, indices: Codes, data: Singles) -> Floats:
    """[entries, 3] of the rows that lie in the segment from `first`: an index in `rows`, a code, a weight."""
    count = 0
    for row in rows:
        if 0 <= row - first < len(indptr) - 1:
            count += indptr[row - first + 1] - indptr[row - first]
    cells = np.empty((count, 3))
    count = 0
    for n in range(len(rows)):
        if 0 <= rows[n] - first < len(indptr) - 1:
            for entry in range(indptr[rows[n] - first], indptr[rows[n] - first + 1]):
                cells[count, 0] = n
                cells[count, 1] = indices[entry]
                cells[count, 2] = data[entry]
                count += 1
    return cells


@kernel
def _weigh(cells: Doubles2, rarities: Doubles, views: Doubles2) -> tuple[Rows, Rows, Floats, Floats]:
    """From `_cells`: the codes that tell anything, `numbered`, and their weights by source and by view."""
    codes = cells[:, 1].astype(np.int64)
    rarity_of_cell = rarities[np.minimum(codes, len(rarities) - 1)]
    (telling,) = rarity_of_cell.nonzero()
    table, distinct_codes, index = numbered(codes[telling])
    by_source = np.zeros((len(distinct_codes), views.shape[1]))
    by_view = np.zeros((len(distinct_codes), len(views)))
    for n, cell in enumerate(telling):
        source = int(cells[cell, 0])
        weight = cells[cell, 2] * rarity_of_cell[cell]
        by_source[index[n], source] = weight
        for view in range(len(views)):
            by_view[index[n], view] += weight * views[view, source]
    return table, distinct_codes, by_source, by_view


@kernel
def _add_by_item(
    sums: WrittenDoubles2,
    rows: Ints,
    first: int,
    indptr: Codes,
    indices: Codes,
    data: Singles,
    table: Codes,
    codes: Ints,
    weights: Doubles2,
) -> None:
    """For the rows that lie in the segment from `first`, whose matrix is [items, values]."""
    for n in range(len(rows)):
        row = rows[n] - first
        if 0 <= row < len(indptr) - 1:
            for entry in range(indptr[row], indptr[row + 1]):
                code = table[slot_of(table, codes, indices[entry])]
                if code >= 0:
                    for column in range(weights.shape[1]):
                        sums[column, n] += data[entry] * weights[code, column]


@kernel
def _add_by_value(
    sums: WrittenDoubles2,
    first: int,
    indptr: Codes,
    indices: Codes,
    data: Singles,
    codes: Ints,
    weights: Doubles2,
) -> None:
    """For a segment's items from the index `first` on. Its matrix is [values, items]."""
    for code in range(len(codes)):
        if codes[code] < len(indptr) - 1:
            for entry in range(indptr[codes[code]], indptr[codes[code] + 1]):
                item = indices[entry] - first
                if 0 <= item < sums.shape[1]:
                    for column in range(weights.shape[1]):
                        sums[column, item] += data[entry] * weights[code, column]


class AffinityScores(LatestScores):
    def __init__(
        self, term: AffinityTerm, sources: list[Sources], interests: list[_Interests], users: int
    ) -> None:
        super().__init__(users)
        self.sources = sources
        self.via = term.column or SHARED_WORDS
        self._term = term
        self._interests = interests

    def add(self, total: Floats, rows: Rows) -> None:
        for index, sources in enumerate(self.sources):
            total[sources.user] += self.values_from(index, rows[sources.user % len(rows)])

    def add_rough(self, total: Floats, rows: slice) -> None:
        """Where an item has one value at most, the curves are read once for each value, not for each item."""
        segments = self._term.values
        if self._term.column is None or any(values.most_values > 1 for values in segments):
            for index, (codes, _, by_view, _) in enumerate(self._interests):
                sums = self._term.likeness_of_run(rows, codes, by_view)
                _add_rough(total, self.sources[index].user, sums, *self._curves(index))
            return
        code_count = max(values.matrix.shape[1] for values in segments)
        item_codes = Stacked([values.only_codes for values in segments])[rows]
        for index, (codes, _, by_view, _) in enumerate(self._interests):
            by_code = np.zeros(code_count + 1, np.float32)  # the last is for an item without a value
            by_code[codes.rows] = _values(by_view.T, *self._curves(index))
            total[self.sources[index].user] += by_code.take(item_codes)

    def values_from(self, index: int, rows: Rows) -> Floats:
        codes, _, by_view, _ = self._interests[index]
        return _values(self._term.likeness(rows, codes, by_view), *self._curves(index))

    def _curves(self, index: int) -> tuple[Floats, Floats, Floats]:
        """The knots, heights and gains for `sources[index]`. Rejected items' gains are negative."""
        curves = self._term.curves
        gains = curves.gains[self._interests[index].situation]
        return curves.knots, curves.heights, gains if self.sources[index].sign > 0 else -gains

    def signals(self, rows: Rows) -> Floats:
        if self.sources[0].sign < 0:
            return np.full((len(VIEWS), len(rows)), np.nan)
        codes, _, by_view, _ = self._interests[0]
        return _signals(self._term.likeness(rows, codes, by_view))

    def ties(self, index: int, rows: Rows) -> Floats:
        codes, by_source, _, _ = self._interests[index]
        return self._term.likeness(rows[self.sources[index].user % len(rows)], codes, by_source).T

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        """All the items that have one of the rarest values. Any other item can have only the rest."""
        values = next(values for values in self._term.values if values.segment is segment)
        starts = values.holders.indptr
        offered: dict[int, Rows] = {}
        upper_bound = np.zeros(self._users)
        for index, sources in enumerate(self.sources):
            if sources.sign < 0:
                continue
            codes, _, by_view, _ = self._interests[index]
            (held,) = (codes.rows < len(starts) - 1).nonzero()
            sizes = starts[codes.rows[held] + 1] - starts[codes.rows[held]]
            rarest_first = np.argsort(sizes)
            fits = sizes[rarest_first].cumsum() <= OFFERED * depth
            rare = codes.rows[held[rarest_first[fits]]].tolist()
            if rare:
                holders = [values.holders.indices[starts[code] : starts[code + 1]] for code in rare]
                offered[sources.user] = np.concatenate(holders).astype(np.int64) + segment.start
            if not fits.all():
                most = _most_likeness(by_view[held[rarest_first[~fits]]], values.most_values)
                upper_bound[sources.user] = _values(most[:, None], *self._curves(index))[0]
        return Candidates(padded(offered, self._users), upper_bound)

    def measure(self, rows: Rows, part: slice) -> Measure | None:
        """The words shared with that part of the sources. A column's value needs no measuring."""
        term = self._term
        if term.column is not None:
            return None
        codes, by_source, _, _ = self._interests[0]
        pulls = by_source[:, part].dot(self.sources[0].weights[part])
        weightiest = np.full((rows.shape[1], NAMED_WORDS), -1)
        for values in term.values:
            starts, held, _ = _arrays(values.scored)
            _find_weightiest(weightiest, rows[0], values.segment.start, starts, held, *codes, pulls)
        assert term.vocabulary is not None
        words = term.vocabulary.words
        by_item = weightiest.tolist()
        return lambda item: [words[code] for code in by_item[item] if code >= 0] or None


@kernel
def _signals(sums: Doubles2) -> Floats:
    return as_signals(sums)


@kernel
def _values(sums: StridedDoubles2, knots: Doubles2, heights: Doubles2, gains: Doubles) -> Floats:
    """[items], from their likeness [VIEWS, items]."""
    return summed(as_signals(sums), knots, heights, gains)


@kernel
def _add_rough(
    total: WrittenSingles2, user: int, sums: Doubles2, knots: Doubles2, heights: Doubles2, gains: Doubles
) -> None:
    """Add `_values` to a user's totals. The curves are read only for the items that are alike at all."""
    (alike,) = sums[_ALL].nonzero()
    signals = np.empty((len(sums), len(alike)))
    for view in range(len(sums)):
        for n in range(len(alike)):
            signals[view, n] = sums[view, alike[n]]
    values = summed(as_signals(signals), knots, heights, gains)
    for n in range(len(alike)):
        total[user, alike[n]] += values[n]


@kernel
def _find_weightiest(
    found: WrittenInts2,
    rows: Ints,
    first: int,
    indptr: Codes,
    indices: Codes,
    table: Codes,
    codes: Ints,
    pulls: Doubles,
) -> None:
    """For the rows that lie in the segment from `first`: their codes that pull most, in that order."""
    for n in range(len(rows)):
        row = rows[n] - first
        for rank in range(found.shape[1] if 0 <= row < len(indptr) - 1 else 0):
            most = 0.0
            for code in indices[indptr[row] : indptr[row + 1]]:
                index = table[slot_of(table, codes, code)]
                if index >= 0 and pulls[index] > most and code not in found[n, :rank]:
                    most = pulls[index]
                    found[n, rank] = code


def _most_likeness(by_view: Floats, most_values: int) -> Floats:
    """[VIEWS]: the greatest sums for an item whose values are among these [codes, VIEWS]."""
    heaviest = -np.sort(-by_view, axis=0)[:most_values]
    counts = np.arange(1, len(heaviest) + 1)[:, None]
    most: Floats = (heaviest.cumsum(0) / np.sqrt(counts)).max(0) * (1 + 1e-6)  # an item's weights are rounded
    return most
