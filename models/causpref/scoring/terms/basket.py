"""Baskets: what is chosen together with the items that a user is about to take, or is looking at."""

from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import WrittenDoubles2, kernel
from causpref.distinct import Distinct, distinct
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, SparseCurveScores
from causpref.scoring.terms.links import Links

_PATH = CausalPath("basket", "basket", None)


class BasketTerm(CurveTerm):
    """Each trained item has a short list of neighbours, and a basket's lists add up."""

    SLOPES: ClassVar = {"cosine": 1.0, "lift": 1.0}

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        starts = np.r_[0, arrays["counts"].astype(np.int64).cumsum()]
        weights = np.ascontiguousarray(arrays["weights"], np.float32)
        self.links = Links(starts, arrays["neighbours"].astype(np.int64), weights)

    def scores(self, users: Users) -> "BasketScores | None":
        if not users.query.basket:
            return None
        catalogue = self.catalogue
        row_of = self.catalogue.trained.row_of
        trained = np.array(sorted({row_of[item] for item in users.query.basket if item in row_of}), np.int64)
        signs = np.ones(len(trained))
        items, signals = self.links.spread(trained, signs)
        if not len(items.rows):
            return None
        _scale(signals, len(trained))
        if (current := catalogue.as_current(items.rows)) is not items.rows:
            items, _ = distinct(current)
        return BasketScores(self, users, trained, signs, items, signals)


@kernel
def _scale(sums: WrittenDoubles2, size: int) -> None:
    """From the sums of cosines and of lifts, over a basket of this size, to the signals."""
    for item in range(sums.shape[1]):
        sums[0, item], sums[1, item] = np.log(sums[0, item] + 1e-3), sums[1, item] / size**0.5


class BasketScores(SparseCurveScores):
    def __init__(
        self, term: BasketTerm, users: Users, basket: Rows, signs: Floats, items: Distinct, signals: Floats
    ) -> None:
        super().__init__(term, dict.fromkeys(range(len(users)), (items, signals)), users)
        self._term = term
        self._basket = basket
        self._signs = signs

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((_PATH,), self.values(rows)[:, :, None])

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != "basket":
            return None
        catalogue = self._term.catalogue
        shares = np.zeros((rows.shape[1], len(self._basket)))
        targets = catalogue.as_trained(rows[0])
        self._term.links.add_shares(shares, targets, self._basket, self._signs, self.values(rows)[0])
        return catalogue.as_current(self._basket), shares
