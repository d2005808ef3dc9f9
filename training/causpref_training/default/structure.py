"""The closed-form first half of a fit: taste factors, the graph, and each edge's penalty."""

from dataclasses import dataclass, replace

import numpy as np

from causpref.arrays import Floats, Mask
from causpref.data.encoding import spans
from causpref_training.default.discovery import Discovery, UserEdges, barred
from causpref_training.default.inputs import Inputs
from causpref_training.default.item_edges import ItemEdges, item_edges
from causpref_training.default.over_items import ItemTest
from causpref_training.default.prior import Regression
from causpref_training.default.space import ItemFeatureSpace
from causpref_training.default.taste import audience_factors, beyond, shared_factors
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run

SHARED_RANK = 24
AUDIENCE_RANK = 24
AUDIENCE_PENALTY = 4.0  # times that of the shared factors: single items' audiences are mostly noise
PENALTY = 2.75  # times what the first-order problem suggests, which overshoots once exponentiated
LOGISTIC_PENALTY = 0.6  # in its place: log-odds must move further than logarithms for the same effect


@dataclass(frozen=True)
class Structure:
    """Its nodes are the named item features, then two parts of `taste`: shared and audience factors."""

    space: ItemFeatureSpace
    centre: Floats  # of the named columns
    user_edges: UserEdges  # the two parts of taste have the same edges
    item_edges: ItemEdges
    base_penalties: dict[bool, Floats]  # [columns, nodes], by whether the environment is known

    def regression(self, known: bool) -> Regression:
        return _regression(self.space, self.user_edges, known)

    def penalties(self, known: bool, multiplier: float, audience_multiplier: float) -> Floats:
        """[columns, factors]"""
        for_link = LOGISTIC_PENALTY if self.space.weighted.saturated else PENALTY
        by_node = self.base_penalties[known] * multiplier * for_link
        by_node[:, len(self.item_edges.strength) + 1 :] *= audience_multiplier * AUDIENCE_PENALTY
        return by_node[:, self.space.node_of_factor]

    @property
    def has_audience_factors(self) -> bool:
        return len(self.space.widths) > len(self.item_edges.strength) + 1


def find_structure(
    weighted: WeightedInteractions, run: Run, audience: bool = True, prune: bool = True
) -> Structure:
    """Without `prune` every user feature gets every edge: the model without its graph."""
    data = weighted.data
    rng = run.rng()
    widths = list(data.schema.named_widths)
    centre = weighted.popularity @ data.named
    named = data.named - centre.astype(np.float32)
    shared = shared_factors(weighted, SHARED_RANK, rng)
    taste = beyond(shared, named, weighted)
    item_test = ItemTest(weighted, named, widths, rng)
    space = _space(weighted, [named, taste], widths)
    weighted.contrasts  # noqa: B018  # all processes must work these out in step, and the leader then needs them
    edges, with_taste = run.on_leader(lambda: _user_edges(space, item_test, prune, rng))
    run.report(0.5)
    order = _by_pull(space, edges, len(widths))
    among_items = run.on_leader(lambda: item_edges(weighted, named, widths, order, item_test, rng))
    refuted = edges.unnamed[:, :-1].any(0) & ~edges.present[:, :-1].any(0)
    if refuted.any():  # taste takes back what these features only seemed to explain
        taste = beyond(shared, named[:, np.repeat(~refuted, widths)], weighted)
    space = _space(weighted, [named, taste] if with_taste else [named], widths, among_items)
    edges = _columns(edges, list(range(len(space.widths))))
    structure = Structure(space, centre, edges, among_items, _penalties(space, edges))
    has_taste = len(space.widths) > len(widths)
    return _with_audience_factors(structure, [named, taste]) if has_taste and audience else structure


def first_space(weighted: WeightedInteractions, rng: np.random.Generator) -> ItemFeatureSpace:
    """The named features and shared taste, before any edge is known."""
    named = weighted.data.named - (weighted.popularity @ weighted.data.named).astype(np.float32)
    taste = beyond(shared_factors(weighted, SHARED_RANK, rng), named, weighted)
    return _space(weighted, [named, taste], list(weighted.data.schema.named_widths))


