"""Which user features move which item features, how surely, and whether alike in every environment."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.data.encoding import spans
from causpref_training.default.inputs import OWN_EDGES, Inputs
from causpref_training.default.sign_flip import FOLDS, Conditioned, EdgeTest
from causpref_training.default.weighting import WeightedInteractions, ridge

_MOST_USERS = 30_000
_RESAMPLES = 200
ENTRY_LEVEL = 0.01  # the chance that any feature without an effect gets an edge
EDGE_LEVEL = 0.02  # for each further edge of a feature that has one
_LEAST_OF_OWN = 0.15**2  # of the size of the feature's strongest edge
_LEAST_OF_ALL = 0.05**2  # of the size of the strongest edge of all
_MOST_MISS = 0.15  # of an effect, that other environments may fail to predict


@dataclass(frozen=True)
class UserEdges:
    """Each is [user features, item nodes]."""

    present: Mask
    stable: Mask
    support: Floats


class Discovery:
    """`responses` [items, columns] are item nodes, `targets` wide, each with the others partialled out."""

    def __init__(
        self, weighted: WeightedInteractions, responses: Floats, targets: list[int], rng: np.random.Generator
    ) -> None:
        data = weighted.data
        users = rng.permutation(data.user_count)[:_MOST_USERS]
        profiles, root = data.profile_of_user[users], np.sqrt(weighted.weights[users])[:, None]
        inputs = Inputs(data.schema, data.schema.environment is not None)
        columns = inputs.of(data)[profiles] * root
        self._features = [columns[:, span] for span in spans(data.schema.user_widths)]
        self._always = np.hstack([root, columns[:, data.profiles.shape[1] :]])
        self._responses, self._targets = weighted.shares[users] @ responses * root, spans(targets)
        self._environments: Rows | None = data.environments[profiles] if inputs.with_environment else None
        folds = min(FOLDS, len(users))
        self._resamples = rng.multinomial(folds, np.full(folds, 1 / folds), _RESAMPLES).astype(float)
        self._level = ENTRY_LEVEL / max(len(self._features) * len(targets), 1)

    def edges(self) -> UserEdges:
        shape = (len(self._features), len(self._targets))
        edges = UserEdges(np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape))
        if not all(shape):
            return edges
        causes = self._select()
        tests = {cause: self._given(causes - {cause}).test(self._features[cause]) for cause in sorted(causes)}
        strongest = max((test.size for own in tests.values() for test in own), default=0.0)
        for cause, own in tests.items():
            least = max(_LEAST_OF_OWN * max(test.size for test in own), _LEAST_OF_ALL * strongest)
            edges.support[cause] = self._support(own)
            edges.present[cause] = [test.size >= least and test.p_value < EDGE_LEVEL for test in own]
        edges.stable[:] = edges.present
        if self._environments is not None:
            self._mark_unstable(edges, causes, tests, _LEAST_OF_ALL * strongest)
        return edges

    def moved_by_environment(self, node: int) -> bool:
        """Whether users of different environments choose differently in this item node."""
        if self._environments is None:
            return False
        level = Conditioned(self._always[:, :1], self._responses, self._targets)
        return level.test(self._always[:, 1:])[node].p_value < ENTRY_LEVEL

    def _given(self, features: set[int]) -> Conditioned:
        columns = np.hstack([self._always, *(self._features[feature] for feature in sorted(features))])
        return Conditioned(columns, self._responses, self._targets)

    def _merit(self, tests: list[EdgeTest]) -> float:
        """The size of a feature's effects, or 0 unless one of them is beyond doubt."""
        beyond_doubt = any(test.p_value < self._level for test in tests)
        return sum(test.size for test in tests) if beyond_doubt else 0.0

    def _select(self) -> set[int]:
        """Add features while one tells something new, then drop those that later ones made needless."""
        causes: set[int] = set()
        for _ in range(2):  # a feature may show only once another is held fixed
            waiting = set(range(len(self._features))) - causes
            while waiting:
                given = self._given(causes)
                merits = {
                    feature: self._merit(given.test(self._features[feature])) for feature in sorted(waiting)
                }
                waiting = {feature for feature, merit in merits.items() if merit > 0}
                if waiting:
                    causes.add(best := max(merits, key=merits.__getitem__))
                    waiting.remove(best)
        while causes:
            merits = {
                c: self._merit(self._given(causes - {c}).test(self._features[c])) for c in sorted(causes)
            }
            if merits[weakest := min(merits, key=merits.__getitem__)] > _LEAST_OF_ALL * max(merits.values()):
                break
            causes.remove(weakest)
        return causes

    def _support(self, tests: list[EdgeTest]) -> Floats:
        """The share of resamples of the users in which the feature enters and the edge passes its test."""
        p_values = np.array([test.p_values(self._resamples) for test in tests])
        support: Floats = ((p_values < EDGE_LEVEL) & (p_values.min(0) < self._level)).mean(1)
        return support

    def _mark_unstable(
        self, edges: UserEdges, causes: set[int], tests: dict[int, list[EdgeTest]], least: float
    ) -> None:
        """Every feature is tried, since effects of opposite signs can cancel in the pooled test."""
        assert self._environments is not None
        where = self._environments[:, None] == np.arange(min(self._environments.max() + 1, OWN_EDGES))
        for feature, columns in enumerate(self._features):
            others = self._given(causes - {feature})
            main = _main_directions(others.apart(columns), others.residuals if feature in causes else None)
            local = (where[:, :, None] * main[:, None, :]).reshape(len(main), -1)
            differences = self._given(causes | {feature}).test(local)
            unstable = np.array(
                [
                    difference.p_value < (EDGE_LEVEL if edges.present[feature, node] else self._level)
                    and difference.size > least
                    and held_out_miss(main, others.residuals[:, target], where) > _MOST_MISS
                    for node, (difference, target) in enumerate(zip(differences, self._targets, strict=True))
                ]
            )
            if not unstable.any():
                continue
            pooled = (
                np.array([f.size for f in tests[feature]]) if feature in causes else np.zeros(len(unstable))
            )
            sizes = pooled + [difference.size for difference in differences]
            unstable &= edges.present[feature] | (sizes >= _LEAST_OF_OWN * sizes.max())
            added = unstable & ~edges.present[feature]
            edges.support[feature, added] = self._support(differences)[added]
            edges.present[feature] |= unstable
            # A weak edge gives the test little to go on, so it follows a stronger one of its feature.
            edges.stable[feature] &= ~unstable & (sizes > 0.5 * sizes[unstable].max(initial=0))


