"""One user's page: their ranking under `max_per`, with slots given to pins and to exploration."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from causpref.arrays import DECIMALS, Floats, Mask, Rows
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
    explored: tuple[int, ...] = ()  # slots, from 0
    pinned: tuple[int, ...] = ()


class Caps:
    """How many items of each value a page holds so far. A missing value has no cap."""

    def __init__(self, catalogue: Catalogue, most: Mapping[str, int]) -> None:
        for name in most:
            comparable_column(catalogue.columns, name, f"max_per.{name}")
        self._catalogue = catalogue
        self._most = most
        self._counts = Counter[tuple[str, object]]()
        self._full = set[tuple[str, object]]()

    def take(self, rows: Rows, scores: Floats, slots: int) -> Picks:
        """The first of these items that fit, up to `slots`. They then count toward the caps."""
        picks: Picks = {}
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            if len(picks) == slots:
                break
            if self._full.isdisjoint(self._values(row)):
                picks[row] = score
                self.count(row)
        return picks

    def count(self, row: int) -> None:
        for name, key in self._values(row):
            self._counts[name, key] += 1
            if self._counts[name, key] >= self._most[name]:
                self._full.add((name, key))

    def _values(self, row: int) -> set[tuple[str, object]]:
        return {(name, key) for name in self._most for key in _keys(self._catalogue.reader(name)(row))}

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

    pins = eligible_pins(ranker.catalogue, eligible, query) if query.pin and not query.cursor else {}
    if pins:
        eligible = eligible.without(pins.values())
    k = query.k - len(pins)
    width = query.k * _SPARE if query.max_per else k + 1
    rows, values = best(eligible, width)
    if not (query.max_per or pins) and pool is None:
        return Page(rows[:k], values[:k].tolist(), len(rows) > k)

    caps = Caps(ranker.catalogue, query.max_per or {})
    for row in pins.values():
        caps.count(row)
    explored = Picks()
    if query.explore and pool is not None:
        rng = _generator(query, rows)
        # Rounded at random, so that half a slot is given half the time.
        if slots := int(round(query.explore * k, 9) + rng.random()):
            drawn = pool.draw(scores, eligible.without(rows[: k - slots].tolist()), slots, rng)
            explored = caps.take(*drawn, slots)

    unpicked = ~np.isin(rows, list(explored)) if explored else slice(None)
    slots = k - len(explored)
    found = len(rows)
    picks = caps.take(rows[unpicked], values[unpicked], slots)
    while len(picks) < slots and found == width:  # search on among the items that still fit
        fitting = caps.fitting()
        width = 2 * width
        among = eligible.within(fitting if eligible.passing is None else fitting & eligible.passing)
        more_rows, more_values = best(among.without([*picks, *explored]), width)
        picks = picks | caps.take(more_rows, more_values, slots - len(picks))
        found = len(more_rows)
    for row, value in zip(rows[unpicked].tolist(), values[unpicked].tolist(), strict=True):
        if len(picks) == slots:
            break
        picks[row] = value  # nothing else fits, and a page is never short

    order = _laid_out(ranker.catalogue, picks, list(explored), pins)
    score_of = picks | explored
    if pins:
        (pinned_scores,) = scores.values(np.array([list(pins.values())])).round(DECIMALS).tolist()
        score_of.update(zip(pins.values(), pinned_scores, strict=True))
    return Page(
        rows=np.array(order, np.int64),
        scores=[score_of[row] for row in order],
        has_more=len(rows) > k,
        explored=tuple(map(order.index, explored)),
        pinned=tuple(map(order.index, pins.values())),
    )


def eligible_pins(catalogue: Catalogue, eligible: Eligibility, query: Query) -> dict[int, int]:
    """Rows by slot, for the pins that lie within the page and whose items this user may be given."""
    pins: dict[int, int] = {}
    for pin in query.pin:
        slot = int(pin["rank"]) - 1
        row = catalogue.row(str(pin["item_id"]))
        if row is None or slot >= query.k or slot in pins or row in pins.values():
            continue
        if eligible.admits(row):
            pins[slot] = row
    return pins


def _laid_out(catalogue: Catalogue, picks: Picks, explored: list[int], pins: dict[int, int]) -> list[int]:
    """Rows, best first, with the explored items at even intervals and the pinned ones in their slots."""
    rows = np.array(list(picks), np.int64)
    scores = np.array(list(picks.values()))
    order: list[int] = rows[np.lexsort((catalogue.id_order(rows), -scores))].tolist()
    length = len(picks) + len(explored)
    for n, row in enumerate(explored, 1):
        order.insert(n * length // len(explored) - 1, row)
    for slot, row in sorted(pins.items()):
        order.insert(slot, row)
    return order


def _generator(query: Query, best: Rows) -> np.random.Generator:
    """A query with a timestamp always draws the same."""
    if query.timestamp is None:
        return np.random.default_rng()
    return np.random.default_rng([abs(hash(query.timestamp)), *best[: query.k].tolist()])


def _keys(value: object) -> Iterator[object]:
    for part in value if isinstance(value, list) else [value]:
        if part is not None:
            yield category_key(part) if isinstance(part, str) else part
