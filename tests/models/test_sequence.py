import subprocess
import sys

import numpy as np
import pytest
import torch

from causpref.data.schema import SequenceSettings
from causpref.errors import CheckpointError
from causpref.networks.caseq import CaseQ
from causpref.scoring.sequence import SequenceReader

both_units = pytest.mark.parametrize("unit", ["attention", "gru"])
lengths = pytest.mark.parametrize("length", [1, 2, 12, 30])


def pair(unit="attention", features=5, **shape):
    """A network with every weight moved off its starting value, and its reader."""
    settings, noise = (
        SequenceSettings(unit=unit, width=16, window=12, **shape),
        torch.Generator().manual_seed(0),
    )
    model = CaseQ(settings, 9, features, noise).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.1 * torch.randn(weight.shape, generator=noise)
    return model, SequenceReader(model.reader_weights(), settings)


def history(length):
    return np.random.default_rng(length).normal(0, 0.3, (length, 16)).astype(np.float32)


@both_units
@lengths
@pytest.mark.parametrize(("units", "layers"), [(3, 2), (1, 1), (2, 3)])
def test_the_reader_agrees_with_the_torch_network_on_the_latest_window(unit, length, units, layers):
    model, reader = pair(unit, units=units, layers=layers)
    latest = torch.from_numpy(history(length)[None, -12:])
    states, log_posterior = model(latest, torch.zeros(latest.shape[:2], dtype=torch.bool))
    state, path = reader.read(history(length))
    assert state.dtype == np.float32
    np.testing.assert_allclose(state, states[0, -1], atol=2e-5)
    assert sum(unit * units**layer for layer, unit in enumerate(path)) == log_posterior[0, -1].argmax()


@both_units
@lengths
def test_shares_sum_to_the_state_and_events_before_the_window_have_none(unit, length):
    _, reader = pair(unit)
    vectors = history(length)
    shares = reader.attribute(vectors)
    np.testing.assert_allclose(shares.sum(0), reader.read(vectors).state, atol=2e-5)
    assert not shares[:-12].any()
    assert shares[-12:].any(axis=1).all()
    np.testing.assert_array_equal(vectors, history(length))


def test_only_the_event_attended_to_and_the_latest_get_a_share():
    model, _ = pair(layers=1)
    model.layers[0].recall.recency[:, 3] = 60
    model.offset.zero_()
    shares = SequenceReader(model.reader_weights(), model.settings).attribute(history(8))
    assert np.flatnonzero(np.abs(shares).max(1) > 1e-6).tolist() == [4, 7]


@pytest.mark.parametrize("columns", [0, 5])
def test_a_new_item_is_embedded_as_training_embeds_a_dropped_one(columns):
    model, reader = pair(features=columns)
    features = np.random.default_rng(0).normal(size=(9, columns)).astype(np.float32)
    expected = model.items(torch.arange(9), torch.from_numpy(features), 1.0, torch.Generator())
    np.testing.assert_allclose(reader.embed(features), expected, atol=1e-6)


def test_no_history_scores_every_item_alike():
    _, reader = pair()
    state, path = reader.read(history(0))
    assert (state.tolist(), path) == ([0] * 16, ())
    assert reader.attribute(history(0)).shape == (0, 16)


def test_weights_of_another_shape_are_refused():
    _, reader = pair(units=2)
    with pytest.raises(CheckpointError, match="train it again"):
        SequenceReader(reader.weights, SequenceSettings(width=16, window=12, units=3))


def test_reading_needs_no_torch():
    code = "import sys, causpref.sequence; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
