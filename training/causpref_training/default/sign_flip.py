"""One test: does a block of columns move a response, given other columns?

The samples, users or items, are dealt into folds. Without an effect, the folds' estimates of it are
independent and centred on zero, so the sum of their pairwise products is too; with one, it is positive. The
null distribution is that of flipping the folds' signs, so nothing is assumed about the noise or its tails.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import chdtrc
from torch import Tensor

from causpref.arrays import Floats, Rows
from causpref_training.engine.algebra import on
from causpref_training.engine.run import to_numpy

FOLDS = 100
_RESAMPLES = 200


def fold_resamples(samples: int, rng: np.random.Generator) -> Floats:
    """[resamples, folds]: how often each bootstrap resample holds each fold."""
    folds = min(FOLDS, samples)
    return rng.multinomial(folds, np.full(folds, 1 / folds), _RESAMPLES).astype(float)


@dataclass(frozen=True)
class EdgeTest:
    agreement: Floats  # [folds, folds]: products of the folds' estimates, none of a fold with itself
    size: float  # the variance over users of the effect on an item's score, less the noise
    inflation: float = 1.0  # of the null's spread, by the columns held fixed

    def p_values(self, counts: Floats) -> Floats:
        """By three moments of the null, for resamples that hold each fold `counts` times."""
        variance = 2 * float((self.agreement**2).sum())
        if variance < 1e-60:
            return np.ones(len(counts))
        scaled = self.agreement / variance**0.5
        freedom = 8 / max(8 * float(((scaled @ scaled) * scaled).sum()), 1e-2) ** 2
        z = ((counts @ scaled) * counts).sum(1) / self.inflation
        tail: Floats = chdtrc(freedom, (freedom + z * (2 * freedom) ** 0.5).clip(0))
        return tail

    @property
    def p_value(self) -> float:
        return float(self.p_values(np.ones((1, len(self.agreement))))[0])


class Conditioned:
    """Columns held fixed, and what they leave unexplained. Rows are weighted, and in double precision.

    Each row is a sample, in random order, unless `samples` numbers the one that each belongs to.
    """

    def __init__(
        self, columns: Tensor, responses: Tensor, targets: list[slice], samples: Rows | None = None
    ) -> None:
        self._columns = columns
        self._targets = targets
        self._samples = len(columns) if samples is None else int(samples.max()) + 1
        folds = min(FOLDS, self._samples)
        self._folds: list[slice | Tensor] = [
            slice(fold, None, folds)
            if samples is None
            else on(columns.device, np.flatnonzero(samples % folds == fold), np.int64)
            for fold in range(folds)
        ]
        spread = columns.T @ columns
        spread.diagonal().add_(1e-6)
        self._inverse = torch.linalg.inv(spread)
        self.residuals = self.apart(responses)

    def apart(self, columns: Tensor) -> Tensor:
        """Their residuals, after a regression on the columns that are held fixed."""
        return torch.addmm(columns, self._columns, self._inverse @ (self._columns.T @ columns), alpha=-1)

    def test(self, columns: Tensor) -> list[EdgeTest]:
        """The evidence that `columns` move each target."""
        samples = self._samples
        folds = len(self._folds)
        unexplained = self.apart(columns)
        # A column that the given ones explain is left with nothing but rounding errors, and is dropped.
        unexplained *= unexplained.square().sum(0) >= 1e-6 * columns.square().sum(0)
        estimates = torch.stack([unexplained[fold].T @ self.residuals[fold] for fold in self._folds])
        variances, directions = torch.linalg.eigh(unexplained.T @ unexplained)
        whitened = (directions / (variances.clamp(min=0) + 5).sqrt()).T @ estimates
        # Fitting the given columns ties the residuals together, which inflates the products' sum and spread.
        tied = min(self._columns.shape[1] / samples, 0.9)
        bias = tied / (1 - tied)
        tests = []
        for target in self._targets:
            flat, white = (part[:, :, target].flatten(1) for part in (estimates, whitened))
            agreement = to_numpy(flat @ flat.T)
            agreement -= bias * np.trace(agreement) / max(folds * (folds - 1), 1)
            np.fill_diagonal(agreement, 0)
            size = ((white.sum(0) ** 2).sum() - (1 + bias) * (white**2).sum()) / len(columns)
            tests.append(EdgeTest(agreement, max(float(size), 0.0), 1 + bias))
        return tests
