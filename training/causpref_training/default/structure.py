"""The closed-form first half of a fit: taste factors, the graph, and each edge's penalty."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from causpref.arrays import Floats, Mask
from causpref.encoding import spans
from causpref_training.default.discovery import Discovery, UserEdges
from causpref_training.default.inputs import Inputs
from causpref_training.default.item_edges import ItemEdges, item_edges
from causpref_training.default.prior import Regression
from causpref_training.default.sample import Sample
from causpref_training.default.space import Space
from causpref_training.default.taste import audience_factors, beyond, shared_factors
from causpref_training.run import Run

SHARED_RANK = 24
AUDIENCE_RANK = 24
AUDIENCE_PENALTY = 4.0  # times that of the shared factors: single items' audiences are mostly noise
PENALTY = 2.75  # times what the first-order problem suggests, which overshoots once exponentiated


@dataclass(frozen=True)
class Structure:
    """Its nodes are the named item features, then the shared and the audience factors: two parts of `taste`."""

    space: Space
    centre: Floats  # of the named columns
    user_edges: UserEdges  # the two parts of taste have the same edges
    item_edges: ItemEdges
    base_penalties: dict[bool, Floats]  # [columns, nodes], by whether the environment is known

    def regression(self, known: bool) -> Regression:
        return _regression(self.space, self.user_edges, known)

    def penalties(self, known: bool, multiplier: float, audience_multiplier: float) -> Floats:
        """[columns, factors]"""
        by_node = self.base_penalties[known] * multiplier * PENALTY
        by_node[:, len(self.item_edges.strength) + 1 :] *= audience_multiplier * AUDIENCE_PENALTY
        return by_node[:, self.space.node_of_factor]

    @property
    def has_audience_factors(self) -> bool:
        return len(self.space.widths) > len(self.item_edges.strength) + 1


def find_structure(sample: Sample, run: Run, audience: bool = True, prune: bool = True) -> Structure:
    """Without `prune` every user feature gets every edge: the model without its graph."""
    problem, rng = sample.problem, run.rng()
    widths, centre = list(problem.schema.named_widths), sample.popularity @ problem.named
    named = problem.named - centre.astype(np.float32)
    taste = beyond(shared_factors(sample, SHARED_RANK, rng), named, sample)
    features, all_widths = (
        (np.hstack([named, taste]), [*widths, taste.shape[1]]) if taste.shape[1] else (named, widths)
    )
    space = Space(sample, features, all_widths, np.zeros((features.shape[1],) * 2))
    if prune:
        edges = Discovery(sample, space.responses(standardised=True), space.factor_widths, rng).edges()
    else:
        every = np.ones((len(problem.schema.users), len(all_widths)), bool)
        edges = UserEdges(every, every, np.ones(every.shape))
    run.report(0.5)
    among_items = item_edges(sample, named, widths, _by_pull(space, edges, len(widths)), rng)
    with_taste = len(all_widths) > len(widths) and (
        edges.present[:, -1].any() or problem.schema.environment is not None
    )
    if not with_taste:
        features, all_widths, edges = named, widths, _columns(edges, list(range(len(widths))))
    space = _space(sample, features, all_widths, among_items)
    penalties = _penalties(space, edges)
    if with_taste and audience:
        known = problem.schema.environment is not None
        regression = _regression(space, edges, known)
        rows = regression.parents(len(widths))
        users = (regression.inputs.of(problem) - regression.mean)[:, rows]
        extra = audience_factors(
            sample, users, penalties[known][rows, -1] * PENALTY * AUDIENCE_PENALTY, features, AUDIENCE_RANK
        )
        if (extra := beyond(extra, features, sample)).shape[1]:
            nodes = [*range(len(all_widths)), len(widths)]
            space = _space(sample, np.hstack([features, extra]), [*all_widths, extra.shape[1]], among_items)
            edges, penalties = (
                _columns(edges, nodes),
                {key: value[:, nodes] for key, value in penalties.items()},
            )
    return Structure(space, centre, edges, among_items, penalties)


def _space(sample: Sample, features: Floats, widths: list[int], among_items: ItemEdges) -> Space:
    taste = features.shape[1] - len(among_items.weights)
    return Space(sample, features, widths, block_diag(among_items.weights, np.zeros((taste, taste))))


def _columns(edges: UserEdges, nodes: list[int]) -> UserEdges:
    return UserEdges(edges.present[:, nodes], edges.stable[:, nodes], edges.support[:, nodes])


def _regression(space: Space, edges: UserEdges, known: bool) -> Regression:
    schema = space.sample.problem.schema
    if not known:
        return Regression.of(Inputs(schema), space, edges.stable)
    unstable = edges.present & ~edges.stable
    features = np.flatnonzero(unstable.any(1)).tolist()
    allowed: Mask = np.vstack([edges.present, np.ones((1, len(space.widths)), bool), unstable[features]])
    return Regression.of(Inputs(schema, True, features), space, allowed)


def _penalties(space: Space, edges: UserEdges) -> dict[bool, Floats]:
    """With an environment, the stable weights take the penalties found with it held fixed.

    Otherwise a feature that merely tells environments apart would be trusted with their differences.
    """
    schema = space.sample.problem.schema
    if schema.environment is None:
        return {False: _regression(space, edges, False).penalties()}
    known = _regression(space, edges, True).penalties()
    return {True: known, False: known[: sum(schema.user_widths)]}


def _by_pull(space: Space, edges: UserEdges, count: int) -> list[int]:
    """The first `count` nodes, those that user features move most coming first."""
    regression = Regression.of(Inputs(space.sample.problem.schema), space, edges.present)
    weights = regression.solve(np.full(regression.moments.shape, 30.0))
    pulls = ((regression.spread @ weights) * weights).sum(0)
    return np.argsort(
        [-pulls[span].sum() for span in spans(space.factor_widths)[:count]], kind="stable"
    ).tolist()
