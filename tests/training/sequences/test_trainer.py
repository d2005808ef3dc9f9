import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from causpref.data.schema import SequenceSettings
from causpref.errors import TrainingError
from causpref_training.engine.run import Run
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.trainer import fit_sequences

USERS, LENGTH, ITEMS, GENRES = 120, 12, 40, 4
HELD_OUT = np.arange(USERS) < 20
GENRE_FEATURES = sp.csr_array(np.eye(GENRES)[np.arange(ITEMS) % GENRES])
NO_FEATURES = sp.csr_array((ITEMS, 0))
STEPS = np.random.default_rng(0).integers(ITEMS, size=(USERS, 1)) + np.arange(LENGTH)
WALKS = STEPS % ITEMS  # each item leads to the next
NOISE = np.random.default_rng(1).integers(ITEMS, size=(USERS, LENGTH))
GENRE_WALKS = NOISE // GENRES * GENRES + STEPS % GENRES  # each genre leads to any item of the next


def fit(
    sequences=WALKS,
    features=NO_FEATURES,
    *,
    unit="attention",
    epochs=2,
    tuning=None,
    held_out=HELD_OUT,
    start=None,
    **options,
):
    network = SequenceSettings(unit=unit, width=16, window=8)
    settings = SequenceTraining(network=network, max_epochs=epochs, **(tuning or {}))

    def histories(rows):
        return Histories(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel(), features.shape[0])

    parts = (
        (histories(sequences), None)
        if held_out is None
        else (histories(sequences[~held_out]), histories(sequences[held_out]))
    )
    run = replace(Run(torch.device("cpu"), 0, name="sequences"), **options)
    return fit_sequences(*parts, features.astype(np.float32), settings, run, start)


def best_next(fitted, history):
    scores = fitted.item_vectors @ fitted.reader.read(fitted.item_vectors[history]).state
    if not fitted.metrics["repeats"]:
        scores[history] = -np.inf
    return scores.argmax()


def same(one, other):
    weights = all(np.array_equal(value, other.weights[name]) for name, value in one.weights.items())
    return weights and np.array_equal(one.item_vectors, other.item_vectors)


class Stop(Exception):
    pass


def stop_at(limit):
    def progress(_, share):
        if share >= limit:
            raise Stop

    return progress


@pytest.fixture(scope="module")
def brief():
    return fit()


@pytest.mark.parametrize(
    ("unit", "tuning"), [("attention", {"negatives": 16}), ("gru", {"gumbel_temperature": 1.0})]
)
def test_it_learns_what_follows_what_without_features(unit, tuning):
    fitted = fit(unit=unit, epochs=6, tuning=tuning)
    assert np.mean([best_next(fitted, walk[:5]) == walk[5] for walk in WALKS[HELD_OUT]]) >= 0.9
    assert json.loads(json.dumps(fitted.metrics))["validation"]["ndcg"] > 0.9


def test_it_predicts_a_repeat_from_an_earlier_event_and_credits_that_event():
    alternating = np.tile(NOISE[:, :2] % 8, LENGTH // 2)
    fitted = fit(alternating, sp.csr_array((8, 0)), epochs=10)
    pairs = [[a, b] for a in range(8) for b in range(8) if a != b]
    assert fitted.metrics["repeats"]
    assert np.mean([best_next(fitted, pair * 2) == pair[0] for pair in pairs]) >= 0.9
    shares = [
        fitted.reader.attribute(fitted.item_vectors[pair * 2]) @ fitted.item_vectors[pair[0]]
        for pair in pairs
    ]
    assert np.mean([share.argmax() in (0, 2) for share in shares]) >= 0.8


def test_a_new_item_is_read_and_recommended_by_its_features():
    fitted = fit(GENRE_WALKS, GENRE_FEATURES, epochs=5)
    new = fitted.reader.embed(np.eye(GENRES, dtype=np.float32))
    following = [(new @ fitted.reader.read(new[[genre]]).state).argmax() for genre in range(GENRES)]
    assert following == [1, 2, 3, 0]


def test_the_causal_term_pulls_the_gates_to_the_prior():
    free, adjusted = (fit(epochs=4, tuning={"alpha": alpha}).metrics["validation"] for alpha in (0, 5))
    assert adjusted["kl"] < free["kl"] / 3
    assert adjusted["gate_information"] < free["gate_information"] < np.log(9) - free["gate_entropy"] + 1e-6


def test_the_seed_decides_the_model(brief):
    assert same(fit(), brief)
    assert not same(fit(seed=1), brief)


def test_held_out_users_are_never_trained_on():
    others = np.where(HELD_OUT[:, None], NOISE, WALKS)
    assert same(fit(others, epochs=1), fit(epochs=1))


def test_it_stops_early_on_noise_and_returns_the_best_epoch():
    fitted = fit(NOISE, epochs=40, tuning={"patience": 1})
    assert fitted.metrics["best_epoch"] < fitted.metrics["epochs"] < 10
    losses = []
    for sequence in NOISE[HELD_OUT]:
        for event in range(LENGTH - 8, LENGTH):
            state = fitted.reader.read(fitted.item_vectors[sequence[LENGTH - 9 : event]]).state
            scores = fitted.item_vectors @ state
            losses.append(np.log(np.exp(scores).sum()) - scores[sequence[event]])
    assert np.mean(losses) == pytest.approx(fitted.metrics["validation"]["loss"], abs=1e-4)


def test_a_stopped_run_resumes_from_its_last_epoch_to_the_same_model(brief, tmp_path):
    with pytest.raises(Stop):
        fit(resume=tmp_path, progress=stop_at(0.7))
    shares = []
    resumed = fit(resume=tmp_path, progress=lambda _, share: shares.append(share))
    assert shares[0] == 0.5
    assert shares[-1] == 1
    assert same(resumed, brief)
    assert resumed.metrics == brief.metrics
    assert same(fit(resume=tmp_path, progress=stop_at(0)), brief)


def test_progress_that_is_damaged_is_not_used(brief, tmp_path):
    fit(NOISE, resume=tmp_path)
    (saved,) = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-100])
    assert same(fit(resume=tmp_path), brief)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(TrainingError, match="taken"):
        fit(epochs=1, resume=tmp_path / "taken")


def test_a_refit_goes_on_from_the_earlier_model(brief):
    still = fit(held_out=None, start=brief, tuning={"learning_rate": 1e-9, "matrix_rate": 1e-9})
    np.testing.assert_allclose(still.item_vectors, brief.item_vectors, atol=1e-6)
    assert still.metrics["validation"] is None
    assert fit(start=brief).metrics["validation"]["loss"] < brief.metrics["validation"]["loss"]


def test_divergence_is_an_error_and_not_a_model():
    with pytest.raises(TrainingError, match="diverged"):
        fit(tuning={"learning_rate": 1e30})


def test_single_events_are_no_sequences_but_one_pair_is():
    with pytest.raises(TrainingError, match="without --sequences"):
        fit(WALKS[:, :1])
    assert fit(WALKS[:1, :2], held_out=None).metrics["events"] == 1


@pytest.mark.gpu
def test_it_learns_on_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    assert fit(epochs=6, device=torch.device("cuda", 0)).metrics["validation"]["ndcg"] > 0.9
