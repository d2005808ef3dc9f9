import numpy as np
import pytest
from sklearn.metrics import ndcg_score, recall_score

from causpref_training.backtest.intervals import Bootstrap, Estimate
from causpref_training.backtest.metrics import ndcg, recall


@pytest.mark.parametrize("k", [1, 5, 20, 40])
def test_ndcg_and_recall_agree_with_scikit_learn(k):
    rng = np.random.default_rng(k)
    for liked_count in (1, 3, 10, 30):
        scores, liked = rng.normal(size=30), rng.permutation(30) < liked_count
        ranking, relevant = np.argsort(-scores).tolist(), set(np.flatnonzero(liked).tolist())
        assert ndcg(ranking, relevant, k) == pytest.approx(ndcg_score([liked], [scores], k=k))
        assert recall(ranking, relevant, k) == pytest.approx(
            recall_score(liked, np.isin(range(30), ranking[:k]))
        )


def estimate(by_seed):
    users = list(range(len(by_seed[0])))
    return Estimate.of(Bootstrap(users, len(by_seed)).means([(users, values) for values in by_seed]))


def test_one_seed_gives_the_usual_interval_over_users():
    values = np.random.default_rng(0).random(400)
    found = estimate([values])
    assert found.value == pytest.approx(values.mean())
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * values.std() / 20, rel=0.1)


def test_asking_the_same_users_again_does_not_narrow_the_interval():
    values = np.random.default_rng(0).random(400)
    once, thrice = estimate([values]), estimate([values] * 3)
    assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high))


def test_seeds_that_disagree_widen_the_interval():
    found = estimate([np.full(400, level) for level in (0.2, 0.3, 0.4)])
    assert found.value == pytest.approx(0.3)
    assert found.low < 0.24 < 0.36 < found.high


def test_a_small_steady_gain_shows_because_models_are_paired():
    users, values = list(range(200)), np.random.default_rng(0).random(200)
    bootstrap = Bootstrap(users, 1)
    better, worse = bootstrap.means([(users, values + 0.001)]), bootstrap.means([(users, values)])
    assert Estimate.of(better).low < Estimate.of(worse).high
    assert (Estimate.of(better - worse).sign, Estimate.of(worse - better).sign) == (1, -1)
    assert Estimate.ratio(better, worse * 0) is None
