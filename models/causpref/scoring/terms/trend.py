"""Trend: an item's recent popularity at several time scales, and its age. It is the same for every user.

Time is counted in events, which survives nights, pauses and old exports. The checkpoint has the counts as of
its newest event, and later events are added to them afresh, so equal sets of events give equal counts.
"""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.index import DEPTHS
from causpref.retrieval.ranker import Candidates
from causpref.scoring.terms.base import Attribution, Feedback, Users
from causpref.scoring.terms.curves import CurveScores, CurveTerm
from causpref.scoring.terms.trend_events import TrendEvents, checksums

MOST_EVENTS = 1_000_000  # kept since the checkpoint's newest
_LEADERS = 16  # items offered, as a multiple of the search's depth
_PRIOR = 0.2  # added to a count before its logarithm is taken
_HALF_LIVES = 30  # after so many, an event is forgotten


class Counts(NamedTuple):
    decayed: Floats  # [half-lives + 1, items]; the last never decays
    ages: Floats  # [items]: events since each one's first; NaN before that

    def after(self, times: Floats, rows: Rows, weights: Floats, half_lives: Sequence[float]) -> "Counts":
        """With further events, in time order. Those of one moment have one age."""
        since, size = len(times) - times.searchsorted(times, "right"), len(self.ages)
        decayed = self.decayed * np.c_[[*(0.5 ** (len(times) / life) for life in half_lives), 1]]
        for counts, life in zip(decayed, half_lives, strict=False):
            recent = slice(-int(_HALF_LIVES * life), None)
            counts += np.bincount(rows[recent], weights[recent] * np.exp2(since[recent] / -life), size)
        decayed[-1] += np.bincount(rows, weights, size)
        ages = self.ages + len(times)
        firsts = np.isnan(ages[rows])
        np.fmax.at(ages, rows[firsts], since[firsts])
        return Counts(decayed, ages)


