"""What training does past its size limits, which are lowered here."""

import pytest
import torch

from causpref_training.data.simulation import city_market
from causpref_training.default import context
from causpref_training.terms import examples, exposure, trend
from causpref_training.terms import fit as stage
from causpref_training.terms.examples import OTHERS, priority_sample
from tests.fixtures import trained


def sample(neumf, counts, draws):
    neumf, counts = neumf.expand(draws, -1), counts.expand(draws, -1)
    noise = torch.rand(neumf.shape, generator=torch.Generator().manual_seed(0))
    return priority_sample(neumf, counts, 0 * neumf, 0 * neumf, noise)


def test_the_weighted_sample_of_items_sums_as_all_of_them_would():
    scores, counts = torch.linspace(-6, 6, 1000), torch.arange(1000.0) % 3
    picked, weights = sample(scores, counts, 300)
    for values in (scores.exp(), torch.ones(1000)):
        assert float((weights * values[picked]).sum(1).mean()) == pytest.approx(
            float(values @ counts), rel=0.02
        )


@pytest.mark.parametrize("eligible", [0, 5])
def test_a_few_items_are_all_taken_and_the_rest_is_padding(eligible):
    (picked,), (weights,) = sample(torch.arange(9.0), (torch.arange(9) < eligible).float(), 1)
    assert weights.tolist() == [1] * eligible + [0] * (OTHERS - eligible)
    assert sorted(picked[:eligible].tolist()) == list(range(eligible)) and picked.max() < 9


def test_past_every_limit_the_terms_are_found_and_each_visit_sees_the_trend_of_its_moment(monkeypatch):
    limits = {
        (examples, "_MOST_SCANNED"): 100,
        (examples, "_SAMPLED"): 100,
        (exposure, "_MOST_USERS"): 300,
        (context, "_MOST_READ"): 3000,
        (trend, "_LATEST"): 1000,
        (stage, "_MOST_VISITS"): 250,
    }
    for (module, name), value in limits.items():
        monkeypatch.setattr(module, name, value)
    counted, read = [], examples._signals

    def signals(scored, rows):
        counted.append(scored[0][0].counts.decayed[-1].sum())
        return read(scored, rows)

    monkeypatch.setattr(examples, "_signals", signals)
    model = trained(city_market(users=800, items=450))
    assert {"distance", "repeat", "basket"} <= set(model.metrics["choices"]["terms"])
    figures = model.metrics["validation"]
    assert figures["ndcg"] > 2 * figures["popularity_ndcg"]
    assert len(set(counted[:100])) > 50
