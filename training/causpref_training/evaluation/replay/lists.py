"""Each visit's list, from the model and from the baselines, knowing only what had happened by then."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from causpref import Recommender
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.terms.trend_counts import Counts
from causpref.scoring.terms.trend_events import DAY
from causpref_training.evaluation.rankers import best_rows
from causpref_training.evaluation.replay.log import ReplayLog, ReplayVisit

HALF_LIVES = (100, 1_000, 10_000)  # events


def served_lists(
    recommender: Recommender, log: ReplayLog, visits: list[ReplayVisit], k: int, repeats: bool
) -> Iterator[list[str]]:
    dataset = log.dataset
    sent = log.cut
    for visit, history in zip(visits, log.histories(visits), strict=True):
        if visit.known > sent:
            if new := dataset.items[log.listed(sent) : log.listed(visit.known)].to_dicts():
                recommender = recommender.with_items([ItemChange(row.pop("item_id"), row) for row in new])
            recommender = recommender.with_events(dataset.events[sent : visit.known])
            sent = visit.known
        features = dataset.users.row(visit.user, named=True)
        del features["user_id"]
        event = dataset.events.row(visit.place, named=True)
        features |= {column.name: event[column.name] for column in dataset.context_columns}
        reply = recommender.recommend(
            features, history=history, timestamp=visit.time, k=k, exclude_seen=not repeats, exhaustive=True
        )
        yield [item["item_id"] for item in reply["items"]]


def baseline_lists(
    log: ReplayLog, visits: Sequence[ReplayVisit], k: int, repeats: bool
) -> Iterator[list[list[str]]]:
    """Recent popularity at each half-life, popularity, and most-rebought. A user's day counts once."""
    ids = log.dataset.items["item_id"]
    likings = log.likings.filter(pl.struct("user", "item", pl.col("timestamp") // DAY).is_first_distinct())
    times, users, items = (likings[name].to_numpy() for name in ("timestamp", "user", "item"))
    by_user = np.argsort(users, kind="stable")
    starts = users[by_user].searchsorted(np.arange(log.dataset.users.height + 1))
    counts = Counts(np.zeros((len(HALF_LIVES) + 1, len(ids))), np.zeros(len(ids)))
    done = 0
    for visit in visits:
        part = slice(done, done := int(times.searchsorted(visit.time)))
        counts = counts.after(times[part], items[part], np.ones(len(times[part])), HALF_LIVES)
        theirs = by_user[starts[visit.user] : starts[visit.user + 1]]
        own = np.bincount(items[theirs[theirs < done]], minlength=len(ids))
        recent = counts.decayed[1]
        eligible = np.flatnonzero(repeats | (own[: log.listed(visit.known)] == 0))
        views = [*counts.decayed, own + recent / (recent.max() + 1)]
        yield [ids.gather(eligible[best_rows(view[eligible], k)]).to_list() for view in views]
