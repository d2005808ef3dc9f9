"""Baskets: what is chosen together with the items that a user is about to take, or is looking at."""

from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights, distinct
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, OwnItems, SparseScores

_PATH = CausalPath("basket", "basket", None)


class BasketTerm(CurveTerm):
    """Each trained item has a short list of neighbours, and a basket's lists add up."""

    SLOPES: ClassVar = {"cosine": 1.0, "lift": 1.0}

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self._starts: list[int] = [0, *arrays["counts"].astype(np.int64).cumsum().tolist()]
        self._neighbours, self._weights = arrays["neighbours"].astype(np.int64), arrays["weights"]

    def scores(self, users: Users) -> "BasketScores | None":
        catalogue, starts = self.catalogue, self._starts
        trained = sorted({catalogue.trained.row_of.get(item, -1) for item in users.query.basket} - {-1})
        lists = [np.arange(starts[row], starts[row + 1]) for row in trained]
        if not any(map(len, lists)):
            return None
        entries = np.concatenate(lists)
        rows, item = distinct(catalogue.current_rows(self._neighbours[entries]))
        cosines, lifts = self._weights[entries].T
        together = np.bincount(item, cosines)
        signals = np.array([np.log(together + 1e-3), np.bincount(item, lifts) / len(trained) ** 0.5])
        own = {}
        for user, history in enumerate(users.histories):
            values = self.curves(signals, history.length)
            own[user] = OwnItems(rows, signals, values, values.max())
        sources = np.arange(len(trained)).repeat(list(map(len, lists)))
        basket = catalogue.current_rows(np.array(trained))
        return BasketScores(own, basket, sources, rows[item], cosines / together[item])


class BasketScores(SparseScores):
    def __init__(
        self, own: dict[int, OwnItems], basket: Rows, sources: Rows, targets: Rows, shares: Floats
    ) -> None:
        """For each entry of the lists: which of the `basket` it is from, its item, and its share in that."""
        super().__init__(own, len(own))
        self._basket, self._sources, self._targets, self._shares = basket, sources, targets, shares

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((_PATH,), self.values(rows)[:, :, None])

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != "basket":
            return None
        shares = np.zeros((rows.shape[1], len(self._basket)))
        items, entries = np.nonzero(rows[0, :, None] == self._targets)
        shares[items, self._sources[entries]] = self._shares[entries]
        return self._basket, shares * self.values(rows).T
