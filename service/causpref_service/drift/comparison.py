"""How one feature's recent values differ from its training values, and whether that is more than chance.

Both sides are samples, so the allowance for chance grows as either shrinks. docs/drift.md has the rule.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import inf, log, sqrt

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.encoding import CategoryEncoding, NumberEncoding, ScalarEncoding
from causpref_service.drift.histograms import Counts

LEAST_VALUES = 100  # with fewer, a feature is not judged
LEAST_DISTANCE = 0.15  # with enough requests every difference is significant, so it must be large too
FALSE_ALARM = 1e-4  # the most that chance passes the limit, for one feature at one look
MOST_NAMED, LEAST_SHARE, POOLS = 16, 0.02, 6  # values that have a bin each, and bins that the rest share
FEW_HOLDERS = 5  # with so few, a value was kept partly by luck, whatever its share
OTHER = "(other values)"
UNSEEN = "(unseen)"


@dataclass(frozen=True)
class DistributionComparison:
    labels: list[str]
    training: Floats  # each label's share among those who have a value
    recent: Floats
    distance: float  # the share of users who would need another value for the two sides to agree
    limit: float  # the distance beyond which it has drifted; infinite while there are too few values


def compare(encoding: ScalarEncoding, block: Counts, training_users: int) -> DistributionComparison:
    given = int(block[0])
    held = max(training_users * (1 - encoding.missing), 1)
    recent = block[1:] / max(given, 1)
    spread = 1 / given + 1 / held if given >= LEAST_VALUES else inf
    if isinstance(encoding, NumberEncoding):
        training = np.array(encoding.shares)
        limit = max(_chance(len(recent) * log(2), spread), LEAST_DISTANCE)
        return DistributionComparison(
            _ranges(encoding.knots), training, recent, _variation(training, recent), limit
        )
    unseen = unseen_in_training(encoding)
    training = np.r_[np.array(encoding.shares) * (1 - unseen), unseen]
    by_kind = _compare_lists if encoding.kind == "list" else _compare_categories
    return by_kind(encoding.values, training, recent, spread, _borderline(training, held))


def unseen_in_training(encoding: CategoryEncoding) -> float:
    """The share of the training users with a value whose value was too rare to learn from."""
    return min(encoding.rare / (1 - encoding.missing), 1.0)


def _compare_categories(
    values: tuple[str, ...], training: Floats, recent: Floats, spread: float, borderline: float
) -> DistributionComparison:
    """Rare values are dealt into a few pools: one bin each would be all noise, one in all would be blind."""
    named = len(values)
    if named > MOST_NAMED:
        named = int((training[:MOST_NAMED] >= LEAST_SHARE).sum())
    pools = np.r_[np.arange(named), named + np.arange(len(values) - named) % POOLS, named + POOLS]
    distance = _variation(_merged(pools, training), _merged(pools, recent))
    chance = _chance(len(set(pools)) * log(2), spread) + borderline
    labels = [*values[:named], *[OTHER] * (named < len(values)), UNSEEN]
    shown = np.r_[np.arange(len(values)).clip(max=named), len(labels) - 1]
    return DistributionComparison(
        labels, _merged(shown, training), _merged(shown, recent), distance, max(chance, LEAST_DISTANCE)
    )


def _compare_lists(
    values: tuple[str, ...], training: Floats, recent: Floats, spread: float, borderline: float
) -> DistributionComparison:
    """A user holds several values, so each is judged alone and the distance is the largest gap."""
    gaps = np.abs(training - recent)
    chance = _chance(log(2 * len(gaps)), spread) + borderline
    notable = np.argsort(-np.maximum(training, recent)[:-1], kind="stable")[:MOST_NAMED]
    shown = sorted({*notable.tolist(), int(gaps.argmax()), len(values)})
    labels = [(*values, UNSEEN)[index] for index in shown]
    return DistributionComparison(
        labels, training[shown], recent[shown], float(gaps.max()), max(chance, LEAST_DISTANCE)
    )


def _variation(training: Floats, recent: Floats) -> float:
    return float(np.abs(training - recent).sum() / 2)


def _chance(log_sets: float, spread: float) -> float:
    """Hoeffding's bound on the largest gap between two samples' shares, over so many sets of values."""
    return sqrt((log_sets - log(FALSE_ALARM)) / 2 * spread)


def _borderline(training: Floats, held: float) -> float:
    """How many more new users than training users may hold an unseen value, with no drift at all.

    By Good and Turing's argument, it is the share whose value could be unseen had they themselves
    been left out of training: the holders of the rarest values that were kept, and of those that
    would then tie with them.
    """
    known = training[:-1]
    unseen = float(training[-1])
    at_risk = known[(known < known.min() + 1.5 / held) & (known < max(LEAST_SHARE, FEW_HOLDERS / held))]
    return min(float(at_risk.sum()), 4 * unseen)


def _merged(groups: Rows, shares: Floats) -> Floats:
    return np.bincount(groups, shares).astype(float)


def _ranges(knots: tuple[float, ...]) -> list[str]:
    """With as few digits as tell the knots apart."""
    for digits in range(6, 18):
        ends = [f"{knot:.{digits}g}" for knot in knots]
        if len(set(ends)) == len(ends):
            break
    return [f"< {ends[0]}", *(f"{low} to < {high}" for low, high in pairwise(ends)), f"≥ {ends[-1]}"]
