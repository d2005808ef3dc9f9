"""Repeats: how often and how lately a user has chosen this very item."""

import time
from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.data.history import History
from causpref.query import RECENT_EVENTS
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, OwnItems, SparseScores

DAY = 86_400
_PATH = CausalPath("history", "history", "times_chosen")
_FADING = 0.5 ** (np.arange(RECENT_EVENTS)[::-1] / np.c_[[8.0, 64.0]])  # half-lives in the user's own events


class RepeatTerm(CurveTerm):
    SLOPES: ClassVar = {
        "count": 1.0,
        "days": -0.3,
        "few": 0.0,
        "many": 0.0,
        "length": 0.0,
        "loyalty": 0.0,
        "users": 0.0,
        "idle": 0.0,
        "month": 0.0,
        "weight": 0.0,
    }

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self._items = arrays["items"]  # [trained items + 1, 2]: the last row is for any posted since
        self._usual_days: float = self.spec.settings["days"]  # for an event without a time

    def scores(self, users: Users) -> "RepeatScores | None":
        now = time.time() if users.query.timestamp is None else users.query.timestamp
        own = {user: self._own(history, now) for user, history in enumerate(users.histories) if history}
        own = {user: items for user, items in own.items() if items is not None}
        return RepeatScores(own, len(users)) if own else None  # type: ignore[arg-type]

    def _own(self, history: History, now: float) -> OwnItems | None:
        weights, times = np.array(history.weights), np.array(history.timestamps)
        rows, item = np.unique(history.rows, return_inverse=True)
        counts = np.bincount(item, (weights > 0) * history.repeats)
        latest = np.full(len(rows), np.nan)
        np.fmax.at(latest, item, np.where(weights > 0, times, np.nan))
        newest = np.fmax.reduce(latest)
        now = np.fmax(now, newest)  # an earlier time rewinds nothing
        days = np.nan_to_num((now - latest) / DAY, nan=self._usual_days)
        recent, liked = item[-RECENT_EVENTS:], weights[-RECENT_EVENTS:] > 0
        faded = [np.bincount(recent, fading[-len(recent) :] * liked, len(rows)) for fading in _FADING]
        month = np.bincount(
            recent, np.nan_to_num(0.5 ** ((now - times[-RECENT_EVENTS:]) / DAY / 30)) * liked, len(rows)
        )
        total = np.bincount(item, weights.clip(0) * history.repeats)
        known = self._items[self.catalogue.trained_rows(rows)].T
        ones = np.ones(len(rows))
        signals = np.log(
            [
                counts + 1e-9,
                days + 0.02,
                faded[0] + 0.01,
                faded[1] + 0.01,
                ones * history.length,
                *known,
                ones * (days.min() + 0.02),
                month + 0.01,
                (total + 1e-9) / (counts + 1e-9),
            ]
        )
        rows, signals = rows[counts > 0], signals[:, counts > 0]
        if not len(rows):
            return None
        values = self.curves(signals, history.length)
        return OwnItems(rows, signals, values, values.max())


class RepeatScores(SparseScores):
    def attribution(self, rows: Rows) -> Attribution:
        shown = {"times_chosen": lambda: np.nan_to_num(np.exp(self.signals(rows[0])[0])).round()}
        return Attribution((_PATH,), self.values(rows)[:, :, None], shown)

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats]:
        if kind != "history":
            return super().events(kind, rows)
        (values,) = self.values(rows)
        return rows[0, values != 0], np.diag(values)[:, values != 0]
