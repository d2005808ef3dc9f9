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
        self._keep: list[float] = weights["keep"].tolist()  # [window + 1], by number of events
        self.window: int = self._recency.shape[1]  # older events only count as seen

    def keep(self, count: int) -> float:
        return self._keep[count]

    def evidence(self, features: Floats) -> Floats:
        """[events, V]: what each event adds to the preference, from its item's V; oldest first."""
        count = len(features)
        recency = self._recency[:, count - 1 :: -1]
        weights = recency * (self._gain[:, count] / recency.sum(1))[:, None]
        added: Floats = (weights.T @ self._mix) * (features - self._centre)
        return added
