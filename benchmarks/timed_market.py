"""A simulated log of any size on which every term has something to find."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from causpref.data.dataset import Dataset
from causpref_training.data.simulation import city_market

_EVENTS_A_VISIT = 1.29  # a little under the simulation's mean, so that there are events to spare
_TO_HITS = 0.12  # of the events. Hits follow Zipf's law, and their names begin with the same word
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
        events=_with_hits(city.events.head(events), city.items, np.random.default_rng([seed, 2])),
    )


def _with_hits(events: pl.DataFrame, items: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Some events go to the week's hits instead. In a large city each local fashion is too faint to count."""
    famous = items["item_id"].filter(items["name"].str.starts_with(items["name"][0].split()[0]))
    moved = np.flatnonzero(rng.random(events.height) < _TO_HITS)
    weeks = (events["timestamp"].to_numpy()[moved] // (7 * 86_400)).astype(int)
    ranks = (len(famous) ** rng.random(len(moved))).astype(int)
    hits = famous.gather((ranks + 7919 * weeks) % len(famous))
    return events.with_columns(events["item_id"].clone().scatter(moved, hits))
