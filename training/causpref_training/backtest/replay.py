"""A model asked about visits that it was not trained on, with each signal as it stood at that moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causpref.arrays import Mask, Rows
from causpref.checkpoint import Checkpoint
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.terms.base import Users
from causpref.scoring.terms.trend_events import TrendEvents
from causpref_training.backtest.questions import Visit
from causpref_training.data.interactions import Interactions
from causpref_training.terms.trend import TrendClock


class Question(NamedTuple):
    """A visit in the rows of the model's catalogue."""

    visit: Visit
    users: Users
    eligible: Mask
    wanted: Rows


@dataclass(frozen=True)
class Rehearsal:
    data: Interactions  # the whole log
    trend_events: TrendEvents | None
    hides_seen: bool

    def open(self, checkpoint: Checkpoint) -> Pipeline:
        """With the log's other items posted, as they would have been."""
        pipeline = Pipeline(checkpoint)
        later = self.data.items.join(checkpoint.items.select("item_id"), on="item_id", how="anti")
        changes = [ItemChange(row["item_id"], row) for row in later.iter_rows(named=True)]
        return (
            pipeline.over(pipeline.item_tower.apply(pipeline.catalogue, changes, ())) if changes else pipeline
        )

    def questions(self, pipeline: Pipeline, visits: Sequence[Visit]) -> Iterator[Question]:
        """Moves the pipeline's trend as it goes. An item is listed from its first event on.

        When it was really listed is not known, and listing it just before would give the answer away.
        """
        data = self.data
        ids = self.data.items["item_id"].to_list()
        reader = ProfileReader(pipeline.schema)
        row_of = np.array(pipeline.catalogue.rows(ids))
        listed_from = np.full(len(ids), np.inf)
        whole = data.counted
        np.minimum.at(listed_from, row_of[whole.item_indices], np.nan_to_num(whole.timestamps, nan=-np.inf))
        trend = pipeline.trend
        events = self.trend_events
        clock = TrendClock(trend, events, row_of) if trend and events else None
        for visit in visits:
            if clock is not None:
                clock.advance(visit.time)
            past = row_of[data.item_indices[visit.past]]
            basket = [] if visit.basket is None else visit.basket.tolist()
            eligible = listed_from < visit.time if data.is_timed else np.ones(len(ids), bool)
            eligible[row_of[basket]] = False
            eligible[past] &= not self.hides_seen
            if len(wanted := row_of[visit.wanted][eligible[row_of[visit.wanted]]]):
                history = History.liking(
                    past.tolist(), data.weights[visit.past].tolist(), data.timestamps[visit.past].tolist()
                )
                profile = reader.read(data.features_of(visit.user, visit.start))
                query = Query(timestamp=visit.time, basket=[ids[item] for item in basket])
                yield Question(
                    visit, Users(query, profile.values, profile.environment, [history]), eligible, wanted
                )
