"""Levelling, for the recipes that best sellers must not crowd: the few most popular count as equally so.

Otherwise the one item that is far ahead of the rest, or is on offer today, is on every page long before
general appeal has weight enough to tell a staple from a rarity. The level is found anew for each request, so
it follows the live trend.
"""

from collections.abc import Sequence

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.distinct import distinct
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import TermScores
from causpref.scoring.terms.sparse import SparseScores, UserItems

LEVELLING = "levelling"  # its part of the baseline
_DEPTH = 8  # to which the shared terms are searched for their leaders


class LevellingScores(SparseScores):
    def __init__(
        self, catalogue: Catalogue, count: int, neumf: TermScores, shared: Sequence[TermScores], users: int
    ) -> None:
        """Takes off what the `count` most appealing items have above the last of them.

        `shared` are the scores of the terms that are the same for everyone.
        """
        contenders = [catalogue.current_rows(catalogue.trained.best_known)]
        contenders += [
            term.candidates(_DEPTH, segment).rows[0] for term in shared for segment in catalogue.segments
        ]
        rows = np.unique(np.concatenate(contenders))
        rows = rows[rows >= 0]
        appeal = np.zeros(len(rows))
        for term in (neumf, *shared):
            for part in term.baseline(rows[None]).values():
                appeal += part[0]
        excess = appeal - np.sort(appeal)[-count:][0]
        items, _ = distinct(rows[excess > 0])
        values = -excess[rows.searchsorted(items.rows)]
        super().__init__([UserItems(user, items, values) for user in range(users)], users)

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {LEVELLING: self.values(rows)}
