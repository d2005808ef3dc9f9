import numpy as np
import pytest
import scipy.sparse as sp
import torch

from causpref.networks.caseq import CaseQ
from causpref.scoring.sequence import SequenceReader, SequenceSettings
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.negatives import NegativeSampler
from causpref_training.sequences.objective import DENSE_FEATURES, Predictor

HISTORY = Histories(np.array([0, 6]), np.array([4, 9, 2, 30, 7, 11]), 40)
COUNTS = 1000 // np.arange(1, 41) ** 2


def predictor(exclude_seen=False, columns=3):
    model = CaseQ(SequenceSettings(width=8, window=5), 40, columns, torch.Generator().manual_seed(0))
    model.requires_grad_(False).items.own.mul_(15)
    features = sp.random_array((40, columns), density=0.3, dtype=np.float32, rng=0).tocsr()
    return Predictor(model, features, exclude_seen)


def surprise(predictor, size, rng):
    negatives = NegativeSampler(COUNTS, size, rng).draw(rng)
    return predictor.predict(HISTORY, np.arange(5)[None], negatives, None).surprise().numpy()


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_small_catalogue_gets_the_exact_softmax_of_the_served_scores(exclude_seen):
    subject = predictor(exclude_seen)
    reader = SequenceReader(subject.model.reader_weights(), subject.model.settings)
    vectors, expected = subject.embed(np.arange(40)).numpy(), []
    for event in range(1, 6):
        odds = np.exp(vectors @ reader.read(vectors[HISTORY.items[:event]]).state)
        odds[HISTORY.items[:event]] *= not exclude_seen
        expected.append(-np.log(odds[HISTORY.items[event]] / odds.sum()))
    np.testing.assert_allclose(surprise(subject, 64, np.random.default_rng(0)), expected, rtol=1e-4)


def test_the_sampled_softmax_is_corrected_for_how_it_samples():
    subject, rng = predictor(), np.random.default_rng(0)
    estimates = [np.exp(surprise(subject, 25, rng)) for _ in range(150)]
    np.testing.assert_allclose(np.mean(estimates, 0), np.exp(surprise(subject, 40, rng)), rtol=0.06)


def test_negatives_are_distinct_and_each_item_counts_once_on_average():
    rng = np.random.default_rng(0)
    sampler, totals = NegativeSampler(COUNTS, 12, rng), np.zeros(40)
    for _ in range(4000):
        negatives = sampler.draw(rng)
        assert len(set(negatives.items)) == 12
        totals[negatives.items] += negatives.stands_for
    assert totals[0] == 4000
    np.testing.assert_allclose(totals / 4000, 1, atol=0.2)


def test_wide_features_embed_as_the_dense_product_does():
    subject = predictor(columns=DENSE_FEATURES + 1)
    expected = subject.model.items(torch.arange(40), torch.from_numpy(subject.features.toarray()))
    torch.testing.assert_close(subject.embed(np.arange(40)), expected)
