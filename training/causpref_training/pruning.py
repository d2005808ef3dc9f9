"""From learned edge weights to an exact DAG. A penalty on cycles only makes them weak."""

import numpy as np

from causpref.arrays import Floats, Mask


def prune_to_dag(adjacency: Floats, user_nodes: int, weakest: float) -> Mask:
    """Keep edges from the strongest down, unless weak, from an item to a user, or closing a cycle.

    Weak is under `weakest` times the strongest edge from the same side into the same node.
    """
    weights = adjacency.copy()
    weights[user_nodes:, :user_nodes] = 0
    for side in (weights[:user_nodes], weights[user_nodes:]):
        side[side < weakest * side.max(0, initial=0)] = 0
    kept = np.zeros(weights.shape, bool)
    reaches = np.eye(len(weights), dtype=bool)
    for flat in np.argsort(-weights, axis=None, kind="stable")[: np.count_nonzero(weights)]:
        source, target = divmod(int(flat), len(weights))
        if not reaches[target, source]:
            kept[source, target] = True
            reaches |= np.outer(reaches[:, source], reaches[target])
    return kept