def _user_edges(
    space: ItemFeatureSpace, item_test: ItemTest, prune: bool, rng: np.random.Generator
) -> tuple[UserEdges, bool]:
    """The edges, and whether anything moves taste. If nothing does, serving is spared its columns."""
    if not prune:
        every = ~barred(space.weighted.data)
        return UserEdges(every, every, np.ones(every.shape), np.zeros_like(every)), bool(every.any())
    discovery = Discovery(space, item_test, rng)
    edges = discovery.edges()
    return edges, bool(edges.present[:, -1].any()) or discovery.moved_by_environment(-1)


def _with_audience_factors(structure: Structure, parts: list[Floats]) -> Structure:
    space = structure.space
    known = True in structure.base_penalties
    weighted = space.weighted
    regression = structure.regression(known)
    taste = len(space.widths) - 1
    rows = regression.parents(taste)
    penalties = structure.base_penalties[known][rows, taste] * PENALTY * AUDIENCE_PENALTY
    unnamed = structure.user_edges.unnamed
    by_block = np.pad(unnamed, ((0, len(regression.inputs.widths) - len(unnamed)), (0, 0)))
    kept = by_block.repeat(regression.inputs.widths, 0)[rows].repeat(space.widths, 1).T  # [V, rows]
    extra = audience_factors(regression, rows, penalties, kept, AUDIENCE_RANK)
    extra = beyond(extra, space.features[:, ~kept.any(1)], weighted)
    nodes = [*range(taste + 1), *[taste] * (extra.shape[1] > 0)]
    return replace(
        structure,
        space=_space(weighted, [*parts, extra], space.widths[:taste], structure.item_edges),
        user_edges=_columns(structure.user_edges, nodes),
        base_penalties={key: value[:, nodes] for key, value in structure.base_penalties.items()},
    )


def _space(
    weighted: WeightedInteractions,
    parts: list[Floats],
    named_widths: list[int],
    among_items: ItemEdges | None = None,
) -> ItemFeatureSpace:
    """`parts` are the named columns, then any parts of taste; an empty one of those is no node."""
    features = np.hstack(parts)
    weights = np.zeros((features.shape[1],) * 2)
    if among_items is not None:
        weights[: len(among_items.weights), : len(among_items.weights)] = among_items.weights
    return ItemFeatureSpace(
        weighted, features, named_widths + [part.shape[1] for part in parts[1:] if part.shape[1]], weights
    )


def _columns(edges: UserEdges, nodes: list[int]) -> UserEdges:
    return UserEdges(
        edges.present[:, nodes], edges.stable[:, nodes], edges.support[:, nodes], edges.unnamed[:, nodes]
    )


def _regression(space: ItemFeatureSpace, edges: UserEdges, known: bool) -> Regression:
    schema = space.weighted.data.schema
    if not known:
        return Regression.of(Inputs(schema), space, edges.stable)
    unstable = edges.present & ~edges.stable
    features = np.flatnonzero(unstable.any(1)).tolist()
    allowed: Mask = np.vstack([edges.present, np.ones((1, len(space.widths)), bool), unstable[features]])
    return Regression.of(Inputs(schema, True, features), space, allowed)


def _penalties(space: ItemFeatureSpace, edges: UserEdges) -> dict[bool, Floats]:
    """With an environment, the stable weights take the penalties found with it held fixed.

    Otherwise a feature that merely tells environments apart would be trusted with their differences.
    """
    schema = space.weighted.data.schema
    if schema.environment is None:
        return {False: _regression(space, edges, False).penalties()}
    known = _regression(space, edges, True).penalties()
    return {True: known, False: known[: sum(schema.user_widths)]}


def _by_pull(space: ItemFeatureSpace, edges: UserEdges, count: int) -> list[int]:
    """The first `count` nodes, those that user features move most coming first."""
    regression = Regression.of(Inputs(space.weighted.data.schema), space, edges.present)
    weights = regression.solve(np.full(regression.moments.shape, 30.0))
    pulls = ((regression.spread @ weights) * weights).sum(0)
    blocks = spans(space.factor_widths)
    return sorted(range(count), key=lambda node: -pulls[blocks[node]].sum())