def _main_directions(columns: Floats, responses: Floats | None) -> Floats:
    """A feature's columns cut to the few combinations with most effect or, failing that, most variance."""
    moments = columns.T @ (columns if responses is None else responses)
    main: Floats = columns @ np.linalg.svd(moments, full_matrices=False)[0][:, :4]
    return main


def held_out_miss(columns: Floats, responses: Floats, where: Mask) -> float:
    """Hold each environment out: the share of its effect that the others' estimate misses, noise apart."""
    noise = ((responses - columns @ ridge(columns.T @ columns, columns.T @ responses, 1.0)) ** 2).sum(1)
    missed = whole = 0.0
    for inside in where.T:
        here, here_covariance = _estimate(columns[inside], responses[inside], noise[inside])
        there, there_covariance = _estimate(columns[~inside], responses[~inside], noise[~inside])
        spread = columns[inside].T @ columns[inside]
        missed += np.trace(spread @ ((here - there) @ (here - there).T - here_covariance - there_covariance))
        whole += np.trace(spread @ (here @ here.T - here_covariance))
    return float(missed / whole) if whole > 0 else 0.0


def _estimate(columns: Floats, responses: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Regression weights, and their covariance summed over the responses."""
    leverage = ridge(columns.T @ columns, columns.T, 1.0)
    return leverage @ responses, (leverage * noise) @ leverage.T
