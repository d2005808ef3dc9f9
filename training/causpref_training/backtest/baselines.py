"""What could be served with no model: popularity, recent popularity, and a user's most rebought items."""

from collections.abc import Sequence

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.pipeline import Pipeline
from causpref.scoring.terms.trend_events import DAY
from causpref_training.backtest.replay import Posed, Replay
from causpref_training.data.click_model import fit_click_model
from causpref_training.data.interactions import Interactions

HALF_LIVES = (100, 1_000, 10_000)  # of recent popularity, in events, where no trend supplies them


class Baselines:
    """Counts of a log's events as they stood at each question. A user's day counts once for an item.

    `row_of` gives each of the log's items its row in the questions' catalogue. `half_lives` are in events.
    """

    def __init__(self, log: Interactions, row_of: Rows, size: int, half_lives: Sequence[float] = ()) -> None:
        times = np.nan_to_num(log.timestamps, nan=-np.inf)
        days = np.nan_to_num(log.timestamps // DAY)
        opens_day = np.r_[True, (np.diff(log.user_of_event) != 0) | (np.diff(days) != 0)]
        _, events = np.unique(opens_day.cumsum() * log.item_count + log.item_indices, return_index=True)
        events = events[row_of[log.item_indices[events]] >= 0]
        events = events[np.argsort(times[events], kind="stable")]
        self._times = times[events]
        self._rows = row_of[log.item_indices[events]]
        self._half_lives = [*half_lives, np.inf]
        self._counts = np.zeros((len(self._half_lives), size))
        self._counted = 0

    def scores(self, posed: Posed) -> Floats:
        """[baselines, items]: the counts at each half-life, the counts in all, and most rebought.

        The questions must come in time order.
        """
        self._count_until(posed.known_until)
        history = posed.users.histories[0]
        times_chosen = np.bincount(history.rows[history.weights > 0], minlength=self._counts.shape[1])
        popularity = self._counts[max(len(self._counts) - 2, 0)]
        return np.vstack([self._counts, times_chosen + popularity / (popularity.max() + 1)])

    def _count_until(self, moment: float) -> None:
        due = int(self._times.searchsorted(moment))
        if due <= self._counted:
            return
        rows = self._rows[self._counted : due]
        times = self._times[self._counted : due]
        later_events = len(times) - times.searchsorted(times, "right")
        for counts, half_life in zip(self._counts, self._half_lives, strict=True):
            counts *= 0.5 ** (len(rows) / half_life)
            counts += np.bincount(rows, 0.5 ** (later_events / half_life), len(counts))
        self._counted = due


def top_rows(scores: Floats, rows: Rows, k: int) -> Rows:
    """[lists, k]: for each row of `scores` [lists, items], the best of these `rows`.

    Of equal items the earlier comes first, as the lower id does in serving.
    """
    k = min(k, len(rows))
    losses = -scores[:, rows]
    best = np.sort(np.argpartition(losses, k - 1)[:, :k])
    reaches_last = losses <= np.take_along_axis(losses, best, 1).max(1, keepdims=True)
    for tied in np.flatnonzero(np.count_nonzero(reaches_last, axis=1) > k):
        contenders = np.flatnonzero(reaches_last[tied])
        best[tied] = contenders[np.argsort(losses[tied, contenders], kind="stable")[:k]]
    order = np.argsort(np.take_along_axis(losses, best, 1), kind="stable")
    return rows[np.take_along_axis(best, order, 1)]


def click_rates(log: Interactions, pipeline: Pipeline) -> Floats:
    """[the pipeline's items]: the log odds that an impression of each is taken, shrunk toward their mean."""
    log_odds = np.zeros(pipeline.catalogue.size)
    if log.impressions.size:
        row_of = Replay(log).rows_in(pipeline)
        log_odds[row_of[row_of >= 0]] = fit_click_model(log).items[row_of >= 0]
    return log_odds
