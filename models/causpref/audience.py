"""An audience: the users whom some items suit most beyond the usual."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from causpref.arrays import DECIMALS, Rows
from causpref.batch import UserTable
from causpref.errors import QueryError
from causpref.explain.attribution import SHOWN
from causpref.explain.lifts import lifts_of
from causpref.explain.names import READABLE_NAMES
from causpref.query import Event, Query
from causpref.recommender import Recommender
from causpref.scoring.terms.base import Users

MOST_ITEMS = 100
_USERS_AT_ONCE = 256
_PARENT = {"parent": pl.String, "via": pl.String, "contribution": pl.Float64}
COLUMNS = pl.Schema(
    {"user_id": pl.String, "item_id": pl.String, "lift": pl.Float64}
    | {f"{name}_{n + 1}": dtype for n in range(SHOWN) for name, dtype in _PARENT.items()}
)


class Audience:
    """A user's `lift` is what their parents add to an item, beyond what they add to the average item.

    So a user who buys a lot of everything has no advantage, and nor has a popular item.
    """

    def __init__(self, recommender: Recommender, item_ids: Sequence[str], query: Query) -> None:
        """`query` gives the moment, and whether those who have seen an item are left out."""
        if not 1 <= len(item_ids) <= MOST_ITEMS:
            raise QueryError("item_id", f"Name 1 to {MOST_ITEMS} items.")
        self._pipeline = recommender.pipeline
        self._query = query if query.timestamp is not None else replace(query, timestamp=time.time())
        self._ids = list(dict.fromkeys(item_ids))
        self._rows = np.array([recommender.row_of(item) for item in self._ids], np.int64)

    def suited(self, users: pl.DataFrame, events: Mapping[str, Sequence[str | Event]]) -> pl.DataFrame:
        """A line for each user whom an item suits more than usual, with the item that suits them most."""
        table = UserTable(self._pipeline, self._query, users, events)
        parts = [COLUMNS.to_frame()]
        for group in table.groups():
            for start in range(0, len(group), _USERS_AT_ONCE):
                members = group[start : start + _USERS_AT_ONCE]
                parts.append(self._lines(table.users(members), users["user_id"].gather(members)))
        return pl.concat(parts)

    def _lines(self, users: Users, user_ids: pl.Series) -> pl.DataFrame:
        pipeline = self._pipeline
        lifts = lifts_of(pipeline.score(users), pipeline.catalogue, self._rows)
        totals = lifts.by_parent.sum(2) + lifts.environment
        totals[self._is_excluded(users)] = -np.inf
        everyone = np.arange(len(users))
        best = totals.argmax(1)
        lines = {
            "user_id": user_ids,
            "item_id": pl.Series(self._ids).gather(best),
            "lift": totals[everyone, best].round(DECIMALS),
        }

        # The environment is one more parent, with one path that goes through no item feature.
        parents = [*(feature for _, feature in lifts.parents), pipeline.schema.environment_name]
        vias = [*(path.via for path in lifts.paths), None]
        parent_of_path = [*(lifts.parents.index(path[:2]) for path in lifts.paths), len(lifts.parents)]
        by_parent = np.column_stack([lifts.by_parent[everyone, best], lifts.environment[everyone, best]])
        by_path = np.column_stack([lifts.by_path[everyone, best], lifts.environment[everyone, best]])
        for n, parent in enumerate(np.argsort(-by_parent, kind="stable").T[:SHOWN], 1):
            amounts = by_parent[everyone, parent].round(DECIMALS)
            path = np.where(np.equal.outer(parent, parent_of_path), by_path, -np.inf).argmax(1)
            lines[f"parent_{n}"] = _names(parents, np.where(amounts > 0, parent, -1))
            lines[f"via_{n}"] = _names(vias, np.where(amounts > 0, path, -1))
            lines[f"contribution_{n}"] = pl.Series(np.where(amounts > 0, amounts, np.nan), nan_to_null=True)
        return (
            pl.DataFrame(lines).filter(pl.col("lift") > 0).match_to_schema(COLUMNS, missing_columns="insert")
        )

    def _is_excluded(self, users: Users) -> np.ndarray:
        """[users, items]: rejected, or else seen, if the query leaves those out."""
        rows = np.tile(self._rows, (len(users), 1))
        is_excluded: np.ndarray = self._pipeline.eligible(users).admitted(rows) < 0
        return is_excluded


def _names(names: Sequence[str | None], indices: Rows) -> pl.Series:
    """Index -1 gives null."""
    return pl.Series([None, *names], dtype=pl.String).replace(READABLE_NAMES).gather(indices + 1)
