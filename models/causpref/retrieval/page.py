"""One user's page: their ranking, under `max_per` and with places given to exploration."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.data.cleaning import category_key
from causpref.query import Query
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.exploration import ExplorationPool
from causpref.retrieval.filters import Condition, comparable_column
from causpref.retrieval.ranker import Ranker, Scores, Search

_SPARE = 4  # under max_per the first ranking is so many pages long

Picks = dict[int, float]  # scores by row


class Page(NamedTuple):
    rows: Rows
    scores: list[float]
    has_more: bool
    explored: tuple[int, ...] = ()  # places, from 0


class Caps:
    """How many items of each value a page holds so far. A missing value has no cap."""

    def __init__(self, catalogue: Catalogue, most: Mapping[str, int]) -> None:
        for name in most:
            comparable_column(catalogue.columns, name, f"max_per.{name}")
        self._catalogue = catalogue
        self._most = most
        self._counts = Counter[tuple[str, object]]()
        self._full = set[tuple[str, object]]()

    def take(self, rows: Rows, scores: Floats, places: int) -> Picks:
        """The first of these items that fit, up to `places`. They then count."""
        picks: Picks = {}
        columns = [(name, self._catalogue.values(name, rows)) for name in self._most]
        for n, row in enumerate(rows.tolist()):
            if len(picks) == places:
                break
            held = {(name, key) for name, values in columns for key in _keys(values[n])}
            if self._full.isdisjoint(held):
                picks[row] = float(scores[n])
                self._counts.update(held)
                self._full.update(value for value in held if self._counts[value] >= self._most[value[0]])
        return picks

    def fitting(self) -> Mask:
        """The items that hold no value which has reached its cap."""
        conditions = tuple(
            Condition(name, "not_in", tuple(key for column, key in self._full if column == name))
            for name in self._most
        )
        return np.concatenate(
            [segment.filterable.passing(conditions) for segment in self._catalogue.segments]
        )


def page_of(
    ranker: Ranker,
    scores: Scores,
    search: Search,
    eligible: Eligibility,
    query: Query,
    pool: ExplorationPool | None,
) -> Page:
    """`pool` is given if the query explores."""

    def best(among: Eligibility, count: int) -> tuple[Rows, Floats]:
        rows, values, _ = ranker.top(scores, search, among, count)
        found = values.shape[1] - values[0].tolist().count(-math.inf)
        return rows[0, :found], values[0, :found]

    k = query.k
    width = k * _SPARE if query.max_per else k + 1
    rows, values = best(eligible, width)
    if not query.max_per and pool is None:
        return Page(rows[:k], values[:k].tolist(), len(rows) > k)

    caps = Caps(ranker.catalogue, query.max_per or {})
    explored = Picks()
    if query.explore and pool is not None:
        rng = _generator(query, rows)
        # So that half a place is given half the time.
        if places := int(round(query.explore * k, 9) + rng.random()):
            drawn = pool.draw(scores, eligible.without(rows[: k - places].tolist()), places, rng)
            explored = caps.take(*drawn, places)

    unpicked = ~np.isin(rows, list(explored)) if explored else slice(None)
    places = k - len(explored)
    found = len(rows)
    picks = caps.take(rows[unpicked], values[unpicked], places)
    while len(picks) < places and found == width:  # search on among the items that still fit
        fitting = caps.fitting()
        width = 2 * width
        among = eligible.within(fitting if eligible.passing is None else fitting & eligible.passing)
        more = best(among.without([*picks, *explored]), width)
        picks = picks | caps.take(*more, places - len(picks))
        found = len(more[0])
    for row, value in zip(rows[unpicked].tolist(), values[unpicked].tolist(), strict=True):
        if len(picks) == places:
            break
        picks[row] = value  # nothing else fits, and a page is never short
    return _laid_out(ranker.catalogue, picks, explored, len(rows) > k)


def _laid_out(catalogue: Catalogue, picks: Picks, explored: Picks, has_more: bool) -> Page:
    """Best first, with the explored items at even intervals."""
    rows = np.array(list(picks), np.int64)
    order = rows[np.lexsort((catalogue.id_order(rows), -np.array(list(picks.values()))))].tolist()
    places = tuple(n * (len(picks) + len(explored)) // len(explored) - 1 for n in range(1, len(explored) + 1))
    for place, row in zip(places, explored, strict=True):
        order.insert(place, row)
    scores = picks | explored
    return Page(np.array(order, np.int64), [scores[row] for row in order], has_more, places)


def _generator(query: Query, best: Rows) -> np.random.Generator:
    """A query with a timestamp always draws the same."""
    if query.timestamp is None:
        return np.random.default_rng()
    return np.random.default_rng([abs(hash(query.timestamp)), *best[: query.k].tolist()])


def _keys(value: object) -> Iterator[object]:
    for part in value if isinstance(value, list) else [value]:
        if part is not None:
            yield category_key(part) if isinstance(part, str) else part
