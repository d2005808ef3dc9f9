"""Trend: an item's recent popularity at several time scales, and its age. It is the same for every user.

Time is counted in events, which survives nights, pauses and old exports. The checkpoint has the counts as of
its newest event, and later events are added to them, so equal sets of events give equal counts.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import ClassVar, Self

import numpy as np

from causpref.arrays import Floats, Mask, Rows, Weights
from causpref.data.live_events import LiveEvents
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.index import DEPTHS
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import SMALL, Segment
from causpref.scoring.terms.base import Feedback, Users, add_gathered, add_scaled
from causpref.scoring.terms.curves import Curves, CurveScores, CurveTerm
from causpref.scoring.terms.event_log import EventLog, listed_serials
from causpref.scoring.terms.live import LiveTerm, as_live_events
from causpref.scoring.terms.trend_counts import CountedBlock, Counts, LiveCounts
from causpref.scoring.terms.trend_events import DAY, TrendEvents, checksums

MOST_EVENTS = 1_000_000  # kept since the checkpoint's newest
_LEADERS = 10  # items offered, as a multiple of the depth. It is rounded up, so that few lists are kept
_CONTENDERS = 3  # for each of those, from the order as it stood before the latest events
_LEAST_RISING = 5  # recent events
PRIOR = 0.2  # added to a count before its logarithm is taken


class TrendTerm(LiveTerm, CurveTerm):
    """A write recounts only the log's latest block, and an item's value is worked out when first needed."""

    KIND = "trend"
    TITLE = "trend"
    IS_SHARED = True
    SLOPES: ClassVar = {
        "count_1": 0.2,
        "count_2": 0.2,
        "count_3": 0.2,
        "count_4": 0.1,
        "count": 0.1,
        "youth": 0.05,  # minus the logarithm of its age, so that being new never lowers an item
    }
    COUNTS = ("count_1", "count_2", "count_3", "count_4", "count")

    log: EventLog[TrendEvents, CountedBlock]
    _orders: dict[tuple[Segment, Curves], tuple[Rows, Floats]]  # shared with the term's fallbacks
    _is_known: bool  # whether every item's value is

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        settings = self.spec.settings
        self.since = settings["since"]
        self.half_lives: list[float] = settings["half_lives"]
        # With this, a young item's counts are scaled up to what they would be if it had always been there.
        self._least_age: float | None = settings.get("least_age")
        self._decay_rates = np.log(2) / np.c_[self.half_lives]
        ages = arrays["ages"].astype(np.float64)
        self._trained = Counts(arrays["counts"].astype(np.float64), np.where(ages < 0, np.nan, ages))
        self.catalogue = catalogue
        # For each signal, curves that give that signal alone.
        self._lines = dict(zip(self.SLOPES, map(Curves.straight, np.eye(len(self.SLOPES))), strict=True))
        self.log = EventLog.empty(
            self._read(as_live_events([])),
            judge=partial(TrendEvents.judged, most_a_day=settings["most_a_day"]),
            summarise=partial(_counted, half_lives=self.half_lives),
            most_events=MOST_EVENTS,
            period=DAY,
        )
        self._use(self._trained)

    def _follow(self, catalogue: Catalogue) -> None:
        log = self.log.over(catalogue, self.catalogue)
        self.catalogue = catalogue
        self._count(log)

    def with_counts(self, counts: Counts, since: float | None = None) -> Self:
        """This term as if it had been trained with these counts, by serial, on the events up to `since`."""
        changed = copy.copy(self)
        changed.since = self.since if since is None else since
        changed._trained = counts
        changed.log = self.log.emptied()
        changed._use(counts)
        return changed

    def rewound(self) -> Self:
        trained = self._trained
        nothing = Counts(np.zeros_like(trained.decayed), np.full_like(trained.ages, np.nan))
        return self.with_counts(nothing, since=-np.inf)

    def replay(self, events: Sequence[Feedback], moments: Iterable[float]) -> Iterator[Self]:
        """Which events count is settled once for the whole log, as no event is judged by a later one."""
        later = self._read(as_live_events([event for event in events if event.timestamp > self.since]))
        times, serials, weights = later.judged(self.spec.settings["most_a_day"]).counting()
        term = self
        done = 0
        for moment in moments:
            stop = int(times.searchsorted(moment))
            if stop > done:
                part = slice(done, stop)
                counts = term.counts.after(times[part], serials[part], weights[part], self.half_lives)
                term = term.with_counts(counts, float(times[stop - 1]))
                done = stop
            yield term

    def as_fallback(self, signal: str) -> Self:
        """Recent popularity: the logarithm of one of the counts."""
        fallback = copy.copy(self)
        fallback.curves = self._lines[signal]
        fallback._least_age = None
        fallback._become(self._live)
        return fallback

    def scores(self, users: Users) -> "TrendScores | None":
        return TrendScores(self, users) if users.query.popularity else None

    @property
    def counts(self) -> Counts:
        """By serial."""
        return self._live.every(self.catalogue.split + self.catalogue.new_serials)

    def _use(self, counts: Counts) -> None:
        """Take these counts, in place. It is only for a term that nothing else holds."""
        self._orders = {}
        self._become(LiveCounts(counts, self.half_lives))

    def live_counts(self) -> Floats:
        """[items]: what the events since training have added to each one's count."""
        counts = self.counts
        live: Floats = counts.decayed[-1] - self._trained.padded(len(counts.ages)).decayed[-1]
        return live.take(self.catalogue.serials(np.arange(self.catalogue.size)))

    def signals(self, rows: Rows) -> Floats:
        """[signals, items]"""
        serials = self.catalogue.serials(rows)
        return self._signals(self._live.at(serials), serials)

    def counts_at(self, rows: Rows) -> Floats:
        """[COUNTS, items]"""
        return self._live.at(self.catalogue.serials(rows)).decayed + PRIOR

    def values(self, rows: Rows | slice) -> Floats:
        """An array for all the items, in which these rows have their values."""
        if not self._is_known and not (known := self._known[rows]).all():
            wanted = (np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)[~known]
            wanted = wanted % self.catalogue.size  # the padding row
            self._values[wanted] = self.rough[wanted] = self.curves(self.signals(wanted))
            self._known[wanted] = True  # after the values, which another thread may then read
            self._is_known = self.catalogue.size <= SMALL and bool(self._known.all())
        return self._values

    def leaders(self, segment: Segment, count: int) -> tuple[Rows, float]:
        """A segment's first rows by value, and the most that any other has.

        Without an event an item's value can only fall, so its value before the latest events bounds it.
        """
        if (segment, count) not in self._leaders:
            order, bounds = self._order(segment)
            touched = self.catalogue.current_rows(self._live.touched)
            most = _CONTENDERS * count
            rows = np.union1d(order[:most], touched[(segment.start <= touched) & (touched < segment.stop)])
            values = self.values(rows)[rows]
            best = np.argsort(-values)[:count]
            self._leaders[segment, count] = rows[best], max(values[best[-1]], bounds[:most][-1])
        return self._leaders[segment, count]

    def prepare(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            self._order(segment)

    def _order(self, segment: Segment) -> tuple[Rows, Floats]:
        """A segment's first rows by their values before the latest events, and those values."""
        if (segment, self.curves) not in self._orders:
            # So that other threads get turns.
            parts = np.array_split(segment.serials, len(segment) // SMALL + 1)
            values = np.concatenate(
                [self.curves(self._signals(self._live.earlier.at(part), part)) for part in parts]
            )
            count = min(len(segment), _CONTENDERS * _LEADERS * DEPTHS[-1])
            best = np.argpartition(-values, count - 1)[:count]
            best = best[np.argsort(-values[best])]
            self._orders[segment, self.curves] = best + segment.start, values[best]
        return self._orders[segment, self.curves]

    def _signals(self, counts: Counts, serials: Rows) -> Floats:
        # Nobody has chosen it yet: a trained item has had its chance, and a posted one has no age to go by.
        ages = np.where(np.isnan(counts.ages) & (serials < self.catalogue.split), MOST_EVENTS, counts.ages)
        signals = np.empty((len(self.SLOPES), len(ages)))
        np.add(counts.decayed, PRIOR, out=signals[:-1])
        if self._least_age is not None:
            lived = np.where(np.isnan(ages), np.inf, ages + self._least_age)
            signals[: len(self.half_lives)] /= -np.expm1(-self._decay_rates * lived)
        signals[-1] = 1 / (np.minimum(ages, self.spec.settings["oldest"]) + self.half_lives[0] / 4)
        return np.log(signals, out=signals)

    def _count(self, log: EventLog[TrendEvents, CountedBlock]) -> None:
        catalogue = self.catalogue
        if log.earlier is self.log.earlier:
            earlier = self._live.earlier
            self._orders = {
                key: order for key, order in self._orders.copy().items() if key[0] in catalogue.segments
            }
        else:
            start = self._trained.padded(catalogue.split + catalogue.new_serials)
            earlier = start.after_blocks([block.summary for block in log.earlier], self.half_lives)
            self._orders = {}
        self.log = log
        self._become(LiveCounts(earlier, self.half_lives, log.latest.summary))

    def _become(self, counts: LiveCounts) -> None:
        self._live = counts
        self._leaders = dict[tuple[Segment, int], tuple[Rows, float]]()
        size = self.catalogue.size  # the system gives such arrays memory only where they are written
        self._values = np.empty(size)
        self.rough = np.empty(size, np.float32)
        self._known = np.zeros(size, bool)
        self._is_known = False

    def _read(self, events: LiveEvents) -> TrendEvents:
        likings = events.at(events.weights > 0)
        ids = likings.ids.tolist()
        most_weight = self.spec.settings["most_weight"]
        return TrendEvents(
            times=likings.times,
            users=likings.users,
            items=checksums(ids),
            weights=np.minimum(likings.weights, most_weight) / most_weight,
            ids=likings.ids,
            rows=listed_serials(self.catalogue, ids),
            counted=np.zeros(len(ids)),
        )


def _counted(events: TrendEvents, half_lives: Sequence[float]) -> CountedBlock:
    return CountedBlock.of(*events.counting(), half_lives)


class TrendScores(CurveScores):
    def __init__(self, term: TrendTerm, users: Users) -> None:
        self._term = term
        self._users = len(users)
        self._popularity = users.query.popularity

    def add(self, total: Floats, rows: Rows) -> None:
        add_gathered(total, rows, self._term.values(rows), self._popularity)

    def add_rough(self, total: Floats, rows: slice) -> None:
        self._term.values(rows)
        for user in range(self._users):
            add_scaled(total, user, self._term.rough[rows], self._popularity)

    def signals(self, rows: Rows) -> Floats:
        return self._term.signals(rows)

    def is_rising(self, rows: Rows) -> Mask:
        """Whether recent events are twice the share of an item's events that they are of the best-known's."""
        catalogue = self._term.catalogue
        usual = self._term.counts_at(catalogue.current_rows(catalogue.trained.best_known)).sum(1)
        counts = self._term.counts_at(rows)
        recent = TrendTerm.COUNTS.index("count_3")
        ever = TrendTerm.COUNTS.index("count")
        is_recent = counts[recent] / counts[ever] >= 2 * usual[recent] / usual[ever]
        is_rising: Mask = is_recent & (counts[recent] >= _LEAST_RISING)
        return is_rising

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        rows, upper_bound = self._term.leaders(segment, 1 << (_LEADERS * depth - 1).bit_length())
        return Candidates(
            rows[None].repeat(self._users, 0), np.full(self._users, self._popularity * upper_bound)
        )

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {self._term.KIND: self.values(rows)}
