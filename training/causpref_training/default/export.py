"""The default model's parts, joined into the arrays and the graph that are served."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import block_diag

from causpref.arrays import Floats, prefixed
from causpref.data.encoding import spans
from causpref.data.schema import Schema
from causpref.explain.graph import Edge, Graph
from causpref_training.default.cold import ColdModel
from causpref_training.default.history import HistoryModel
from causpref_training.default.inputs import LOCAL_ENVIRONMENTS
from causpref_training.default.item_bias import ItemPrior
from causpref_training.default.structure import Structure
from causpref_training.engine.run import to_numpy
from causpref_training.fitted import Fitted, arrays, uncentre


@dataclass(frozen=True)
class Parts:
    structure: Structure
    stable: ColdModel
    known: ColdModel | None  # for the environments seen in training
    found_bias: Floats  # [items]: for likings that came of no showing
    item_bias: Floats  # [items]: as served
    prior: ItemPrior

    @property
    def fullest(self) -> ColdModel:
        return self.known or self.stable


def export(parts: Parts, history: HistoryModel) -> Fitted:
    """History's factors are further columns of `taste`, which no user feature moves."""
    space = parts.structure.space
    data = parts.structure.space.weighted.data
    every_item = torch.arange(data.item_count, device=history.power.device)
    late_taste, late_terms = (
        to_numpy(history.by_item(table, every_item)) for table in (history.taste, history.terms)
    )
    # This moves all of a user's scores alike.
    late_terms -= (space.weighted.popularity @ late_terms).astype(np.float32)
    named = data.named.shape[1]
    late = late_taste.shape[1]
    features = np.hstack([data.named, space.features[:, named:], late_taste])
    centre = np.r_[parts.structure.centre, np.zeros(features.shape[1] - named)]
    vectors = np.column_stack([space.factors, late_terms, parts.item_bias.astype(np.float32)])
    neumf = uncentre(_widen(arrays(parts.stable.neumf.export()), late), centre)
    schema = data.schema.model_copy(update={"taste_width": features.shape[1] - named})

    item_terms = vectors[:, :-1] - features @ neumf["item_tower"][:, :-1].astype(np.float32)
    weights = prefixed("neumf", neumf) | prefixed("history", _history(history, space.widths, centre))
    weights["history.unit"] = np.array([data.usual_weight])
    weights |= prefixed(
        "new_items", parts.prior.export(space.weighted, np.hstack([features[:, named:], item_terms]))
    )
    weights |= prefixed("learner.stable", _learner(parts.stable, centre, late))
    if parts.known is not None:
        weights |= prefixed("learner.known", _learner(parts.known, centre, late))
    penalty = space.weighted.counted.rejection_penalty
    return Fitted(schema, _graph(parts, schema), weights, features, vectors, rejection_penalty=penalty)


def _widen(neumf: dict[str, Floats], late: int) -> dict[str, Floats]:
    """Make room for history's factors, before the offset. The offset is left to the items' own terms."""
    user_tower = neumf["user_tower"][:, :-1]
    item_tower = neumf["item_tower"][:, :-1]
    wide = neumf | {
        "user_tower": np.pad(block_diag(user_tower, np.eye(late)), ((0, 0), (0, 1))),
        "user_bias": np.r_[neumf["user_bias"][:-1], np.zeros(late), 1],
        "item_tower": np.pad(item_tower, ((0, late), (0, late + 1))),
    }
    if "mlp.0.weight" in neumf:
        halves = np.split(neumf["mlp.0.weight"], 2)
        wide["mlp.0.weight"] = np.vstack([np.pad(half, ((0, late), (0, 0))) for half in halves])
    return wide


def _learner(model: ColdModel, centre: Floats, late: int) -> dict[str, Floats]:
    exported = arrays(model.learner.export())
    inputs = model.regression.inputs
    first = np.pad(exported["first"], ((0, 0), (0, late)))
    propagation = block_diag(exported["propagation"], np.eye(late))
    baseline = centre - model.regression.mean @ first @ propagation
    columns = sum(inputs.schema.user_widths)
    learner = {"first": first[:columns], "propagation": propagation, "usual": baseline[None]}
    if inputs.with_environment:
        environment, *local = spans(inputs.widths)[len(inputs.schema.users) :]
        learner["usual"] = baseline + first[environment] @ propagation
        learner["shifts"] = np.zeros(
            (min(inputs.environment_count, LOCAL_ENVIRONMENTS) if local else 0, *learner["first"].shape)
        )
        for span, columns_of_u in zip(local, inputs.local_columns(), strict=True):
            learner["shifts"][:, columns_of_u] = first[span].reshape(-1, len(columns_of_u), first.shape[1])
    return learner


@torch.no_grad()
def _history(history: HistoryModel, widths: list[int], centre: Floats) -> dict[str, Floats]:
    recency, gain, keep, node_mix = map(to_numpy, history.tables())
    mix = np.hstack(
        [np.repeat(node_mix[:, : len(widths)], widths, axis=1), to_numpy(history.taste_mix.sigmoid())]
    )
    return {"recency": recency, "gain": gain, "keep": keep, "mix": mix, "centre": centre}


def _graph(parts: Parts, schema: Schema) -> Graph:
    """A user edge's strength is the standard deviation, over users and items, of its part in a score."""
    space = parts.structure.space
    user_edges = parts.structure.user_edges
    among_items = parts.structure.item_edges
    regression = parts.fullest.regression
    weights = parts.fullest.direct_weights()
    features = len(schema.users)
    named = len(schema.items)
    ids = schema.node_ids
    feature_of_column = np.repeat(
        [*range(features), -1, *regression.inputs.unstable][: len(regression.inputs.widths)],
        regression.inputs.widths,
    )
    edges = []
    for feature, node in np.argwhere(user_edges.present[:, : named + 1]).tolist():
        rows = feature_of_column == feature
        factors = space.node_of_factor.clip(max=named) == node
        block = weights[np.ix_(rows, factors)]
        variance = (
            regression.spread[np.ix_(rows, rows)]
            @ block
            * (block @ space.covariance[np.ix_(factors, factors)])
        ).sum()
        strength = np.sqrt(max(variance, 0) / space.weighted.total_weight)
        support = user_edges.support[feature, node]
        stable = user_edges.stable[feature, node]
        edges.append(
            Edge(
                source=ids[feature],
                target=ids[features + node],
                strength=round(strength, 6),
                support=support,
                stable=bool(stable),
            )
        )
    for parent, child in np.argwhere(among_items.strength).tolist():
        strength = among_items.strength[parent, child]
        support = among_items.support[parent, child]
        edges.append(
            Edge(
                source=ids[features + parent],
                target=ids[features + child],
                strength=round(strength, 6),
                support=support,
            )
        )
    return Graph(
        edges=tuple(sorted(edges, key=lambda edge: (edge.source.startswith("item."), -edge.strength)))
    )
