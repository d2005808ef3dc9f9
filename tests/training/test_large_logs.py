"""What training does past its size limits, which are lowered here."""

import numpy as np
import pytest

from causpref_training.backtest import replay, splits
from causpref_training.data.simulation import city_market
from causpref_training.default import context
from causpref_training.terms import examples, exposure, fit, neighbours, trend
from causpref_training.terms.examples import priority_sample
from tests.fixtures import trained


def test_the_weighted_sample_of_items_sums_as_all_of_them_would():
    rng = np.random.default_rng(0)
    values = np.exp(np.linspace(-6, 6, 1000))
    chances = (values / values.sum() + 1 / 1000) * (np.arange(1000) % 3 > 0)
    samples = [priority_sample(chances, 100, rng) for _ in range(300)]
    for summed in (values, np.ones(1000)):
        estimate = np.mean([weights @ summed[picked] for picked, weights in samples])
        assert estimate == pytest.approx(summed[chances > 0].sum(), rel=0.02)


def test_a_few_items_are_all_taken():
    picked, weights = priority_sample(np.arange(9.0) % 2, 100, np.random.default_rng(0))
    assert (picked.tolist(), weights.tolist()) == ([1, 3, 5, 7], [1, 1, 1, 1])


def test_past_every_limit_the_terms_are_found(monkeypatch):
    limits = {
        (examples, "MOST_SCANNED"): 100,
        (examples, "POOL_SAMPLE"): 100,
        (exposure, "MOST_USERS"): 300,
        (context, "MOST_READ"): 3000,
        (trend, "MOST_READ"): 1000,
        (splits, "MOST_REPLAYED"): 2500,
        (replay, "MOST_UPDATES"): 60,
        (neighbours, "MOST_EVENTS"): 2000,
        (fit, "MOST_QUESTIONS"): 400,
    }
    for (module, name), value in limits.items():
        monkeypatch.setattr(module, name, value)
    model = trained(city_market(users=800, items=450))
    terms = set(model.metrics["choices"]["terms"])
    assert {"distance", "basket"} <= terms
    assert {"repeat", "visited"} & terms  # on so few questions either does, as a repeat is no distance away
    figures = model.metrics["validation"]
    assert figures["ndcg"] > 2 * figures["popularity_ndcg"]
