"""Affinity: the same brand, category, city or words as the latest items of a history.

No list of values is learned, so it holds for thousands of values and for items posted a moment ago.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import Codes, Doubles2, Ints, Singles, kernel
from causpref.data.columns import SHARED_WORDS, Value
from causpref.data.schema import Schema, TermSpec
from causpref.data.words import Vocabulary
from causpref.distinct import Distinct, distinct, slot_of
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment, Stacked
from causpref.scoring.terms.base import BASKET, HISTORY, Users
from causpref.scoring.terms.curves import CurveTerm
from causpref.scoring.terms.item_values import ItemValues
from causpref.scoring.terms.latest import VIEWS, LatestScores, Sources, as_signals, sources_of
from causpref.scoring.terms.sparse import OFFERED, padded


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
        rarities = self.values[0].rarities
        cells = [_cells(sources.rows, *_arrays(values)) for values in self.values]
        source, code, weight = cells[0] if len(cells) == 1 else map(np.concatenate, zip(*cells, strict=True))
        weight = weight * rarities.take(code, mode="clip")
        tells = weight > 0
        codes, index = distinct(code[tells])
        by_source = np.zeros((len(codes.rows), len(sources.rows)))
        by_source[index, source[tells]] = weight[tells]
        return _Interests(codes, by_source, by_source @ sources.views.T, situation)

    def likeness(self, rows: Rows, codes: Distinct, weights: Floats) -> tuple[Rows, Floats]:
        """Of those rows that have any of the `codes`: their indices, and sums [weights' columns, indices]."""
        alike, sums = self._in_every_segment(rows, codes, weights)
        if self.column is not None or not self.catalogue.posted:
            return alike, sums
        # A new item's words are left to the words term, which is fitted to such items.
        is_trained = self.catalogue.serials(rows[alike]) < self.catalogue.split
        return alike[is_trained], np.ascontiguousarray(sums[:, is_trained])

    def _in_every_segment(self, rows: Rows, codes: Distinct, weights: Floats) -> tuple[Rows, Floats]:
        found = [
            _likeness(rows, *_arrays(values), codes.table, codes.rows, weights) for values in self.values
        ]
        if len(found) == 1:
            return found[0]
        # Joining single columns can give an array in column order, which kernels refuse.
        all_sums = np.ascontiguousarray(np.hstack([sums for _, sums in found]))
        return np.concatenate([indices for indices, _ in found]), all_sums


def _arrays(values: ItemValues) -> tuple[int, Rows, Rows, Floats]:
    matrix = values.matrix
    return values.segment.start, matrix.indptr, matrix.indices, matrix.data


@kernel
def _cells(rows: Ints, first: int, indptr: Codes, indices: Codes, data: Singles) -> tuple[Rows, Rows, Floats]:
    """For the rows that lie in the segment from `first`: each entry's index in `rows`, code and weight."""
    count = 0
    for row in rows:
        if 0 <= row - first < len(indptr) - 1:
            count += indptr[row - first + 1] - indptr[row - first]
    sources = np.empty(count, np.int64)
    codes = np.empty(count, np.int64)
    weights = np.empty(count)
    count = 0
    for n in range(len(rows)):
        if 0 <= rows[n] - first < len(indptr) - 1:
            for entry in range(indptr[rows[n] - first], indptr[rows[n] - first + 1]):
                sources[count] = n
                codes[count] = indices[entry]
                weights[count] = data[entry]
                count += 1
    return sources, codes, weights


@kernel
def _likeness(
    rows: Ints,
    first: int,
    indptr: Codes,
    indices: Codes,
    data: Singles,
    table: Ints,
    codes: Ints,
    weights: Doubles2,
) -> tuple[Rows, Floats]:
    """`AffinityTerm.likeness`, for the rows that lie in the segment from `first`."""
    alike = np.empty(len(rows), np.int64)
    sums = np.empty((len(rows), weights.shape[1]))
    count = 0
    for n in range(len(rows)):
        row = rows[n] - first
        if not 0 <= row < len(indptr) - 1:
            continue
        shares_any = False
        for entry in range(indptr[row], indptr[row + 1]):
            code = table[slot_of(table, codes, indices[entry])]
            if code >= 0:
                for column in range(weights.shape[1]):
                    so_far = sums[count, column] if shares_any else 0.0
                    sums[count, column] = so_far + data[entry] * weights[code, column]
                shares_any = True
        if shares_any:
            alike[count] = n
            count += 1
    return alike[:count], np.ascontiguousarray(sums[:count].T)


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
            super().add_rough(total, rows)
            return
        code_count = max(values.matrix.shape[1] for values in segments)
        item_codes = Stacked([values.only_codes for values in segments])[rows]
        for sources, (codes, _, by_view, situation) in zip(self.sources, self._interests, strict=True):
            signals = as_signals(np.ascontiguousarray(by_view.T))
            by_code = np.zeros(code_count + 1, np.float32)  # the last is for an item without a value
            by_code[codes.rows] = sources.sign * self._term.curves(signals, situation)
            total[sources.user] += by_code.take(item_codes)

    def values_from(self, index: int, rows: Rows) -> Floats:
        codes, _, by_view, situation = self._interests[index]
        alike, sums = self._term.likeness(rows, codes, by_view)
        values = np.zeros(len(rows))
        values[alike] = self.sources[index].sign * self._term.curves(as_signals(sums), situation)
        return values

    def signals(self, rows: Rows) -> Floats:
        codes, _, by_view, _ = self._interests[0]
        alike, sums = self._term.likeness(rows, codes, by_view)
        signals = np.full((len(VIEWS), len(rows)), np.nan)
        if self.sources[0].sign > 0:
            signals[:, alike] = as_signals(sums)
        return signals

    def ties(self, index: int, rows: Rows) -> Floats:
        codes, by_source, _, _ = self._interests[index]
        alike, sums = self._term.likeness(rows, codes, by_source)
        ties = np.zeros((len(rows), len(sums)))
        ties[alike] = sums.T
        return ties

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        """All the items that have one of the rarest values. Any other item can have only the rest."""
        values = next(values for values in self._term.values if values.segment is segment)
        starts = values.holders.indptr
        offered: dict[int, Rows] = {}
        upper_bound = np.zeros(self._users)
        for sources, (codes, _, by_view, situation) in zip(self.sources, self._interests, strict=True):
            if sources.sign < 0:
                continue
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
                upper_bound[sources.user] = self._term.curves(as_signals(most[:, None]), situation)[0]
        return Candidates(padded(offered, self._users), upper_bound)

    def measured(self, rows: Rows) -> Mapping[str, Callable[[int], Value]]:
        """The shared words. A column's value needs no measuring."""
        term = self._term
        catalogue = term.catalogue
        if term.column is not None:
            return {}
        codes, _, by_view, _ = self._interests[0]
        pulls = dict(zip(codes.rows.tolist(), by_view.sum(1).tolist(), strict=True))

        def shared_words(item: int) -> list[str] | None:
            assert term.vocabulary is not None
            shared = {code: pulls[code] for code in catalogue.words(rows.item(item)) if code in pulls}
            return term.vocabulary.weightiest(shared) or None

        return {SHARED_WORDS: shared_words}


def _most_likeness(by_view: Floats, most_values: int) -> Floats:
    """[VIEWS]: the greatest sums for an item whose values are among these [codes, VIEWS]."""
    heaviest = -np.sort(-by_view, axis=0)[:most_values]
    counts = np.arange(1, len(heaviest) + 1)[:, None]
    most: Floats = (heaviest.cumsum(0) / np.sqrt(counts)).max(0) * (1 + 1e-6)  # an item's weights are rounded
    return most
