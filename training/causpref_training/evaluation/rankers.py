"""The interface that all compared models share, and the ranker of those that score a matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from causpref.arrays import Floats, Rows
from causpref.data.blanks import with_blanks
from causpref.data.encoding import encode
from causpref.data.schema import Schema
from causpref.responses import GraphReply
from causpref_training.backtest.baselines import top_rows
from causpref_training.data.interactions import Interactions, rows_of
from causpref_training.engine.run import Run
from causpref_training.evaluation.task import EvalQueries, TrainSet

_SCORES_AT_ONCE = 2**18


class FittedRanker(Protocol):
    def rank(self, queries: EvalQueries, k: int) -> list[list[str]]:
        """Each user's best k of the whole catalogue, less their history if the queries exclude it."""

    def graph(self) -> GraphReply | None: ...


@dataclass(frozen=True)
class Hyperparameters:
    value: float  # of the one hyperparameter that the model is tuned by
    epochs: int
    environment: str | None = None


Fit = Callable[[TrainSet, Hyperparameters, Run], FittedRanker]


@dataclass(frozen=True)
class Encoded:
    """Users or items as a fitted model knows them."""

    features: Floats
    rows: Rows  # in the training data; -1 for the new

    def __getitem__(self, part: slice) -> "Encoded":
        return Encoded(self.features[part], self.rows[part])


Encoder = Callable[[Schema, pl.DataFrame], Floats]


def encode_users(schema: Schema, users: pl.DataFrame) -> Floats:
    return encode(schema.users, with_blanks(schema.blanks, users))


def encode_items(schema: Schema, items: pl.DataFrame) -> Floats:
    return encode(schema.items, items, schema.named_widths)


@dataclass(frozen=True)
class MatrixRanker:
    """Ties go to the lower id, as they do in serving."""

    data: Interactions
    scorer: Callable[[Encoded], Callable[[Encoded], Floats]]  # scorer(items)(users) is [users, items]
    encoders: tuple[Encoder, Encoder] = (encode_users, encode_items)

    def rank(self, queries: EvalQueries, k: int) -> list[list[str]]:
        data = self.data
        ids = queries.catalogue["item_id"]
        users = Encoded(
            self.encoders[0](data.schema, queries.users),
            rows_of(queries.users["user_id"], data.users["user_id"]),
        )
        items = self.encoders[1](data.schema, queries.catalogue)
        score = self.scorer(Encoded(items, rows_of(ids, data.items["item_id"])))
        names = ids.to_list()
        every_row = np.arange(len(ids))
        step = _SCORES_AT_ONCE // len(ids) + 1
        rankings = []
        for start in range(0, len(users.rows), step):
            part = slice(start, start + step)
            left_out = [set(history if queries.exclude_seen else ()) for history in queries.histories[part]]
            best = top_rows(score(users[part]), every_row, k + max(map(len, left_out)))
            for rows, seen in zip(best.tolist(), left_out, strict=True):
                rankings.append([names[row] for row in rows if names[row] not in seen][:k])
        return rankings

    def graph(self) -> None:
        return None
