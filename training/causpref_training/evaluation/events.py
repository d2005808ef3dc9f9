"""A data set's positive events as rows, which is what shifts and splits work on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl

from causpref.arrays import Rows
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training.backtest.questions import seen_items_compete
from causpref_training.data.interactions import rows_of
from causpref_training.data.user_sample import without_features

Side = Literal["user", "item"]


@dataclass(frozen=True)
class Events:
    dataset: Dataset  # users and items in the order of their ids; positive events only, user by user
    users: Rows  # [events]
    items: Rows

    @classmethod
    def of(cls, dataset: Dataset) -> "Events":
        dataset = replace(dataset, rule=dataset.rule.resolved(dataset.events))
        events = dataset.events.filter(dataset.rule.mask(dataset.events)).sort("user_id", maintain_order=True)
        if events.is_empty():
            raise DataError(
                f"There are no positive events to evaluate on: {dataset.rule}. "
                "Lower min_rating, widen positive_events, or add interactions."
            )
        users = dataset.users.sort("user_id")
        items = dataset.items.sort("item_id")
        return cls(
            replace(dataset, users=users, items=items, events=events),
            rows_of(events["user_id"], users["user_id"]),
            rows_of(events["item_id"], items["item_id"]),
        )

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def seen_items_compete(self) -> bool:
        return seen_items_compete(without_features(self.dataset))

    def rows(self, side: Side) -> Rows:
        return self.users if side == "user" else self.items

    def table(self, side: Side) -> pl.DataFrame:
        return self.dataset.users if side == "user" else self.dataset.items

    def columns(self, side: Side) -> tuple[Column, ...]:
        return self.dataset.user_columns if side == "user" else self.dataset.item_columns
