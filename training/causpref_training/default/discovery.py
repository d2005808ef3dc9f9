"""Which user features move which item features, how surely, and whether alike in every environment."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from causpref.arrays import Floats, Mask, Rows
from causpref.data.columns import TASTE
from causpref.data.encoding import spans
from causpref_training.data.impressions import MOSTLY_SHOWN
from causpref_training.data.interactions import Interactions
from causpref_training.data.sparse_profiles import SparseProfiles
from causpref_training.default.inputs import LOCAL_ENVIRONMENTS, Inputs
from causpref_training.default.over_items import ITEM_LEVEL, ItemTest
from causpref_training.default.sign_flip import Conditioned, EdgeTest, fold_resamples
from causpref_training.default.space import ItemFeatureSpace
from causpref_training.default.weighting import Occasions, ridge
from causpref_training.engine.algebra import SparseRows, on
from causpref_training.engine.run import to_numpy

_MOST_USERS = 30_000
_MOST_OCCASIONS = 60_000
ENTRY_LEVEL = 0.01  # the chance that any feature without an effect gets an edge
# Where most likings were shown. Such a log is tested anew at each retraining, and an edge then steers it.
_ENTRY_LEVEL_IF_SHOWN = 0.001
EDGE_LEVEL = 0.02  # for each further edge of a feature that has one
_LEAST_OF_FEATURE = 0.15**2  # of the size of the feature's strongest edge
_LEAST_OF_ALL = 0.05**2  # of the size of the strongest edge of all
_REFUTED = 0.5  # of an effect on found likings: showings refute it if they clearly bear out less than this
_BORNE_OUT_LEVEL = 0.001  # an effect that is this sure among the showings alone is never refuted
_MOST_MISS = 0.15  # of an effect, that other environments may fail to predict


@dataclass(frozen=True)
class UserEdges:
    """Each is [user features, item nodes]."""

    present: Mask
    stable: Mask
    support: Floats
    unnamed: Mask  # passed over users and failed over items, so that taste carries the effect


class _Mixture(NamedTuple):
    """Where some of the tested likings were shown and some were found."""

    found_parts: Tensor  # [tested rows, 1]
    shown_responses: Tensor  # the part of the responses that is owed to shown likings


def barred(data: Interactions) -> Mask:
    """[user features, named item features and taste]: the pairs that may get no edge."""
    nodes = [*(encoding.name for encoding in data.schema.items), TASTE]
    pairs = [(user.name, node) in data.barred_edges for user in data.schema.users for node in nodes]
    return np.array(pairs, bool).reshape(-1, len(nodes))


def node_widths(space: ItemFeatureSpace) -> list[int]:
    """The factors of each named item feature, and then of all taste."""
    named = len(space.weighted.data.schema.items)
    return [*space.factor_widths[:named], sum(space.factor_widths[named:])]


def _tested(occasions: Occasions, data: Interactions, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """The occasions of some users in random order, and each one's user, numbered in that order."""
    order = rng.permutation(data.user_count)
    turn_of_user = np.full(data.user_count, _MOST_USERS)
    if data.exposure is not None and data.exposure.nnz:
        order = order[np.diff(data.exposure.indptr)[order] > 0]
    if data.impressions.size:  # users with a shown liking come first
        has_shown = np.bincount(data.user_of_event[data.was_shown], minlength=data.user_count) > 0
        ahead = has_shown[order] & (has_shown[order].cumsum() <= _MOST_USERS // 2)
        order = np.r_[order[ahead], order[~ahead]]
    turn_of_user[order] = np.arange(len(order))
    turns = turn_of_user[occasions.users]
    rows = np.argsort(turns, kind="stable")[:_MOST_OCCASIONS]
    rows = rows[turns[rows] < _MOST_USERS]
    return rows, turns[rows]


class Discovery:
    """The item nodes are the named features and then taste, even where `space` has no columns for it."""

    def __init__(self, space: ItemFeatureSpace, items: ItemTest, rng: np.random.Generator) -> None:
        weighted = space.weighted
        data = space.weighted.data
        targets = node_widths(space)
        occasions = weighted.occasions
        rows, users = _tested(occasions, data, rng)
        self._users = None if data.profile_in_context is None else users
        profiles = occasions.profiles[rows]
        self._device = weighted.device
        self._root = on(self._device, np.sqrt(occasions.weights[rows])[:, None])
        inputs = Inputs(data.schema, data.schema.environment is not None)
        columns = inputs.of(data)[profiles]
        self._features = [columns.columns(span) for span in spans(data.schema.user_widths)]
        environment = self._dense(columns.columns(slice(data.profiles.width, None)))
        self._always = torch.hstack([self._root, environment])
        choices = weighted.surplus(rows)
        self._items = items
        self._by_item = SparseRows(choices[:, items.rows].T, self._device)
        responses = on(self._device, space.responses(standardised=True), np.float32)
        self._responses = (SparseRows(choices, self._device) @ responses) * self._root
        self._targets = spans(targets)
        self._mixture: _Mixture | None = None
        if 0 < weighted.shown_share < 1:
            found_parts = on(self._device, weighted.found_shares[rows].sum(1)[:, None])
            shown = (SparseRows(weighted.contrasts[rows], self._device) @ responses) * self._root
            self._mixture = _Mixture(found_parts, shown)
            self._always = torch.hstack([self._root, self._root * found_parts, environment])
        self._environment = environment
        self._barred = barred(data)
        self._environments: Rows | None = data.environments[profiles] if inputs.with_environment else None
        self._resamples = fold_resamples(int(users[-1]) + 1, rng)
        entry_level = _ENTRY_LEVEL_IF_SHOWN if weighted.shown_share > MOSTLY_SHOWN else ENTRY_LEVEL
        self._level = entry_level / max(len(self._features) * len(targets), 1)

    def edges(self) -> UserEdges:
        shape = (len(self._features), len(self._targets))
        edges = UserEdges(
            np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape), np.zeros(shape, bool)
        )
        if not all(shape):
            return edges
        causes = self._select()
        while self._bar_refuted(causes):
            causes = self._select()
        tests: dict[int, list[EdgeTest]] = {}
        audiences: dict[int, Tensor] = {}
        for cause in sorted(causes):
            others = self._given(causes - {cause})
            tests[cause] = self._test(cause, others)
            audiences[cause] = self._audience(others.apart(self._dense(self._features[cause])))
        strongest = max((test.size for of_cause in tests.values() for test in of_cause), default=0.0)
        for cause, of_cause in tests.items():
            least = max(_LEAST_OF_FEATURE * max(test.size for test in of_cause), _LEAST_OF_ALL * strongest)
            edges.support[cause] = self._support(of_cause)
            edges.present[cause] = [test.size >= least and test.p_value < EDGE_LEVEL for test in of_cause]
        edges.stable[:] = edges.present
        by_environment = self._mark_unstable(edges, causes, tests, _LEAST_OF_ALL * strongest)
        self._test_over_items(edges, [*audiences.items(), *by_environment.items()])
        return edges

    def moved_by_environment(self, node: int) -> bool:
        """Whether users of different environments choose differently in this item node."""
        if self._environments is None:
            return False
        others = self._always[:, : self._always.shape[1] - self._environment.shape[1]]
        level = Conditioned(others, self._responses, self._targets, self._users)
        return level.test(self._environment)[node].p_value < ENTRY_LEVEL

    def _dense(self, block: SparseProfiles) -> Tensor:
        """[tested rows, columns], weighted. Only the features in use are held so."""
        return (SparseRows(block.slots, self._device) @ on(self._device, block.basis)).mul_(self._root)

    def _given(self, features: set[int], responses: Tensor | None = None) -> Conditioned:
        columns = torch.hstack([self._always, *(self._dense(self._features[n]) for n in sorted(features))])
        return Conditioned(
            columns, self._responses if responses is None else responses, self._targets, self._users
        )

    def _bar_refuted(self, causes: set[int]) -> bool:
        """Bar the effects that found likings show and showings contradict. Returns whether there were any.

        A liking that followed no impression may still have been shown: before logging began, or by e-mail.
        A feature whose strongest effect is refuted keeps only the edges that showings bear out.
        """
        if self._mixture is None:
            return False
        found_parts, shown_responses = self._mixture
        barred_before = self._barred.sum()
        for cause in sorted(causes):
            pooled = self._given(causes - {cause})
            among_shown = self._given(causes - {cause}, shown_responses)
            columns = pooled.apart(self._dense(self._features[cause]))
            spread = to_numpy(columns.T @ (columns * found_parts))
            effects = ridge(spread, to_numpy(columns.T @ (pooled.residuals - among_shown.residuals)), 1.0)
            predicted = to_numpy(columns) @ effects
            agreements = predicted * to_numpy(among_shown.residuals)
            if_equal = predicted**2 * (1 - to_numpy(found_parts))
            refuted = np.array(
                [_is_refuted(agreements[:, span].sum(1), if_equal[:, span].sum()) for span in self._targets]
            )
            doubtful = np.array([test.p_value > _BORNE_OUT_LEVEL for test in self._test(cause, among_shown)])
            strongest = np.argmax([test.size for test in self._test(cause, pooled)])
            self._barred[cause] |= doubtful & (refuted | (refuted & doubtful)[strongest])
        return bool(self._barred.sum() > barred_before)

    def _test(self, feature: int, given: Conditioned, columns: Tensor | None = None) -> list[EdgeTest]:
        """The evidence that a feature, or `columns` made of it, moves each node. A barred pair has none."""
        tests = given.test(self._dense(self._features[feature]) if columns is None else columns)
        return [
            EdgeTest(0 * test.agreement, 0.0) if is_barred else test
            for test, is_barred in zip(tests, self._barred[feature], strict=True)
        ]

    def _audience(self, columns: Tensor) -> Tensor:
        """[tested items, columns]: user columns, summed over the choices of each item."""
        return (self._by_item @ (columns * self._root).float()).double()

    def _test_over_items(self, edges: UserEdges, audiences: list[tuple[int, Tensor]]) -> None:
        """Move to taste each edge that none of its feature's audiences bears out."""
        if not audiences:
            return
        passed = np.zeros_like(edges.present)
        support = np.zeros_like(edges.support)
        passed[:, -1] = True  # taste claims nothing of items but that they differ
        support[:, -1] = 1
        for node, tests in enumerate(self._items.of_audiences([audience for _, audience in audiences])):
            for (feature, _), test in zip(audiences, tests, strict=True):
                passed[feature, node] |= test.p_value < ITEM_LEVEL
                share = (test.p_values(self._items.resamples) < ITEM_LEVEL).mean()
                support[feature, node] = max(support[feature, node], share)
        edges.unnamed[:] = edges.present & ~passed
        in_taste = edges.unnamed.copy()
        in_taste[:, -1] = edges.present[:, -1]
        edges.present[:, -1] = in_taste.any(1)
        edges.stable[:, -1] = in_taste.any(1) & (edges.stable | ~in_taste).all(1)
        edges.support[:, -1] = (edges.support * in_taste).max(1)
        edges.present[edges.unnamed] = edges.stable[edges.unnamed] = False
        edges.support[:] *= support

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
                merits = {feature: self._merit(self._test(feature, given)) for feature in sorted(waiting)}
                waiting = {feature for feature, merit in merits.items() if merit > 0}
                if waiting:
                    causes.add(best := max(merits, key=merits.__getitem__))
                    waiting.remove(best)
        while causes:
            merits = {c: self._merit(self._test(c, self._given(causes - {c}))) for c in sorted(causes)}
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
    ) -> dict[int, Tensor]:
        """Every feature is tried, since effects of opposite signs can cancel in the pooled test.

        Returns the audiences, by environment, of the features with an unstable edge.
        """
        audiences: dict[int, Tensor] = {}
        if self._environments is None:
            return audiences
        where = self._environments[:, None] == np.arange(
            min(self._environments.max() + 1, LOCAL_ENVIRONMENTS)
        )
        for feature, block in enumerate(self._features):
            others = self._given(causes - {feature})
            columns = others.apart(self._dense(block))
            residuals = others.residuals
            main = to_numpy(_main_directions(columns, residuals if feature in causes else None))
            local = on(self._device, (where[:, :, None] * main[:, None, :]).reshape(len(main), -1))
            pooled_model = self._given(causes | {feature})
            differences = self._test(feature, pooled_model, local)
            unstable = np.array(
                [
                    difference.p_value < (EDGE_LEVEL if edges.present[feature, node] else self._level)
                    and difference.size > least
                    and held_out_miss(main, to_numpy(residuals[:, target]), where) > _MOST_MISS
                    for node, (difference, target) in enumerate(zip(differences, self._targets, strict=True))
                ]
            )
            if not unstable.any():
                continue
            pooled = (
                np.array([f.size for f in tests[feature]]) if feature in causes else np.zeros(len(unstable))
            )
            sizes = pooled + [difference.size for difference in differences]
            unstable &= edges.present[feature] | (sizes >= _LEAST_OF_FEATURE * sizes.max())
            added = unstable & ~edges.present[feature]
            edges.support[feature, added] = self._support(differences)[added]
            edges.present[feature] |= unstable
            # A weak edge gives the test little to go on, so it follows a stronger one of its feature.
            edges.stable[feature] &= ~unstable & (sizes > 0.5 * sizes[unstable].max(initial=0))
            audiences[feature] = self._audience(pooled_model.apart(local))
        return audiences


def _is_refuted(agreements: Floats, if_equal: float) -> bool:
    """Whether the rows' agreements sum to clearly less than a share of what an equal effect would give."""
    return bool(agreements.sum() + 2 * np.linalg.norm(agreements) < _REFUTED * if_equal)


def _main_directions(columns: Tensor, responses: Tensor | None) -> Tensor:
    """A feature's columns cut to the few combinations with most effect or, failing that, most variance."""
    moments = columns.T @ (columns if responses is None else responses)
    main: Tensor = columns @ torch.linalg.svd(moments, full_matrices=False)[0][:, :4]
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
