"""The questions that the gate puts to two models, and their NDCG on each."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from causpref import Recommender
from causpref.arrays import Floats
from causpref.data.cleaning import readable_features
from causpref.data.dataset import Dataset
from causpref.query import Event
from causpref.scoring.terms.trend_counts import Counts
from causpref.scoring.terms.trend_events import DAY, TrendEvents
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.interactions import Interactions
from causpref_training.terms.trend import TrendClock, TrendTrainer

K = 20
_MOST_VISITS = 1000
_LEAST_VISITS = 100
_MOST_SCORES = 1e8  # visits × items
_LATEST = 0.3  # the share of a timed log that stands for the present


@dataclass(frozen=True)
class EvalVisit:
    user_id: str
    features: dict[str, Any]
    history: list[Event]
    wanted: list[str]
    time: float | None


@dataclass(frozen=True)
class EvalLog:
    """A visit is a user's day in one context, or without timestamps all their events in it."""

    dataset: Dataset
    data: Interactions  # of the same events
    unseen: pl.Series  # for each event of the data set, whether it arrived after the live version's snapshot
    withdrawn: Set[str]  # items that nobody can recommend

    def new_visits(self, user_ids: Sequence[str]) -> list[EvalVisit]:
        """These users' visits that the live version has not seen, each after the user's earlier events."""
        theirs = self._events.filter(pl.col("user_id").is_in(list(user_ids)))
        return self._visits(theirs.filter("unseen"), theirs)

    def as_newcomers(self, *, old_only: bool = False) -> list[EvalVisit]:
        """Anyone's visits, without their history; of a timed log, the latest."""
        events = self._events.filter(~pl.col("unseen")) if old_only else self._events
        if self.data.is_timed:
            events = events.filter(pl.col("time") >= pl.col("time").quantile(1 - _LATEST))
        return self._visits(events, events.clear())

    def ndcg(self, recommender: Recommender, visits: Sequence[EvalVisit]) -> Floats:
        """By user."""
        rankings = (
            ranking(model, visit.features, history=visit.history, timestamp=visit.time, k=K)
            for model, visit in zip(self._at_each(recommender, visits), visits, strict=True)
        )
        return _by_user(visits, [list(scores) for scores in rankings])

    def popularity_ndcg(self, popular: Sequence[str], visits: Sequence[EvalVisit]) -> Floats:
        listed = [item for item in popular if item not in self.withdrawn]
        seen = ({event.item_id for event in visit.history} for visit in visits)
        return _by_user(visits, [list(islice((i for i in listed if i not in own), K)) for own in seen])

    @cached_property
    def _events(self) -> pl.DataFrame:
        """The positive ones."""
        events = self.dataset.events
        time = pl.col("timestamp") if self.data.is_timed else pl.lit(None, pl.Float64)
        context = self._context.hash_rows() if self._context.width else pl.lit(0)
        kept = events.select("user_id", "item_id", time=time, unseen=self.unseen, context=context)
        is_liked = self.dataset.rule.resolved(events).mask(events)
        return kept.with_row_index().filter(is_liked, ~pl.col("item_id").is_in(list(self.withdrawn)))

    @cached_property
    def _context(self) -> pl.DataFrame:
        return pl.DataFrame([self.dataset.events[column.name] for column in self.dataset.context_columns])

    @cached_property
    def _trend_events(self) -> TrendEvents:
        return TrendTrainer(self.data).events

    def _visits(self, asked: pl.DataFrame, known: pl.DataFrame) -> list[EvalVisit]:
        """In time order. A history is what `known` has before the visit, less the visit's own events."""
        most = int(np.clip(_MOST_SCORES / self.data.item_count, _LEAST_VISITS, _MOST_VISITS))
        days = asked.group_by("user_id", "context", day=pl.col("time") // DAY).agg(
            pl.col("index").min(), pl.col("time").min(), "item_id"
        )
        days = days.sort("index").sample(min(most, days.height), seed=0).sort("time", "index")
        theirs = pl.col("user_id").is_in(days["user_id"].implode())
        features = {row.pop("user_id"): row for row in self.dataset.users.filter(theirs).to_dicts()}
        pasts = known.filter(theirs).partition_by("user_id", as_dict=True)
        visits = []
        for user, first, time, items in days.select("user_id", "index", "time", "item_id").rows():
            past = pasts.get((user,), known.clear()).filter(pl.col("index") < first)
            history = [Event(*row) for row in past.select("item_id", "time").rows()]
            if wanted := sorted(set(items) - {event.item_id for event in history}):
                context = self._context.row(first, named=True) if self._context.width else {}
                visits.append(EvalVisit(user, features[user] | context, history, wanted, time))
        return visits

    def _at_each(self, recommender: Recommender, visits: Sequence[EvalVisit]) -> Iterator[Recommender]:
        """With its trend counted afresh from the events before each visit, whenever it was trained."""
        recommender, clock = recommender.without_events(), None  # a copy, with a trend of its own to move
        if self.data.is_timed and (term := recommender.pipeline.trend) is not None:
            rows = term.rows_of(self.data.items["item_id"].to_list())
            term.since = -np.inf
            term.use(Counts(np.zeros_like(term.counts.decayed), np.full_like(term.counts.ages, np.nan)))
            clock = TrendClock(term, self._trend_events.at(rows[self._trend_events.rows] >= 0), rows)
        for visit in visits:
            if clock is not None and visit.time is not None:
                clock.advance(visit.time)
            yield recommender


def ranking(recommender: Recommender, features: Mapping[str, Any], **query: Any) -> dict[str, float]:
    """Scores by item, best first. A feature that the model cannot read is missing to it."""
    reply = recommender.recommend(
        readable_features(recommender.request_columns, features), exhaustive=True, **query
    )
    return {item["item_id"]: item["score"] for item in reply["items"]}


def _by_user(visits: Sequence[EvalVisit], rankings: Sequence[Sequence[str]]) -> Floats:
    """Users are independent, and one user's visits are not."""
    users = np.unique([visit.user_id for visit in visits], return_inverse=True)[1]
    gains = [ndcg(items, set(visit.wanted), K) for items, visit in zip(rankings, visits, strict=True)]
    return np.bincount(users, gains) / np.bincount(users)


def user_count(visits: Sequence[EvalVisit]) -> int:
    return len({visit.user_id for visit in visits})
