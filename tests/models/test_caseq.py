import itertools

import pytest
import torch

from causpref.data.schema import SequenceSettings
from causpref.networks.caseq import CaseQ, RecurrentUnits, context_divergence, kronecker_posterior

both_units = pytest.mark.parametrize("unit", ["attention", "gru"])


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def network(unit="attention", units=3, layers=2, **options):
    settings = SequenceSettings(unit=unit, width=8, window=10, units=units, layers=layers)
    return CaseQ(settings, 20, 4, seeded(), **options)


def windows(seed=1):
    return torch.randn(3, 10, 8, generator=seeded(seed)), torch.zeros(3, 10, dtype=torch.bool)


@both_units
def test_the_posterior_and_the_prior_each_sum_to_one(unit):
    model = network(unit, layers=3)
    _, log_posterior = model(*windows())
    log_prior = model.pseudo_prior(windows(2)[0])
    assert log_posterior.shape == (3, 10, 27)
    torch.testing.assert_close(log_posterior.exp().sum(-1), torch.ones(3, 10))
    torch.testing.assert_close(log_prior.exp().sum(), torch.tensor(1.0))


def test_a_paths_digits_name_its_units_with_the_first_layer_lowest():
    gates = [torch.rand(3, generator=seeded(seed)).softmax(0) for seed in range(3)]
    paths = kronecker_posterior([gate.log() for gate in gates]).exp()
    for x, y, z in itertools.product(range(3), repeat=3):
        torch.testing.assert_close(paths[9 * x + 3 * y + z], gates[0][z] * gates[1][y] * gates[2][x])


def test_the_prior_is_the_mean_posterior_at_the_end_of_the_pseudo_sequences():
    model, (vectors, starts) = network(), windows()
    expected = model(vectors, starts)[1][:, -1].exp().mean(0)
    torch.testing.assert_close(model.pseudo_prior(vectors).exp(), expected)


def test_the_divergence_is_kl_and_its_gradient_passes_through_the_prior():
    model, pseudo = network(), windows(2)[0].requires_grad_()
    log_posterior, log_prior = model(*windows())[1], model.pseudo_prior(pseudo)
    divergence = context_divergence(log_posterior, log_prior)
    posterior, prior = (torch.distributions.Categorical(logits=logs) for logs in (log_posterior, log_prior))
    torch.testing.assert_close(divergence, torch.distributions.kl_divergence(posterior, prior))
    divergence.mean().backward()
    assert pseudo.grad.abs().sum() > 0


@both_units
def test_one_unit_is_the_plain_backbone_with_no_divergence(unit):
    model, (vectors, starts) = network(unit, units=1), windows()
    states, log_posterior = model(vectors, starts)

    def norm(values):
        return torch.nn.functional.layer_norm(values, [8])

    hidden = vectors * 8**0.5
    for layer in model.layers:
        hidden = hidden + layer.recall(norm(hidden), starts).view_as(hidden)
        hidden = hidden + (norm(hidden) @ layer.expand[0]).relu() @ layer.contract[0]
    torch.testing.assert_close(states, norm(hidden))
    assert context_divergence(log_posterior, model.pseudo_prior(vectors)).abs().max() < 1e-6


def test_a_recurrent_unit_is_torchs_gru():
    units, (vectors, starts) = RecurrentUnits(SequenceSettings(width=8), seeded()), windows()
    gru = torch.nn.GRU(8, 8, batch_first=True)
    weights = {"weight_ih_l0": units.input[1].T, "weight_hh_l0": units.feedback[1].T}
    gru.load_state_dict(weights | {"bias_ih_l0": units.bias[1, 0], "bias_hh_l0": torch.zeros(24)})
    torch.testing.assert_close(units(vectors, starts)[1], gru(vectors)[0].flatten(0, 1))


@both_units
def test_a_later_event_never_changes_an_earlier_state(unit):
    model, (vectors, starts) = network(unit), windows()
    changed = torch.cat([vectors[:, :6], windows(2)[0][:, 6:]], 1)
    for before, after in zip(model(vectors, starts), model(changed, starts), strict=True):
        assert torch.equal(before[:, :6], after[:, :6])
        assert not torch.allclose(before[:, 6:], after[:, 6:])


@both_units
def test_a_history_reads_the_same_packed_behind_another(unit):
    model, (vectors, starts) = network(unit), windows()
    alone = model(vectors[:, 4:], starts[:, 4:])[0]
    starts[:, 4] = True
    torch.testing.assert_close(model(vectors, starts)[0][:, 4:], alone)


@pytest.mark.parametrize("options", [{"dropout": 0.3}, {"temperature": 0.5}])
def test_noise_enters_only_in_training_and_follows_its_generator(options):
    model = network(**options)
    assert torch.equal(model(*windows())[0], network()(*windows())[0])
    assert torch.equal(model(*windows(), seeded(5))[0], model(*windows(), seeded(5))[0])
    assert not torch.allclose(model(*windows(), seeded(5))[0], model(*windows(), seeded(6))[0])


def test_cold_gumbel_samples_choose_units_as_often_as_the_gate_says():
    gates = torch.tensor([0.6, 0.3, 0.1])
    samples = network(temperature=0.01).sample_gates(gates.log().expand(20_000, 3).contiguous(), seeded())
    assert samples.max(1).values.mean() > 0.99
    torch.testing.assert_close(samples.mean(0), gates, atol=0.015, rtol=0)


def test_a_dropped_item_is_exactly_what_its_features_make_it():
    items, rows, features = network().items, torch.arange(20), torch.randn(20, 4, generator=seeded())
    vectors = items(rows, features, 0.5, seeded())
    as_new = (vectors == features @ items.from_features + items.common).all(1)
    as_itself = (vectors == items(rows, features)).all(1)
    assert (as_new ^ as_itself).all()
    assert 0 < as_new.sum() < 20
