"""Whether `value_lift` tells the truth about heavy-tailed revenue: `python -m benchmarks.revenue`.

Users arrive between looks and go on buying, each at a rate of their own. All experiments of a case are
simulated at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats
from causpref_service.results.value_lift import Money, interval_radius

LOOKS = 50
CREDITED = 0.5  # of the purchases of users who see lists: those that name one
ANYWAY = 0.5  # of those: the ones that would have happened without the list


class Values(NamedTuple):
    draw: Callable[[np.random.Generator, int], Floats]
    mean: float


VALUES = {
    "lognormal, sigma 1": Values(lambda random, n: random.lognormal(3, 1, n), np.exp(3 + 1 / 2)),
    "lognormal, sigma 2.5": Values(lambda random, n: random.lognormal(1, 2.5, n), np.exp(1 + 2.5**2 / 2)),
    "Pareto, index 1.2": Values(lambda random, n: 5 * (1 + random.pareto(1.2, n)), 5 * 1.2 / 0.2),
}


class Shop(NamedTuple):
    values: Values
    share: float
    users: int  # by the last look; a multiple of LOOKS
    purchases: float  # on average, by a user who is there from the first look to the last


class Readings(NamedTuple):
    """Each is [experiments, looks]."""

    estimate: Floats
    radius: Floats
    truth: Floats  # what the treatment would change for each of the users so far, on average
    expectation: Floats  # the same for endlessly many users, among them bigger spenders than any so far

    def ever_misses(self, target: Floats) -> float:
        return float((np.abs(self.estimate - target) > self.radius).any(1).mean())


def simulate(shop: Shop, experiments: int, lost: float = 0.0, seed: int = 0) -> Readings:
    """A treated user does not make those of their purchases that need a list: the share `lost`."""
    random = np.random.default_rng(seed)
    first_look = np.arange(shop.users) * LOOKS // shop.users
    time_present = 1 - first_look / LOOKS
    treated = random.random((experiments, shop.users)) < shop.share
    rates = random.exponential(shop.purchases, treated.shape) * time_present

    buyer = np.repeat(np.arange(treated.size), random.poisson(rates).ravel())
    look = random.integers(first_look[buyer % shop.users], LOOKS)
    look = look[np.lexsort((look, buyer))]
    value = shop.values.draw(random, len(buyer))
    needs_list = random.random(len(buyer)) < lost
    is_made = ~(needs_list & treated.ravel()[buyer])
    spent = value * is_made
    first_purchase = buyer.searchsorted(buyer)

    def before(amounts: np.ndarray) -> np.ndarray:
        """The sum over the same buyer's earlier purchases."""
        running: np.ndarray = np.cumsum(amounts) - amounts
        return running - running[first_purchase]  # type: ignore[no-any-return]

    def by_look(amounts: np.ndarray) -> Floats:
        sums = np.bincount(buyer // shop.users * LOOKS + look, amounts, experiments * LOOKS)
        return sums.reshape(experiments, LOOKS).cumsum(1)

    control, treatment = (
        Money(
            users=in_arm.reshape(experiments, LOOKS, -1).sum(2).cumsum(1).astype(float),
            paying=by_look(in_arm.ravel()[buyer] * is_made * (before(is_made) == 0)),
            value=by_look(in_arm.ravel()[buyer] * spent),
            value_squares=by_look(in_arm.ravel()[buyer] * spent * (spent + 2 * before(spent))),
        )
        for in_arm in (~treated, treated)
    )
    estimate = treatment.value / treatment.users.clip(1) - control.value / control.users.clip(1)
    mean_time_present = (np.arange(LOOKS) + 2) / 2 / LOOKS
    expectation = -lost * shop.purchases * mean_time_present * shop.values.mean
    truth = -by_look(value * needs_list) / (control.users + treatment.users)
    return Readings(
        estimate, interval_radius(control, treatment), truth, np.broadcast_to(expectation, truth.shape)
    )


def main() -> None:
    print(f"{'values':21} share   users  A/A: ever a verdict  holdout: ever misses  its expectation  decides")
    for name, values in VALUES.items():
        for share, users in ((0.5, 200), (0.02, 2000), (0.1, 2000), (0.5, 10_000)):
            shop = Shop(values, share, users, purchases=1.0)
            alike = simulate(shop, 1000)
            holdout = simulate(shop, 1000, lost=CREDITED * (1 - ANYWAY), seed=1)
            decides = (holdout.estimate + holdout.radius < 0)[:, -1].mean()
            print(
                f"{name:21} {share:5} {users:7,} {alike.ever_misses(alike.truth):20.1%}",
                f"{holdout.ever_misses(holdout.truth):21.1%}",
                f"{holdout.ever_misses(holdout.expectation):16.1%}",
                f"{decides:8.1%}",
            )


if __name__ == "__main__":
    main()
