"""Repeats: how often and how lately a user has chosen this very item."""

import time
from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights, distinct
from causpref.data.history import History
from causpref.query import RECENT_EVENTS
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, OwnItems, SparseScores, locate
from causpref.scoring.terms.trend_events import DAY

_PATH = CausalPath("history", "history", "times_chosen")
_FADING = 0.5 ** (np.arange(RECENT_EVENTS)[::-1] / 64)  # a half-life in the user's own events
_MONTH = 30  # days: the other half-life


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
        self._items = arrays["items"]  # [trained items + 1, 2]: the last row is for any posted since
        self._usual_days: float = self.spec.settings["days"]  # for an event without a time

    def scores(self, users: Users) -> "RepeatScores | None":
        now = time.time() if users.query.timestamp is None else users.query.timestamp
        histories = enumerate(users.histories)
        own = {
            user: self._own(history, now)
            for user, history in histories
            if history and max(history.weights) > 0
        }
        return RepeatScores(own, len(users)) if own else None

    def _own(self, history: History, now: float) -> OwnItems:
        weights = np.array(history.weights)
        liked, fading = np.flatnonzero(weights > 0), _FADING[-len(weights) :][weights[-RECENT_EVENTS:] > 0]
        times, repeats = np.array(history.timestamps)[liked], np.array(history.repeats)[liked]
        rows, item = distinct(np.array(history.rows)[liked])
        days = (np.fmax(now, np.fmax.reduce(times)) - times) / DAY  # an earlier `now` rewinds nothing
        days[np.isnan(days)] = self._usual_days
        recent, signals = slice(len(item) - len(fading), None), np.empty((len(self.SLOPES), len(rows)))
        signals[0], signals[1] = np.bincount(item, repeats), np.inf
        np.minimum.at(signals[1], item, days + 0.02)
        signals[2] = np.bincount(item[recent], fading, len(rows)) + 0.01
        signals[3] = np.bincount(item[recent], np.exp2(days[recent] / -_MONTH), len(rows)) + 0.01
        signals[4] = np.bincount(item, weights[liked] * repeats) / signals[0]
        signals[5], signals[6] = history.length, signals[1].min()
        signals[7:] = self._items[self.catalogue.trained_rows(rows)].T
        values = self.curves(np.log(signals, out=signals), history.length)
        return OwnItems(rows, signals, values, values.max())


class RepeatScores(SparseScores):
    def attribution(self, rows: Rows) -> Attribution:
        counts = {"times_chosen": lambda: np.exp(self.signals(rows[0])[0]).round()}
        return Attribution((_PATH,), self.values(rows)[:, :, None], counts)

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != "history":
            return None
        places, found = locate(self._own[0].rows, rows[0])
        return rows[0, places], np.eye(rows.shape[1])[:, places] * self._own[0].values[found]
