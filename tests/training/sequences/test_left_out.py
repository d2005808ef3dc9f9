"""`sequences` where the order of events says nothing."""

from dataclasses import replace

import numpy as np

from causpref_training.data.simulation import dining_market
from tests.fixtures import trained


def test_a_sequence_model_that_adds_nothing_leaves_the_model_as_it_would_have_been():
    market = dining_market(users=300, items=60)
    market = replace(market, events=market.events.sample(fraction=1, shuffle=True, seed=0))
    asked_for = trained(market, sequences=True)
    assert "The sequence model added nothing to the other terms, so it is left out." in asked_for.notes
    assert not any("share is" in note for note in asked_for.notes)
    plain = trained(market).checkpoint
    assert asked_for.checkpoint.schema.model_dump() == plain.schema.model_dump()
    np.testing.assert_equal(dict(asked_for.checkpoint.weights), dict(plain.weights))
