"""A trend's time scales, its limits on what one user adds, and its counts."""

from typing import Self

import numpy as np

from causpref.data.schema import Fallback, TermSpec
from causpref.scoring.terms.trend import MOST_EVENTS, TrendTerm
from causpref.scoring.terms.trend_counts import Counts
from causpref.scoring.terms.trend_events import DAY, TrendEvents, checksums
from causpref_training.backtest.validation import RECENT_POPULARITY, Baseline
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_SCALES = 4
_SHORTEST = 30  # events; a half-life under this would follow single users
_LEAST_AGE = 4  # shortest half-lives, or about a day, added to an item's age: a few events say little
_LEAST_A_DAY = 10  # items of one user's day that count
MOST_READ = 2 * MOST_EVENTS  # events read; older ones have decayed to nothing


class TrendTrainer(TermTrainer):
    """Half-lives run from a quarter of a usual day's events to a quarter of the log's."""

    def __init__(self, data: Interactions) -> None:
        most_weight = float(np.quantile(data.weights, 0.95))
        events = _latest(data, most_weight)
        _, visit_sizes = np.unique(events.users * 2**20 + events.times // DAY % 2**20, return_counts=True)
        most_a_day = max(int(np.quantile(visit_sizes, 0.95)), _LEAST_A_DAY)
        counted = events.judged(most_a_day)
        _, by_day = np.unique(counted.times[counted.counted > 0] // DAY, return_counts=True)
        longest = float(np.clip(by_day.sum() / 4, 8 * _SHORTEST, MOST_EVENTS / 4))
        shortest = np.clip(np.median(by_day[-60:]) / 4, _SHORTEST, longest / 8)
        half_lives = np.geomspace(shortest, longest, _SCALES).round().tolist()
        settings = {
            "half_lives": half_lives,
            "most_a_day": most_a_day,
            "most_weight": most_weight,
            "oldest": 2 * longest,
            "least_age": _LEAST_AGE * shortest,
        }
        self.spec = TermSpec(kind="trend", settings=settings)
        self.half_lives = half_lives
        self.events, self._size = counted.at(counted.counted > 0), len(data.item_indices)  # that count

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls(data.counted)] if data.is_timed else []

    def draft(self, data: Interactions) -> Draft:
        events = self.events
        size = data.item_count
        settings = self.spec.settings
        if len(data.item_indices) < self._size:
            events = _latest(data, settings["most_weight"]).judged(settings["most_a_day"])
            events = events.at(events.counted > 0)
        older = np.bincount(data.item_indices[~(data.timestamps >= events.times[0])], minlength=size) > 0
        start = Counts(np.zeros((_SCALES + 1, size)), np.where(older, float(MOST_EVENTS), np.nan))
        counts = start.after(events.times, events.rows, events.counted, settings["half_lives"])
        settings = settings | {"since": float(np.nanmax(data.timestamps))}
        arrays = {"counts": counts.decayed, "ages": np.nan_to_num(counts.ages, nan=-1)}
        return Draft(self.spec.model_copy(update={"settings": settings}), arrays)

    def fallback(self, baseline: Baseline) -> Fallback | None:
        if baseline.name != RECENT_POPULARITY:
            return None
        return Fallback(term=self.spec.name, signal=TrendTerm.COUNTS[baseline.time_scale])


def _latest(data: Interactions, most_weight: float) -> TrendEvents:
    timed = np.flatnonzero(np.isfinite(data.timestamps))
    if len(timed) > MOST_READ:
        timed = timed[data.timestamps[timed] >= np.partition(data.timestamps[timed], -MOST_READ)[-MOST_READ]]
    timed = timed[np.argsort(data.timestamps[timed], kind="stable")][-MOST_READ:]
    users, user_of_event = np.unique(data.user_of_event[timed], return_inverse=True)
    rows = data.item_indices[timed]
    return TrendEvents(
        times=data.timestamps[timed],
        users=checksums(data.users["user_id"].gather(users))[user_of_event],
        items=checksums(data.items["item_id"])[rows],
        weights=(data.weights[timed].astype(np.float64) / most_weight).clip(max=1),
        ids=rows,
        rows=rows,
        counted=np.zeros(len(rows)),
    )
