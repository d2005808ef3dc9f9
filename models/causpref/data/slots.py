"""A list's slots, in bands that are taken about equally often. Band 0 is for an unknown slot."""

import numpy as np

from causpref.arrays import Floats, Rows

_FIRST_SLOTS = np.array([*range(1, 11), 11, 14, 18, 25, 40, 70, 150])  # of each band
# Log-odds, until a log says otherwise. An unknown slot counts as one a little way down.
USUAL_SLOT_EFFECTS: Floats = -0.5 * np.log(np.r_[4, _FIRST_SLOTS])


def slot_bands(slots: Rows) -> Rows:
    """`slots` count from 1, and are 0 where unknown."""
    return _FIRST_SLOTS.searchsorted(slots, "right")
