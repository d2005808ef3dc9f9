"""Distance from the user, and from the places that they chose before."""

from typing import Self

import numpy as np
from scipy.spatial import KDTree

from causpref.arrays import Floats, Rows
from causpref.data.columns import place_columns
from causpref.data.places import points_of
from causpref.data.schema import TermSpec
from causpref.scoring.terms.distance import log_distance
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import TermTrainer
from causpref_training.terms.pairs import Expected, PairTrainer

_MOST_SKIPPED = 10  # in the wider sample of a user's nearest items, one in so many is drawn


class DistanceTrainer(PairTrainer):
    def __init__(
        self, data: Interactions, user_columns: tuple[str, str], item_columns: tuple[str, str]
    ) -> None:
        self.spec = TermSpec(
            kind="distance",
            user_columns=user_columns,
            item_columns=item_columns,
            settings={"node": data.schema.place_node},
        )
        self._user_points = points_of(data.users, user_columns)
        self._item_points = points_of(data.items, item_columns)

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        user_columns = place_columns(data.schema.user_columns)
        item_columns = place_columns(data.schema.item_columns)
        if not (user_columns and item_columns):
            return []
        trainer = cls(data, user_columns, item_columns)
        return [trainer] if trainer.advantage(data, rng) else []

    def for_neumf(self, data: Interactions) -> Interactions:
        return data.without_coordinates(self.spec.user_columns, self.spec.item_columns)

    def closeness(self, users: Rows, items: Rows) -> Floats:
        return -log_distance(np.einsum("ij,ij->i", self._user_points[users], self._item_points[items]))

    def draw(self, users: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Expected]:
        """The nearest items, and an even sample of many more."""
        points = self._user_points[users]
        has_location = ~np.isnan(points[:, 0])
        located_items = np.flatnonzero(~np.isnan(self._item_points[:, 0]))
        count = min(count, len(located_items))
        step = min(_MOST_SKIPPED, len(located_items) // count)
        ranks = np.r_[1 : count + 1, step : step * count + 1 : step]
        tree = KDTree(self._item_points[located_items])
        chords, nearest = tree.query(points[has_location], ranks.tolist(), workers=-1)
        drawn = np.full((len(users), 2 * count), -1)
        drawn[has_location] = located_items[nearest]
        radii = np.zeros((len(users), 2))  # of the two samples
        radii[has_location] = np.asarray(chords)[:, [count - 1, -1]] + 1e-12

        def expected(indices: Rows, items: Rows) -> Floats:
            apart = np.linalg.norm(points[indices] - self._item_points[items], axis=1)
            return np.asarray((apart[:, None] <= radii[indices]) @ [1, 1 / step])

        return drawn, expected


class VisitedTrainer(TermTrainer):
    spec = TermSpec(kind="visited")

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls()] if place_columns(data.schema.item_columns) and (data.lengths > 1).any() else []
