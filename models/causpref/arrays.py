"""Names for the NumPy arrays passed around."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.integer[Any]]  # positions in a table; an *id* is the user's name, a *row* is ours
Mask = NDArray[np.bool_]
Weights = Mapping[str, Floats]

DECIMALS = 6  # scores are rounded, so that equal items tie whatever order the sums were taken in
SCALE = 10.0**DECIMALS  # for a kernel to round by


def section(weights: Weights, prefix: str) -> dict[str, Floats]:
    """The arrays named `prefix.*`, without the prefix."""
    start = prefix + "."
    return {name.removeprefix(start): array for name, array in weights.items() if name.startswith(start)}


def prefixed(prefix: str, weights: Weights) -> dict[str, Floats]:
    return {f"{prefix}.{name}": array for name, array in weights.items()}


def layers(weights: Weights, prefix: str) -> list[tuple[Floats, Floats]]:
    """The (weight, bias) pairs `prefix.0.*`, `prefix.1.*`, ..., each applied as x @ weight + bias."""
    own = section(weights, prefix)
    return [(own[f"{n}.weight"], own[f"{n}.bias"]) for n in range(len(own) // 2)]


def rescale(before: Floats, after: Floats) -> Floats:
    """DeepLIFT's rescale rule for a ReLU whose input moves from `before` to `after`: the chord's slope."""
    moved = after - before
    risen = np.maximum(after, 0) - np.maximum(before, 0)
    slope: Floats = np.divide(risen, moved, out=np.zeros_like(risen), where=moved != 0)
    return slope
