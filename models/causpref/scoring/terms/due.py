"""Due dates, for `buy-again`: an item rises as the user's usual time between purchases of it runs out."""

import time
from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.data.history import History
from causpref.distinct import Distinct, distinct
from causpref.scoring.terms.base import HISTORY, Attribution, CausalPath, Users, diagonal
from causpref.scoring.terms.sparse import SparseScores, UserItems
from causpref.scoring.terms.untrained import UntrainedTerm

_PATH = CausalPath(HISTORY.kind, HISTORY.kind, "days_since_bought")
_DAY = 86_400
_SAME_VISIT = 0.5  # days: purchases closer than this are one
_USUAL_INTERVAL = 30.0  # days, for a user who has bought nothing twice
_PRIOR_INTERVALS = 0.25  # how many of an item's intervals the user's usual one counts as
_RISE = 4.0  # what an item gains from the moment that it is bought until it is due


class DueTerm(UntrainedTerm):
    KIND = "due"
    TITLE = "due dates"
    PARENTS = (HISTORY,)
    VIAS: ClassVar = {
        "days_since_bought": {
            "label": "bought {value} days ago",
            "clause": ", as it was bought {value} days ago",
        }
    }

    def scores(self, users: Users) -> "DueScores | None":
        if not users.query.by_due_date:
            return None
        now = time.time() if users.query.timestamp is None else users.query.timestamp
        valued = []
        days_since = []
        for user, history in enumerate(users.histories):
            is_timed_purchase = (history.weights > 0) & np.isfinite(history.timestamps)
            if is_timed_purchase.any():
                items, days, intervals = _cycles(history, is_timed_purchase, now)
                valued.append(UserItems(user, items, _rise(days / intervals)))
                days_since.append(days)
        return DueScores(valued, len(users), days_since[0]) if valued else None


def _rise(share_of_interval: Floats) -> Floats:
    """From 0 to `_RISE`, steeply at first. An overdue item gains no more."""
    rise: Floats = _RISE * np.log1p(4 * share_of_interval.clip(0, 1)) / np.log(5)
    return rise


def _cycles(history: History, counted: Mask, now: float) -> tuple[Distinct, Floats, Floats]:
    """The items of these events, the days since each was last bought, and its usual interval in days."""
    items, indices = distinct(history.rows[counted])
    days_ago = (now - history.timestamps[counted]) / _DAY
    order = np.lexsort((days_ago, indices))
    indices = indices[order]
    days_ago = days_ago[order]
    is_latest = np.r_[True, np.diff(indices) != 0]
    gaps = np.r_[0, np.diff(days_ago)]
    is_interval = ~is_latest & (gaps > _SAME_VISIT)

    # Geometric means, so that one long absence counts for little.
    logs = np.log(gaps[is_interval])
    usual = logs.mean() if len(logs) else np.log(_USUAL_INTERVAL)
    sums = np.bincount(indices[is_interval], logs, len(items.rows))
    counts = np.bincount(indices[is_interval], minlength=len(items.rows))
    intervals = np.exp((sums + _PRIOR_INTERVALS * usual) / (counts + _PRIOR_INTERVALS))
    return items, days_ago[is_latest].clip(0), intervals


class DueScores(SparseScores):
    def __init__(self, valued: list[UserItems], users: int, days_since: Floats) -> None:
        """`days_since` is for the items of the first entry of `valued`."""
        super().__init__(valued, users)
        self._items = valued[0].items
        self._days_since = days_since

    def attribution(self, rows: Rows) -> Attribution:
        indices = self._items.find(rows[0]).tolist()

        def days_since(item: int) -> float | None:
            return None if indices[item] < 0 else float(round(self._days_since[indices[item]]))

        return Attribution((_PATH,), self.values(rows)[:, :, None], [days_since])

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        return (rows[0], diagonal(self.values(rows)[0])) if kind == HISTORY.kind else None
