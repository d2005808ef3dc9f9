"""How a user's events move the preference, with no retraining."""

import numpy as np

from causpref.arrays import Floats, Weights


class HistoryRule:
    """preference = baseline + keep[n] × (E(V|U) − baseline) + evidence, after n events.

    The evidence is a weighted mean of the events' items in V. There are a few time scales, each with
    its own weights by an event's age, and each column of V mixes them in its own way.
    """

    def __init__(self, weights: Weights) -> None:
        self._recency = weights["recency"].astype(np.float64)  # [scales, window], the latest event first
        self._gain = weights["gain"].astype(np.float64)  # [scales, window + 1], by number of events
        self._mix = weights["mix"].astype(np.float64)  # [scales, V]
        self._centre = weights["centre"].astype(np.float64)  # [V]: the mean chosen item, which is no evidence
        self._keep = weights["keep"].astype(np.float64)  # [window + 1], by number of events
        self._unit = float(weights.get("unit", np.ones(1))[0])  # the weight of a usual event
        self.window: int = self._recency.shape[1]  # older events only count as seen

    def apply(self, features: Floats, weights: Floats) -> tuple[float, Floats]:
        """keep, and what each event adds to the preference [events, V], from its item's V; oldest first.

        An event counts as much as it weighs, in the mean and in n. A negative one pushes away from its item.
        """
        sizes = np.abs(weights) / self._unit
        count = min(float(sizes.sum()), self.window)
        below = min(int(count), self.window - 1)
        between = (below + 1 - count, count - below)
        gain, keep = self._gain[:, below : below + 2] @ between, self._keep[below : below + 2] @ between
        recency = self._recency[:, len(features) - 1 :: -1]
        shares = recency * (weights / self._unit) * (gain / (recency @ sizes))[:, None]
        return float(keep), (shares.T @ self._mix) * (features - self._centre)
