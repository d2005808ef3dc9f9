from dataclasses import replace

import numpy as np
import pytest

from causpref_training.data.simulation import dining_market
from causpref_training.evaluation.events import Events


@pytest.fixture(scope="package")
def events():
    """A market with uneven activity, whose users arrive one after another."""
    market, rng = dining_market(users=1500, items=120, seed=1, visits=10), np.random.default_rng(0)
    arrival = market.events["user_id"].str.slice(1).cast(int).to_numpy()
    times = arrival + 25 * (np.arange(len(arrival)) - arrival.searchsorted(arrival))
    users = market.users.with_columns(phone=rng.choice(list("abcdefghijk"), market.users.height))
    return Events.of(replace(market, users=users, events=market.events.with_columns(timestamp=times * 1.0)))
