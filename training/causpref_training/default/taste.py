"""Taste: item factors from the interactions, for what the named features leave unsaid."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from causpref.arrays import Floats, Mask, Rows
from causpref_training.default.prior import Regression
from causpref_training.default.weighting import WeightedInteractions, ridge
from causpref_training.engine.algebra import SparseRows, gram, on
from causpref_training.engine.collectives import summed
from causpref_training.engine.run import to_numpy

_RARITY = 10.0  # an item under this many times the mean popularity has its factors damped
_MOST_ITEMS = 20_000  # that get audience factors: the most popular


def shared_factors(weighted: WeightedInteractions, rank: int, rng: np.random.Generator) -> Floats:
    """[items, ≤ rank]: the main ways in which users' choices differ. They owe nothing to user features."""
    device = weighted.device
    users = weighted.data.everyone.users
    items = weighted.data.item_count
    damping = on(device, (weighted.popularity[:, None] + _RARITY / items) ** -0.5, np.float32)
    weights = on(device, weighted.weights[:, None], np.float32)
    by_user = SparseRows(weighted.shares, device)
    by_item = SparseRows(weighted.shares.T, device)

    def spread(basis: Tensor) -> Tensor:
        return damping * _summed(weighted, by_item @ (by_user @ (damping * basis)).mul_(weights))

    basis = on(device, rng.standard_normal((items, min(rank + 8, users, items)), np.float32), np.float32)
    for _ in range(5):  # subspace iteration
        basis = _orthonormal(spread(basis))
    _, directions = torch.linalg.eigh(basis.T.double() @ spread(basis).double())
    return to_numpy(basis @ directions.flip(1)[:, :rank].float() * damping)


def audience_factors(regression: Regression, rows: Rows, penalties: Floats, kept: Mask, rank: int) -> Floats:
    """[items, ≤ rank]: how single items' audiences differ in these `rows` of the inputs, beyond V.

    This is a ridge regression from user columns to each item's lift, cut to a low rank. What a column of V
    explains of a user column stays in where `kept` [V, rows] says so.
    """
    weighted = regression.space.weighted
    known = regression.space.features
    device = weighted.device
    users = regression.inputs.of(weighted.data).columns(rows)
    by_item = (weighted.profile_found_shares + weighted.profile_contrasts - weighted.profile_aversion).T
    weights = weighted.profile_weights.astype(np.float32)
    by_slot = sparse.csr_array(by_item @ (sparse.diags_array(weights) @ users.slots))
    counts = weighted.summed(by_item @ weights)
    mean = regression.mean[rows]
    moments = weighted.summed(weighted.product(by_slot.T, known)).T @ users.basis - np.outer(
        counts @ known, mean
    )
    explained = ridge(weighted.covariance(known), moments, 1e-6)
    explained[kept] = 0
    head = np.argsort(-weighted.popularity, kind="stable")[:_MOST_ITEMS]
    popularity = on(device, weighted.popularity[head])
    lift = _summed(weighted, SparseRows(by_slot[head], device) @ on(device, users.basis))
    lift.addr_(on(device, counts[head]), on(device, mean), alpha=-1)
    lift.addmm_(popularity[:, None] * on(device, known[head]), on(device, explained), alpha=-1)
    spread = regression.spread[np.ix_(rows, rows)]
    identity = np.eye(len(rows))
    lift = lift @ on(device, ridge(spread, identity, penalties))
    lift /= on(device, weighted.smoothed_popularity[head, None])
    # Scores are logarithms: a lift of 50 is not 50 times that of 1.
    lift = lift.asinh_() @ on(device, np.linalg.cholesky(spread + 1e-6 * identity))
    _, directions = torch.linalg.eigh(gram(lift, popularity))
    factors = np.zeros((weighted.data.item_count, min(rank, len(directions))), np.float32)
    factors[head] = to_numpy(lift @ directions.flip(1)[:, :rank])
    return factors


def beyond(factors: Floats, known: Floats, weighted: WeightedInteractions) -> Floats:
    """What `known` (centred) does not explain of `factors`: centred, uncorrelated and of unit variance."""
    factors = factors - (weighted.popularity @ factors).astype(np.float32)
    factors /= np.sqrt(np.diag(weighted.covariance(factors))).clip(1e-20).astype(np.float32)
    factors -= known @ ridge(weighted.covariance(known), weighted.covariance(known, factors), 1e-6).astype(
        np.float32
    )
    variances, directions = np.linalg.eigh(weighted.covariance(factors))
    kept = variances > 0.01
    whitened: Floats = factors @ (directions[:, kept] / np.sqrt(variances[kept])).astype(np.float32)
    return whitened


def _summed(weighted: WeightedInteractions, local: Tensor) -> Tensor:
    return summed(local) if weighted.data.totals else local


def _orthonormal(columns: Tensor) -> Tensor:
    lengths, directions = torch.linalg.eigh(gram(columns, columns.new_ones(len(columns))))
    kept = lengths > 1e-10 * lengths[-1]
    basis: Tensor = columns @ (directions[:, kept] / lengths[kept].sqrt()).float()
    return basis
