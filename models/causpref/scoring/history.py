"""How a user's events move the preference, with no retraining."""

import numpy as np

from causpref.arrays import Floats, Weights
from causpref.compiled import Doubles, Doubles2, kernel


class HistoryRule:
    """preference = baseline + keep[n] × (E(V|U) − baseline) + evidence, after n events.

    The evidence is a weighted mean of the events' items in V. There are a few time scales, each with
    its own weights by an event's age, and each column of V mixes them in its own way.
    """

    def __init__(self, weights: Weights) -> None:
        # [scales, window], the latest event first
        self._recency = weights["recency"].astype(np.float64, order="C")
        # [scales, window + 1], by number of events
        self._gain = weights["gain"].astype(np.float64, order="C")
        self._mix = weights["mix"].astype(np.float64, order="C")  # [scales, V]
        # [V]: the mean chosen item, which is no evidence
        self._centre = weights["centre"].astype(np.float64, order="C")
        self._keep = weights["keep"].astype(np.float64, order="C")  # [window + 1], by number of events
        self._unit = float(weights.get("unit", np.ones(1))[0])  # the weight of a usual event
        self.window: int = self._recency.shape[1]  # older events only count as seen

    def apply(self, features: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
        """keep, what each event adds to the preference [events, V], and their sum; oldest first.

        `features` has the V of each event's item, for no more events than the window. An event counts as much
        as it weighs, in the mean and in n. A negative one pushes away from its item.
        """
        return _apply(
            features, weights / self._unit, self._recency, self._gain, self._mix, self._centre, self._keep
        )


@kernel
def _apply(
    features: Doubles2,
    weights: Doubles,
    recency: Doubles2,
    gain: Doubles2,
    mix: Doubles2,
    centre: Doubles,
    keep: Doubles,
) -> tuple[float, Floats, Floats]:
    events, width = features.shape
    window = recency.shape[1]
    count = 0.0
    for weight in weights:
        count += abs(weight)
    below = int(min(count, window - 1))
    along = min(count, window) - below
    by_event = np.zeros((events, width))
    total = np.zeros(width)
    for scale in range(len(recency)):
        size = 0.0
        for event in range(events):
            size += recency[scale, events - 1 - event] * abs(weights[event])
        scaled = (gain[scale, below] * (1 - along) + gain[scale, below + 1] * along) / size
        for event in range(events):
            share = recency[scale, events - 1 - event] * weights[event] * scaled
            for column in range(width):
                by_event[event, column] += share * mix[scale, column]
    for event in range(events):
        for column in range(width):
            by_event[event, column] *= features[event, column] - centre[column]
            total[column] += by_event[event, column]
    return keep[below] * (1 - along) + keep[below + 1] * along, by_event, total
