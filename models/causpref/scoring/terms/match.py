"""Match edges: a user's value is also the item's. No list of values is learned, so any value can match."""

from typing import ClassVar

import numpy as np
import polars as pl

from causpref.arrays import Rows, Weights
from causpref.data.cleaning import category_key
from causpref.data.columns import Value
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, OwnItems, SparseScores


class MatchTerm(CurveTerm):
    SLOPES: ClassVar = {"shared": 1.0}  # how many values

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self.path = CausalPath("feature", self.spec.user_columns[0], self.spec.item_columns[0])
        catalogue.trained.filterable.categories(self.spec.item_columns[0])  # now, so that no request pays

    def scores(self, users: Users) -> "MatchScores | None":
        features, name = users.features, self.path.feature
        if isinstance(features, pl.DataFrame):
            values = features[name].to_list() if name in features.columns else []
        else:
            values = [features.get(name)]
        own = {
            user: self._own(value, users.histories[user].length) for user, value in enumerate(values) if value
        }
        return MatchScores(own, len(users), self.path) if own else None

    def _own(self, value: Value, length: int) -> OwnItems:
        column, catalogue = self.spec.item_columns[0], self.catalogue
        keys = {category_key(str(part)) for part in (value if isinstance(value, list) else [value])}
        holders = [catalogue.trained.filterable.categories(column).rows(key) for key in keys]
        if len(catalogue.posted):
            posted = catalogue.posted.filterable.categories(column)
            holders += [catalogue.split + posted.rows(key) for key in keys]
        rows, counts = holders[0] if len(holders) == 1 else np.concatenate(holders), np.ones(1, np.int64)
        if len(keys) > 1:
            rows, counts = np.unique(rows, return_counts=True)
        values = self.curves(counts[None].astype(np.float64), length)
        return OwnItems(
            rows,
            np.broadcast_to(counts, (1, len(rows))),
            np.broadcast_to(values, len(rows)),
            values.max(initial=0),
        )


class MatchScores(SparseScores):
    def __init__(self, own: dict[int, OwnItems], users: int, path: CausalPath) -> None:
        super().__init__(own, users)
        self._path = path

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((self._path,), self.values(rows)[:, :, None])
