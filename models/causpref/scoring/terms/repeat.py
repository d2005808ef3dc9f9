"""Repeats: how often and how lately a user has chosen this very item."""

import math
import time
from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import Doubles, Ints, Singles2, kernel
from causpref.data.history import History
from causpref.query import RECENT_EVENTS
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users, diagonal
from causpref.scoring.terms.curves import CurveTerm, SparseCurveScores
from causpref.scoring.terms.trend_events import DAY

_PATH = CausalPath("history", "history", "times_chosen")
_EVENTS, _MONTH = 64, 30  # two half-lives: in the user's own events, and in days


class RepeatTerm(CurveTerm):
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
    }

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self._items = np.ascontiguousarray(arrays["items"], np.float32)  # the last row is for any new item
        self._usual_days: float = self.spec.settings["days"]  # for an event without a time

    def scores(self, users: Users) -> "RepeatScores | None":
        now = time.time() if users.query.timestamp is None else users.query.timestamp
        own = {
            user: (history.chosen[0], self._signals(history, now))
            for user, history in enumerate(users.histories)
            if history and len(history.chosen[1])
        }
        return RepeatScores(self, own, users) if own else None

    def _signals(self, history: History, now: float) -> Floats:
        chosen, places = history.chosen
        events = (history.weights, history.timestamps, history.repeats)
        serials = self.catalogue.as_trained(chosen.rows)
        signals = _of_events(places, serials, self._items, *events, history.length, now, self._usual_days)
        return np.log(signals, out=signals)


@kernel
def _of_events(
    items: Ints,
    serials: Ints,
    of_items: Singles2,
    weights: Doubles,
    times: Doubles,
    repeats: Ints,
    length: int,
    now: float,
    usual_days: float,
) -> Floats:
    """The signals before their logarithm. `items` has an entry for each positive event."""
    signals = np.zeros((9, len(serials)))
    liked = 0
    idle = np.inf
    for item in range(len(serials)):
        own = of_items[min(serials[item], len(of_items) - 1)]
        signals[7, item] = own[0]
        signals[8, item] = own[1]
        signals[1, item] = np.inf
        signals[2, item] = 0.01
        signals[3, item] = 0.01
        signals[5, item] = length
    for event in range(len(weights)):
        if weights[event] > 0 and times[event] > now:  # an earlier `now` rewinds nothing
            now = times[event]
    for event in range(len(weights)):
        if weights[event] > 0:
            item = items[liked]
            later = len(weights) - 1 - event
            days = usual_days if np.isnan(times[event]) else (now - times[event]) / DAY
            signals[0, item] += repeats[event]
            signals[1, item] = min(signals[1, item], days + 0.02)
            if later < RECENT_EVENTS:
                signals[2, item] += np.exp2(-later / _EVENTS)
                signals[3, item] += np.exp2(-days / _MONTH)
            signals[4, item] += weights[event] * repeats[event]
            liked = liked + 1
            idle = min(idle, days + 0.02)
    for item in range(len(serials)):
        signals[4, item] = signals[4, item] / signals[0, item]
        signals[6, item] = idle
    return signals


class RepeatScores(SparseCurveScores):
    def attribution(self, rows: Rows) -> Attribution:
        places = self._own[0].items.find(rows[0]).tolist()

        def times_chosen(item: int) -> float | None:
            return None if places[item] < 0 else float(round(math.exp(self._signals.item(0, places[item]))))

        return Attribution((_PATH,), self.values(rows)[:, :, None], {"times_chosen": times_chosen})

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        return (rows[0], diagonal(self.values(rows)[0])) if kind == "history" else None
