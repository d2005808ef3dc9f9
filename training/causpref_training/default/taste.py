"""Taste: item factors from the interactions, for what the named features leave unsaid."""

import numpy as np
from scipy import linalg, sparse

from causpref.arrays import Floats, Mask
from causpref_training.default.weighting import WeightedInteractions, gram, ridge

_RARITY = 10.0  # an item under this many times the mean popularity has its factors damped
_MOST_ITEMS = 20_000  # that get audience factors: the most popular


def shared_factors(weighted: WeightedInteractions, rank: int, rng: np.random.Generator) -> Floats:
    """[items, ≤ rank]: the main ways in which users' choices differ. They owe nothing to user features."""
    damping = (weighted.popularity + _RARITY / weighted.data.item_count) ** -0.5
    by_user, by_item = (
        sparse.diags_array(part.astype(np.float32)) for part in (np.sqrt(weighted.weights), damping)
    )
    matrix = by_user @ weighted.shares @ by_item
    width = min(rank + 8, *matrix.shape)
    basis = rng.standard_normal((matrix.shape[1], width), np.float32)
    for _ in range(5):  # subspace iteration
        basis = _orthonormal(matrix.T @ (matrix @ basis))
    projected = matrix @ basis
    _, directions = np.linalg.eigh(projected.T @ projected)
    factors: Floats = basis @ directions[:, ::-1][:, :rank] * damping[:, None].astype(np.float32)
    return factors


def audience_factors(
    weighted: WeightedInteractions, users: Floats, penalties: Floats, known: Floats, kept: Mask, rank: int
) -> Floats:
    """[items, ≤ rank]: how single items' audiences differ in `users` [profiles, columns], beyond `known`.

    This is a ridge regression from user columns to each item's lift, cut to a low rank. What a known column
    explains of a user column stays in where `kept` [known, columns] says so.
    """
    head = np.argsort(-weighted.popularity, kind="stable")[:_MOST_ITEMS]
    popularity, shares = weighted.popularity[head], weighted.profile_shares - weighted.profile_aversion
    weighted_users = users * weighted.profile_weights[:, None].astype(np.float32)
    explained = ridge(weighted.covariance(known), (shares @ known).T @ weighted_users, 1e-6)
    explained[kept] = 0
    residuals = shares[:, head].T @ weighted_users - popularity[:, None] * (known[head] @ explained)
    spread = gram(users, weighted.profile_weights)
    lift = ridge(spread, residuals.T, penalties).T / weighted.smoothed_popularity[head, None]
    lift = np.arcsinh(lift)  # scores are logarithms: a lift of 50 is not 50 times that of 1
    root = linalg.cholesky(spread + 1e-6 * np.eye(len(spread)), lower=True)
    _, directions = np.linalg.eigh(gram(lift @ root, popularity))
    factors = np.zeros((weighted.data.item_count, min(rank, len(directions))), np.float32)
    factors[head] = lift @ root @ directions[:, ::-1][:, :rank]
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


def _orthonormal(columns: Floats) -> Floats:
    lengths, directions = np.linalg.eigh(gram(columns, np.ones(len(columns))))
    kept = lengths > 1e-10 * lengths[-1]
    basis: Floats = columns @ (directions[:, kept] / np.sqrt(lengths[kept])).astype(np.float32)
    return basis
