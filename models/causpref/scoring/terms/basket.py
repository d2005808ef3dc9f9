"""Baskets: what is chosen together with the items that a user is about to take, or is looking at."""

from typing import ClassVar

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, Weights, compact, section, unpack_sparse
from causpref.compiled import Doubles2, kernel
from causpref.distinct import Distinct, distinct
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import BASKET, Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveTerm, SparseCurveScores
from causpref.scoring.terms.links import block, row_sums_of_each, split_values

_PATH = CausalPath(BASKET.kind, BASKET.kind, None)
_LEAST_COSINE = 1e-3  # added before the logarithm is taken


class BasketTerm(CurveTerm):
    """Each trained item has a short list of neighbours, and the lists of a basket's items add up."""

    KIND = "basket"
    TITLE = "baskets"
    PARENTS = (BASKET,)
    READS_BASKET = True
    KNOWS_NEW_ITEMS = False
    SLOPES: ClassVar = {"cosine": 1.0, "lift": 1.0}

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        # Two matrices [items, items] with the same entries in the same order.
        if "neighbours" in arrays:
            self.cosines, self.lifts = _from_format_2(arrays, catalogue.split)
        else:
            self.cosines = unpack_sparse(section(arrays, "cosines"), catalogue.split)
            self.lifts = unpack_sparse(section(arrays, "lifts"), catalogue.split)

    def scores(self, users: Users) -> "BasketScores | None":
        if not users.query.basket:
            return None
        row_of = self.catalogue.trained.row_of
        basket = np.array(sorted({row_of[item] for item in users.query.basket if item in row_of}), np.int64)
        tables = self.cosines, self.lifts
        neighbours, sums = row_sums_of_each(tables, basket, np.ones((1, len(basket))))
        if not len(neighbours.rows):
            return None
        signals = _signals(sums, len(basket))
        if (current := self.catalogue.trained_rows(neighbours.rows)) is not neighbours.rows:
            neighbours, _ = distinct(current)
        return BasketScores(self, users, basket, neighbours, signals)


@kernel
def _signals(sums: Doubles2, basket_size: int) -> Floats:
    """From the sums of the neighbours' cosines and of their lifts."""
    signals = np.empty(sums.shape)
    for item in range(sums.shape[1]):
        signals[0, item] = np.log(sums[0, item] + _LEAST_COSINE)
        signals[1, item] = sums[1, item] / basket_size**0.5
    return signals


def _from_format_2(arrays: Weights, items: int) -> list[sparse.csr_array]:
    """It held each row's length, the neighbours, and two columns of weights, all as floats."""
    indptr = np.r_[0, arrays["counts"].astype(np.int64).cumsum()]
    indices = arrays["neighbours"].astype(np.int64)
    return [
        compact(sparse.csr_array((data, indices, indptr), (items, items))) for data in arrays["weights"].T
    ]


class BasketScores(SparseCurveScores):
    def __init__(
        self, term: BasketTerm, users: Users, basket: Rows, items: Distinct, signals: Floats
    ) -> None:
        """`basket` has serials."""
        super().__init__(term, dict.fromkeys(range(len(users)), (items, signals)), users)
        self._term = term
        self._basket = basket

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((_PATH,), self.values(rows)[:, :, None])

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != BASKET.kind:
            return None
        catalogue = self._term.catalogue
        cosines = block(self._term.cosines, self._basket, catalogue.serials(rows[0]))
        shares = split_values(self.values(rows)[0], cosines, np.ones(len(self._basket)))
        return catalogue.trained_rows(self._basket), shares
