"""Repeats: how often and how lately a user has chosen this very item."""

import copy
import math
from typing import ClassVar, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import Doubles, Ints, Singles2, kernel
from causpref.data.history import History
from causpref.query import RECENT_EVENTS
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import HISTORY, Attribution, CausalPath, Users, diagonal
from causpref.scoring.terms.curves import CurveTerm, SparseCurveScores
from causpref.scoring.terms.habits import same_hour, seconds_in_visit, steps_from_latest, visit_shares
from causpref.scoring.terms.situations import asked_at
from causpref.scoring.terms.trend_events import DAY

_TIMES_CHOSEN = "times_chosen"
_PATH = CausalPath(HISTORY.kind, HISTORY.kind, _TIMES_CHOSEN)
_HALF_LIFE_EVENTS = 64  # of the user's own
_HALF_LIFE_DAYS = 30
_LEAST_DAYS = 0.02  # added to a time before its logarithm is taken
_LEAST_SECONDS = 5.0  # likewise within a visit
_LEAST_RECENCY = 0.01  # likewise to a decayed count
_LEAST_SHARE = 0.02  # likewise to a share
_PER_CHOICE = 100.0  # as a fallback: more than the other terms can add, so that they only break ties

# The rows of the signals, in the order of `SLOPES`.
_COUNT, _DAYS, _RECENT_BY_EVENTS, _RECENT_BY_DAYS, _WEIGHT, _LENGTH, _IDLE, _RETURN_RATE, _REACH = range(9)
_ITEMS_SINCE, _VISIT_SHARE, _SAME_HOUR, _SECONDS, _STEPS_TO = range(9, 14)


class RepeatTerm(CurveTerm):
    KIND = "repeat"
    TITLE = "repeats"
    PARENTS = (HISTORY,)
    VIAS: ClassVar = {
        _TIMES_CHOSEN: {
            "label": "chosen {value} before",
            "deed": "chose this very item {value}",
            "unit": "times",
        }
    }
    SLOPES: ClassVar = {
        "count": 1.0,
        "days": -0.3,  # since the user last chose it
        "recent_by_events": 0.0,
        "recent_by_days": 0.0,
        "weight": 0.0,  # of its events, on average
        "length": 0.0,  # of the history
        "idle": 0.0,  # days since the user chose anything
        "return_rate": 0.0,  # the share of its users who came back for it
        "reach": 0.0,  # the share of all users who chose it
        "items_since": -0.3,  # how many other items the user has chosen since
        "visit_share": 0.0,  # the share of the user's visits that had it, with the latest counting most
        "same_hour": 0.0,  # how near to this time of day the user chose it on earlier days
        "seconds": 0.0,  # since the user last chose it, if that was in this visit
        "steps_to": 0.0,  # within a visit, how often the user has gone to it from their latest item
    }

    _is_fallback = False

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        # [trained items + 1, 2]: the return rate and the reach. The last row is for any new item.
        self._item_rates = np.ascontiguousarray(arrays["items"], np.float32)
        self._usual_days: float = self.spec.settings["days"]  # the age of an event without a time

    def as_fallback(self, signal: str) -> Self:
        """The items that a user chose most often come first."""
        fallback = copy.copy(self)
        fallback._is_fallback = True
        return fallback

    def values_of(self, signals: Floats, situation: int) -> Floats:
        if self._is_fallback:
            times_chosen: Floats = np.exp(signals[_COUNT]).round()
            return _PER_CHOICE * times_chosen
        return super().values_of(signals, situation)

    def scores(self, users: Users) -> "RepeatScores | None":
        now = asked_at(users.query)
        signals_by_user = {}
        for user, history in enumerate(users.histories):
            if history and len(history.chosen[0].rows):
                signals_by_user[user] = history.chosen[0], self._signals(history, now)
        return RepeatScores(self, signals_by_user, users) if signals_by_user else None

    def _signals(self, history: History, now: float) -> Floats:
        chosen, item_of_event = history.chosen
        signals = _signals_before_log(
            item_of_event,
            self.catalogue.serials(chosen.rows),
            self._item_rates,
            history.weights,
            history.timestamps,
            history.repeats,
            history.length,
            now,
            self._usual_days,
        )
        return np.log(signals, out=signals)


@kernel
def _signals_before_log(
    item_of_event: Ints,
    serials: Ints,
    item_rates: Singles2,
    weights: Doubles,
    times: Doubles,
    repeats: Ints,
    length: int,
    now: float,
    usual_days: float,
) -> Floats:
    """[signals, the items of `serials`]. `item_of_event` has an entry for each positive event."""
    signals = np.zeros((_STEPS_TO + 1, len(serials)))
    for item in range(len(serials)):
        rates = item_rates[min(serials[item], len(item_rates) - 1)]
        signals[_RETURN_RATE, item] = rates[0]
        signals[_REACH, item] = rates[1]
        signals[_DAYS, item] = np.inf
        signals[_RECENT_BY_EVENTS, item] = _LEAST_RECENCY
        signals[_RECENT_BY_DAYS, item] = _LEAST_RECENCY
        signals[_LENGTH, item] = length

    for event in range(len(weights)):
        # A request that is dated before an event counts from that event.
        if weights[event] > 0 and times[event] > now:
            now = times[event]

    positives = 0
    idle = np.inf
    for event in range(len(weights)):
        if weights[event] <= 0:
            continue
        item = item_of_event[positives]
        positives += 1
        later_events = len(weights) - 1 - event
        days = usual_days if np.isnan(times[event]) else (now - times[event]) / DAY
        idle = min(idle, days + _LEAST_DAYS)
        signals[_COUNT, item] += repeats[event]
        signals[_DAYS, item] = min(signals[_DAYS, item], days + _LEAST_DAYS)
        signals[_WEIGHT, item] += weights[event] * repeats[event]
        if later_events < RECENT_EVENTS:
            signals[_RECENT_BY_EVENTS, item] += np.exp2(-later_events / _HALF_LIFE_EVENTS)
            signals[_RECENT_BY_DAYS, item] += np.exp2(-days / _HALF_LIFE_DAYS)

    items_since = 0
    for item in item_of_event[::-1]:
        if not signals[_ITEMS_SINCE, item]:
            items_since += 1
            signals[_ITEMS_SINCE, item] = items_since

    for item in range(len(serials)):
        signals[_WEIGHT, item] /= signals[_COUNT, item]
        signals[_IDLE, item] = idle

    recent_times = times[-RECENT_EVENTS:][weights[-RECENT_EVENTS:] > 0]
    recent_items = item_of_event[positives - len(recent_times) :]
    signals[_VISIT_SHARE] = _LEAST_SHARE + visit_shares(recent_items, recent_times, len(serials), now)
    signals[_SAME_HOUR] = _LEAST_SHARE + same_hour(recent_items, recent_times, len(serials), now)
    signals[_SECONDS] = _LEAST_SECONDS + seconds_in_visit(recent_items, recent_times, len(serials), now)
    signals[_STEPS_TO] = steps_from_latest(recent_items, recent_times, len(serials), now)
    return signals


class RepeatScores(SparseCurveScores):
    def attribution(self, rows: Rows) -> Attribution:
        indices = self._first_items.find(rows[0]).tolist()

        def times_chosen(item: int) -> float | None:
            if indices[item] < 0:
                return None
            return float(round(math.exp(self._first_signals.item(_COUNT, indices[item]))))

        return Attribution((_PATH,), self.values(rows)[:, :, None], [times_chosen])

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != HISTORY.kind:
            return None
        return rows[0], diagonal(self.values(rows)[0])
