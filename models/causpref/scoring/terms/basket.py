"""Baskets: what is chosen together with the items that a user is about to take, or is looking at."""

from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, OwnItems, SparseScores

_PATH = CausalPath("basket", "basket", None)


class BasketTerm(CurveTerm):
    """Each trained item has a short list of neighbours, and a basket's lists add up."""

    SLOPES: ClassVar = {"cosine": 1.0, "lift": 0.0}

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self._starts = np.r_[0, arrays["counts"].astype(np.int64).cumsum(), 0]
        self._neighbours, self._weights = arrays["neighbours"].astype(np.int64), arrays["weights"]

    def scores(self, users: Users) -> "BasketScores | None":
        basket = np.unique(
            np.array(
                [row for row in map(self.catalogue.remembered, users.query.basket) if row is not None],
                np.int64,
            )
        )
        lists = [
            np.arange(*self._starts[[row, row + 1]])
            for row in self.catalogue.trained_rows(basket).tolist()
            if row >= 0
        ]
        if not sum(map(len, lists)):
            return None
        basket, entries = basket[self.catalogue.trained_rows(basket) >= 0], np.concatenate(lists)
        rows, item = np.unique(self.catalogue.current_rows(self._neighbours[entries]), return_inverse=True)
        cosine, lift = (np.bincount(item, weights) for weights in self._weights[entries].T)
        signals = np.array([np.log(cosine + 1e-3), lift / len(basket) ** 0.5])
        own = {}
        for user, history in enumerate(users.histories):
            values = self.curves(signals, history.length)
            own[user] = OwnItems(rows, signals, values, values.max())
        sources = np.repeat(np.arange(len(basket)), list(map(len, lists)))
        return BasketScores(own, basket, sources, rows[item], self._weights[entries, 0] / cosine[item])


class BasketScores(SparseScores):
    def __init__(
        self, own: dict[int, OwnItems], basket: Rows, sources: Rows, targets: Rows, shares: Floats
    ) -> None:
        """For each entry of the lists: which of the `basket` it is from, its item, and its share in that."""
        super().__init__(own, len(own))
        self._basket, self._sources, self._targets, self._shares = basket, sources, targets, shares

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((_PATH,), self.values(rows)[:, :, None])

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats]:
        if kind != "basket":
            return super().events(kind, rows)
        shares = np.zeros((rows.shape[1], len(self._basket)))
        items, entries = np.nonzero(rows[0, :, None] == self._targets)
        shares[items, self._sources[entries]] = self._shares[entries]
        return self._basket, shares * self.values(rows).T