class TrendTerm(CurveTerm):
    SLOPES: ClassVar = {
        "count_1": 0.2,
        "count_2": 0.2,
        "count_3": 0.2,
        "count_4": 0.1,
        "count": 0.1,
        "youth": 0.05,  # minus the logarithm of its age, so that being new never lowers an item
    }

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        settings = self.spec.settings
        self.since: float = settings["since"]
        self.half_lives: list[float] = settings["half_lives"]
        ages = arrays["ages"].astype(np.float64)
        self._trained = Counts(arrays["counts"].astype(np.float64), np.where(ages < 0, np.nan, ages))
        self._events = self._read([], catalogue)
        self.is_full = False  # whether it has let a day go, so that older events can change nothing

    def _follow(self, catalogue: Catalogue) -> None:
        rows = self._events.rows.copy()
        untrained = (rows < 0) | (rows >= catalogue.split)
        rows[untrained] = _rows(self._events.ids[untrained].tolist(), catalogue)
        self.catalogue = catalogue
        self._count(self._events._replace(rows=rows))

    def with_events(self, events: Sequence[Feedback]) -> Self:
        more = self._read([event for event in events if event.timestamp > self.since], self.catalogue)
        if not len(more.times):
            return self
        changed = copy.copy(self)
        changed._count(self._events.with_more(more, self.spec.settings["most_a_day"], MOST_EVENTS))
        changed.is_full |= bool(
            changed._events.times[0] > self._events.times[:1].min(initial=more.times.min())
        )
        return changed

    def without_events(self) -> Self:
        changed = copy.copy(self)
        changed._count(self._events.at(slice(0, 0)))
        changed.is_full = False
        return changed

    def scores(self, users: Users) -> "TrendScores | None":
        return TrendScores(self, users) if users.query.popularity else None

    def use(self, counts: Counts) -> None:
        """Training moves a term of its own through time with this."""
        self.counts = counts
        self.__dict__.pop("values", None)
        self.__dict__.pop("leaders", None)

    def signals(self, rows: Rows | slice) -> Floats:
        """[signals, items], for rows as `rows_of` gives them."""
        ages, numbers = self.counts.ages[rows], np.r_[rows]
        # Nobody has chosen it yet: a trained item has had its chance, and a posted one has no age to go by.
        ages = np.where(np.isnan(ages) & (numbers < self.catalogue.split), MOST_EVENTS, ages)
        signals = np.empty((len(self.SLOPES), len(ages)), np.float32)
        np.add(self.counts.decayed[:, rows], _PRIOR, out=signals[:-1])
        signals[-1] = 1 / (np.minimum(ages, self.spec.settings["oldest"]) + self.half_lives[0] / 4)
        return np.log(signals, out=signals)

    def rows_of(self, ids: list[str]) -> Rows:
        """Where these items are counted; -1 for one that is not in the catalogue."""
        return _rows(ids, self.catalogue)

    def live_counts(self) -> Floats:
        """[items]: what the events since training have added to each one's count."""
        live: Floats = self.counts.decayed[-1].copy()
        changed, now = self.catalogue.moved
        live[: self.catalogue.split] -= self._trained.decayed[-1]
        live[now] = live[changed]
        return live

    @cached_property
    def values(self) -> Floats:
        values, (changed, now) = (
            self.curves(self.signals(slice(0, self.catalogue.size))),
            self.catalogue.moved,
        )
        values[now] = values[changed]
        return values

    @cached_property
    def leaders(self) -> Rows:
        """The first trained rows, by value."""
        values, count = self.values[: self.catalogue.split], min(self.catalogue.split, _LEADERS * DEPTHS[-1])
        best = np.argpartition(-values, count - 1)[:count]
        return best[np.argsort(-values[best])]

    def _count(self, events: TrendEvents) -> None:
        self._events, posted, used = (
            events,
            len(self.catalogue.posted),
            (events.counted > 0) & (events.rows >= 0),
        )
        if self.catalogue.listed is not None:
            listed = self.catalogue.listed.copy()
            listed[self.catalogue.moved[0]] = True
            used &= listed[events.rows]
        decayed, ages = self._trained
        start = Counts(np.pad(decayed, ((0, 0), (0, posted))), np.r_[ages, np.full(posted, np.nan)])
        self.use(start.after(events.times[used], events.rows[used], events.counted[used], self.half_lives))
        self.values  # noqa: B018  now, so that no request pays

    def _read(self, events: Sequence[Feedback], catalogue: Catalogue) -> TrendEvents:
        ids = [event.item_id for event in events]
        return TrendEvents(
            times=np.array([event.timestamp for event in events], np.float64),
            users=checksums([event.user_id for event in events]),
            items=checksums(ids),
            weights=np.minimum([event.weight for event in events], self.spec.settings["most_weight"])
            / self.spec.settings["most_weight"],
            ids=np.array(ids, object),
            rows=_rows(ids, catalogue),
            counted=np.zeros(len(ids)),
        )


def _rows(ids: list[str], catalogue: Catalogue) -> Rows:
    """A trained item is counted under its trained row, even once it has changed."""
    trained, posted, split = catalogue.trained.row_of, catalogue.posted.row_of, catalogue.split
    return np.array(
        [trained[item] if item in trained else posted.get(item, -split - 1) + split for item in ids], np.int64
    )


class TrendScores(CurveScores):
    def __init__(self, term: TrendTerm, users: Users) -> None:
        self._term, self._users, self._popularity = term, len(users), users.query.popularity

    def values(self, rows: Rows | slice) -> Floats:
        return np.atleast_2d(self._popularity * self._term.values[rows])

    def signals(self, rows: Rows | slice) -> Floats:
        return self._term.signals(rows)

    def candidates(self, depth: int) -> Candidates:
        rows = np.tile(self._term.leaders[: _LEADERS * depth], (self._users, 1))
        return Candidates(rows, self.values(rows[:, -1:])[:, 0])

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((), np.zeros((*rows.shape, 0)))

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {"trend": self.values(rows)}
