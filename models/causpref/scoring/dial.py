"""The `popularity` dial: from a setting between 0 and 1 to the weight of items' general appeal.

Where general appeal varies far more than what is personal, a weight of 0.1 already lists the best sellers.
So training finds the weights at which a list's popularity rises in even steps.
"""

from typing import Literal

import numpy as np

from causpref.arrays import Weights
from causpref.scoring.terms.base import Users

Asker = Literal["features", "history", "basket"]  # the most telling thing that a request holds


class Dial:
    def __init__(self, curves: Weights) -> None:
        """By `Asker`, the weights at evenly spaced settings. Without them a setting is its own weight."""
        self._curves = curves

    def weight(self, users: Users) -> float:
        setting = users.query.popularity
        curve = self._curves.get(asker_of(users)) if 0 < setting < 1 else None
        return setting if curve is None else float(np.interp(setting, np.linspace(0, 1, len(curve)), curve))


def asker_of(users: Users) -> Asker:
    return "basket" if users.query.basket else "history" if any(users.histories) else "features"
