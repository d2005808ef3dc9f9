"""A simulated log of any size on which every term has something to find."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from causpref.data.dataset import Dataset
from causpref_training.data.simulation import city_market

_EVENTS_A_VISIT = 1.29  # a little under the simulation's mean, so that there are events to spare
_VOCABULARY, _FILLERS = 30_000, 3  # words that say nothing, and how many of them a title has


def timed_market(users: int, items: int, events: int, seed: int = 0) -> Dataset:
    """The demo's city, with its trends, distances, matches, repeats and baskets, cut off after `events`.

    A restaurant's cuisine shows only in its name, among words that follow Zipf's law. Each user makes one
    outing at least, so the log ends before the last users have come if there are few events for each.
    """
    visits = (events + 3 * math.sqrt(events)) / users / _EVENTS_A_VISIT
    city = city_market(users, items, seed, visits=max(visits, 1))
    ranks = _VOCABULARY ** np.random.default_rng([seed, 1]).random((_FILLERS, items))
    fillers = [pl.format("w{}", pl.Series(row)) for row in ranks.astype(int)]
    return replace(
        city,
        items=city.items.with_columns(pl.concat_str("name", *fillers, separator=" ")).drop("cuisine"),
        item_columns=tuple(column for column in city.item_columns if column.name != "cuisine"),
        events=city.events.head(events),
    )
