"""95% intervals: Student's over users, and a bootstrap over seeds and users that pairs the models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from causpref.arrays import Floats, Rows

DRAWS = 1000


def standard_error(values: Floats, users: Rows | None = None) -> float:
    """Of the mean. Users are independent and one user's values are not, so `users` says whose each is."""
    deviations = values - np.mean(values) if len(values) else values
    if users is not None:
        deviations = np.bincount(np.unique(users, return_inverse=True)[1], deviations).astype(np.float64)
    count = len(deviations)
    return float(np.sqrt(count / (count - 1) * np.sum(deviations**2)) / len(values)) if count > 1 else 0.0


def margin(values: Floats, users: Rows | None = None, *, tests: int = 1) -> float:
    """Half the width of the 95% interval of the mean, with Bonferroni's correction for so many `tests`."""
    count = len(values) if users is None else len(np.unique(users))
    return float(stdtrit(max(count - 1, 1), 1 - 0.025 / tests)) * standard_error(values, users)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% interval
    high: float

    @classmethod
    def mean(cls, values: Floats) -> "Estimate":
        """Over users, so it leaves out the luck of training."""
        value = float(values.mean())
        half = margin(values)
        return cls(value, value - half, value + half)

    @classmethod
    def drop(cls, first: Floats, last: Floats) -> "Estimate | None":
        """1 − mean(last) / mean(first) for the same users, by the delta method; None if `first` is all 0."""
        if not first.any():
            return None
        ratio = last.mean() / first.mean()
        return cls.mean(1 - ratio - (last - ratio * first) / first.mean())

    @classmethod
    def of(cls, draws: Floats) -> "Estimate":
        """From `Bootstrap.means`, or any arithmetic on several of them."""
        low, high = np.quantile(draws[1:], [0.025, 0.975])
        return cls(float(draws[0]), float(low), float(high))

    @classmethod
    def ratio(cls, above: Floats, below: Floats) -> "Estimate | None":
        """None where the divisor is too near zero to say."""
        return cls.of(above / below) if (below > 0).all() else None

    @property
    def sign(self) -> int:
        """0 if the interval holds zero."""
        return int(self.low > 0) - int(self.high < 0)


class Bootstrap:
    """A user keeps one weight under every seed and model, so testing them again adds no false certainty."""

    def __init__(self, users: Iterable[int], seeds: int) -> None:
        rng = np.random.default_rng(0)
        self._users = np.array(sorted(set(users)))
        self._user_weights = np.ones((len(self._users), DRAWS + 1), np.float16)
        for block in np.array_split(self._user_weights, len(self._users) // 1000 + 1):
            block[:, 1:] = rng.standard_exponential((len(block), DRAWS))
        self._seed_weights = np.vstack([np.ones(seeds), rng.multinomial(seeds, [1 / seeds] * seeds, DRAWS)])

    def means(self, by_seed: Sequence[tuple[Sequence[int], Sequence[float]]]) -> Floats:
        """The mean over seeds of the mean over users: first as measured, then in each draw."""
        means = []
        for users, values in by_seed:
            weights = self._user_weights[np.searchsorted(self._users, users)].astype(np.float64)
            means.append(np.array(values) @ weights / weights.sum(0))
        return np.asarray((np.column_stack(means) * self._seed_weights).mean(1))
