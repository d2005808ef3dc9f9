"""How far each part of a score lifts an item above the catalogue's average item."""

from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.score import Score
from causpref.scoring.terms.base import CausalPath

SAMPLE = 64  # items, which stand for the catalogue


class Lifts(NamedTuple):
    """`by_parent`, `environment` and `general` add up to an item's score less the average item's."""

    parents: list[tuple[str, str]]  # each one's kind and feature
    by_parent: Floats  # [users, items, parents]
    environment: Floats  # [users, items]
    general: Floats  # [users, items]: the item's appeal to anyone, with its trend
    general_rank: Floats  # [users, items]: the share of the catalogue that has less of it
    is_active: Mask  # [users, items, parents]: whether the parent contributes to the item at all
    paths: tuple[CausalPath, ...]
    by_path: Floats  # [users, items, paths]


def lifts_of(score: Score, catalogue: Catalogue, rows: Rows) -> Lifts:
    """For items `rows`, which are the same for every user."""
    count = len(rows)
    with_sample = np.tile(np.r_[rows, catalogue_sample(catalogue, SAMPLE)], (len(score.users), 1))

    def above_average(values: Floats) -> Floats:
        lifts: Floats = values[:, :count] - values[:, count:].mean(1, keepdims=True)
        return lifts

    paths, shares, _ = score.attribution(with_sample)
    parents = list(dict.fromkeys((path.kind, path.feature) for path in paths))
    parent_of_path = np.eye(len(parents))[[parents.index((path.kind, path.feature)) for path in paths]]
    by_path = above_average(shares)
    parts = score.baseline(with_sample)
    environment = np.broadcast_to(parts.pop("environment", 0.0), with_sample.shape)
    general = sum(parts.values(), np.zeros(with_sample.shape))
    return Lifts(
        parents=parents,
        by_parent=by_path @ parent_of_path,
        environment=above_average(environment),
        general=above_average(general),
        general_rank=(general[:, :count, None] > general[:, None, count:]).mean(2),
        is_active=shares[:, :count] @ parent_of_path != 0,
        paths=paths,
        by_path=by_path,
    )


def catalogue_sample(catalogue: Catalogue, size: int) -> Rows:
    """Evenly spaced items. They are picked among the trained ones, so posting an item changes no reason."""
    serials = np.arange(0, catalogue.split, catalogue.split // size + 1)
    return catalogue.current_rows(serials)
