import numpy as np
import pytest
import scipy.sparse as sp
import torch

from causpref.data.schema import SequenceSettings
from causpref.networks.caseq import CaseQ
from causpref.scoring.sequence import SequenceReader
from causpref_training.engine.run import Run
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.objective import DENSE_FEATURES, SequenceLoss
from causpref_training.sequences.settings import SequenceTraining

HISTORY = Histories(np.array([0, 6]), np.array([4, 9, 2, 30, 7, 11]), 40)
SKEWED = np.repeat(np.arange(40), 100 // np.arange(1, 41))
RUN = Run(torch.device("cpu"), 0)


def objective(exclude_seen=False, columns=3):
    model = CaseQ(SequenceSettings(width=8, window=5), 40, columns, torch.Generator().manual_seed(0))
    model.requires_grad_(False).items.own.mul_(15)
    features = sp.random_array((40, columns), density=0.3, dtype=np.float32, rng=0).tocsr()
    training = HISTORY if exclude_seen else Histories(np.array([0, len(SKEWED)]), SKEWED, 40)
    return SequenceLoss(model, features, training, SequenceTraining(), RUN)


def nll(subject, negatives, seed=0):
    with RUN.seeded(seed):
        sample = subject.negative_sampler(negatives).draw()
    return subject.predict(HISTORY, np.arange(5)[None], sample, None).nll().numpy()


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_small_catalogue_gets_the_exact_softmax_of_the_served_scores(exclude_seen):
    subject = objective(exclude_seen)
    reader = SequenceReader(subject.model.reader_weights(), subject.model.settings)
    vectors, expected = subject.embed(np.arange(40)).numpy(), []
    for event in range(1, 6):
        odds = np.exp(vectors @ reader.read(vectors[HISTORY.items[:event]]).state)
        odds[HISTORY.items[:event]] *= not exclude_seen
        expected.append(-np.log(odds[HISTORY.items[event]] / odds.sum()))
    np.testing.assert_allclose(nll(subject, 64), expected, rtol=1e-4)


def test_the_sampled_softmax_is_corrected_for_how_it_samples():
    subject = objective()
    estimates = [np.exp(nll(subject, 25, seed)) for seed in range(150)]
    np.testing.assert_allclose(np.mean(estimates, 0), np.exp(nll(subject, 40)), rtol=0.06)


def test_wide_features_embed_as_the_dense_product_does():
    subject = objective(columns=DENSE_FEATURES + 1)
    expected = subject.model.items(torch.arange(40), torch.from_numpy(subject.features.toarray()))
    torch.testing.assert_close(subject.embed(np.arange(40)), expected)
