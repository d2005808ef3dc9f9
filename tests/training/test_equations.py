"""Each of the paper's equations against a small case worked out by hand, or by another library."""

import math

import numpy as np
import pytest
import torch
from scipy.linalg import expm

from causpref.networks.dag_learner import DagLearner
from causpref.networks.neumf import NeuMF
from causpref_training.data.interactions import Interactions
from causpref_training.engine import losses
from causpref_training.engine.run import Run
from causpref_training.engine.sampling import NegativeSampler, anti_preference_sample, anti_preference_weights
from causpref_training.paper import JointLoss, PaperSettings, dag_loss
from causpref_training.pruning import prune_to_dag

T = torch.tensor


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def tiny():
    """One user variable, two item variables, one hidden unit and one shared middle layer."""
    learner = DagLearner([1], [1, 1], hidden=1)
    learner.load_state_dict(
        {
            "first": T([[9.0, 2, -1], [0.5, 9, 3], [0, 1, 9]])[:, :, None],  # the 9s are self-edges
            "first_bias": torch.zeros(3, 1),
            "middle.0.weight": T([[2.0]]),
            "middle.0.bias": T([0.0]),
            "last": T([[1.0], [0.5], [-1]]),
            "last_bias": torch.zeros(3),
        },
        strict=False,
    )
    return learner


def test_each_variable_is_rebuilt_from_the_others_through_the_shared_layer(tiny):
    # first layers: 0.5·2 = 1;  2·1 + 1·3 = 5;  −1·1 + 3·2 = 5.  Doubled, then times 1, 0.5 and −1.
    assert tiny(T([[1.0, 2, 3]])).tolist() == [[2, 5, -10]]


def test_no_column_helps_rebuild_its_own_feature():
    learner, x = DagLearner([2], [3], hidden=4), torch.randn(5, 5)
    changed = x + T([0.0, 0, 7, -3, 1])
    assert torch.equal(learner(x)[:, 2:], learner(changed)[:, 2:])
    assert not torch.equal(learner(x)[:, :2], learner(changed)[:, :2])


def test_the_expected_preference_is_one_pass_with_the_item_side_at_zero(tiny):
    # relu(2·3)·2·0.5 = 6;  relu(−3) = 0
    assert tiny.expected_preference(T([[3.0]])).tolist() == [[6, 0]]
    assert tiny(T([[3.0, 0, 0]]))[:, 1:].tolist() == [[6, 0]]


def test_a_linear_learner_passes_the_preference_down_item_edges():
    learner = DagLearner([1], [1, 1, 1])
    learner.first.data = T([[0.0, 2, 0, 1], [0, 0, 3, 0], [0, 0, 0, 0.5], [0, 0, 0, 0]])
    assert learner.expected_preference(T([[1.0]])).tolist() == [[2, 6, 4]]


def test_an_edge_weighs_the_norm_of_its_block():
    learner = DagLearner([2], [1], hidden=2)
    learner.first.data[:2, 1] = T([[1.0, 2], [2, 4]])
    assert learner.adjacency()[0].tolist() == pytest.approx([0, 5])


def test_reconstruction_is_the_squared_frobenius_norm_over_the_rows():
    assert losses.reconstruction(T([[1.0, 2], [3, 4]]), T([[0.0, 0], [3, 1]])) == (1 + 4 + 9) / 2


def test_acyclicity_is_zero_for_a_dag_and_cosh_for_a_two_cycle():
    assert losses.acyclicity(T([[0.0, 4, 1], [0, 0, 9], [0, 0, 0]])) == 0
    assert losses.acyclicity(T([[0.0, 1], [1, 0]])) == pytest.approx((2 * math.cosh(1) - 2) ** 2)


def test_acyclicity_agrees_with_scipys_matrix_exponential():
    squares = torch.rand(6, 6) * 2
    assert losses.acyclicity(squares) == pytest.approx((np.trace(expm(squares.numpy())) - 6) ** 2, rel=1e-4)


def test_the_dag_loss_weighs_its_six_terms_as_equation_8_does(tiny):
    settings = PaperSettings(alpha=1e-4, beta=0.1, chi=0.01, xi=3, lambda_=0.5)
    squares = np.array([[0, 4, 1], [0.25, 0, 9], [0, 1, 0]])
    rebuilt = 1**2 + 3**2 + 13**2
    generic = rebuilt + 1e-4 * (np.trace(expm(squares)) - 3) ** 2 + 0.1 * 7.5 + 0.01 * (4 + 1 + 0.25 + 1)
    full = generic + 3 * 0.5 - 0.5 * (math.log(2 + 1) + math.log(1 + 3))
    for terms, expected in (("reconstruction", rebuilt), ("generic", generic), ("all", full)):
        ablated = PaperSettings(**vars(settings) | {"terms": terms})
        assert dag_loss(tiny, T([[1.0, 2, 3]]), ablated).item() == pytest.approx(expected, rel=1e-6)


def test_bpr_is_minus_the_log_sigmoid_of_the_margin():
    assert losses.bpr(T([math.log(3), 1.0]), T([0.0, 1])) == pytest.approx(
        -(math.log(0.75) + math.log(0.5)) / 2
    )


def test_anti_preference_weights_reverse_the_similarity():
    preference, candidates = T([[1.0, 0]]), T([[[1.0, 0], [4, 4], [0, 0]]])
    assert anti_preference_weights(preference, candidates, "euclidean")[0].tolist() == pytest.approx(
        [0, 5, 1], abs=1e-9
    )
    reversed_ = np.exp([-1, -4, 0])
    weights = anti_preference_weights(preference, candidates, "inner-product")
    assert weights[0].tolist() == pytest.approx(reversed_ / reversed_.sum())


def test_negatives_are_drawn_by_weight_and_not_always_the_farthest():
    # Two candidates from distances 1 and 3: both near ¼, both far ¼, else the far one 3 times in 4.
    drawn = anti_preference_sample(torch.zeros(40_000, 1), T([[1.0], [3]]), candidates=2)
    assert drawn.float().mean() == pytest.approx(0.25 + 0.5 * 0.75, abs=0.01)


def test_neumf_adds_its_gmf_offset_and_mlp_branches():
    neumf = NeuMF(1, 2, factors=2, layers=[1])
    neumf.load_state_dict(
        {
            "user_tower": T([[1.0, 2]]),
            "user_bias": T([0.0, 1]),
            "item_tower": T([[1.0, 0], [0, 1]]),
            "h": T([1.0, 0.5]),
            "offset": T([[0.1], [0.0]]),
            "mlp.0.weight": T([[1.0, 1, -1]]),
            "mlp.0.bias": T([0.0]),
            "mlp.1.weight": T([[2.0]]),
            "mlp.1.bias": T([0.0]),
        }
    )
    # GMF: 2·3 + 0.5·5·4 = 16;  offset: 0.3;  MLP: 2·relu(2 + 3 − 4) = 2
    assert neumf(T([[2.0]]), T([[3.0, 4]])).item() == pytest.approx(18.3)


def joint_loss(market, zeta):
    data, run = Interactions.of(market, curves=False), Run(torch.device("cpu"), 0)
    torch.manual_seed(0)
    learner = DagLearner(data.schema.user_widths, data.schema.item_widths, hidden=4)
    neumf = NeuMF(data.named.shape[1], data.named.shape[1], 4, [4])
    return JointLoss(learner, neumf, run.tensor(data.named), data, PaperSettings(zeta=zeta), run)


def test_the_ranking_gradient_reaches_the_dag_learner(market):
    loss = joint_loss(market, zeta=0)
    loss(torch.arange(64)).backward()
    assert loss.learner.first.grad[: loss.learner.user_columns].abs().sum() > 0


def test_the_joint_loss_is_bpr_plus_zeta_times_the_dag_loss(market):
    events = torch.arange(64)
    alone = joint_loss(market, zeta=0)(events)
    loss = joint_loss(market, zeta=0.5)
    x = torch.cat(
        [(loss.slots @ loss.basis)[loss.profile_of_event[events]], loss.items[loss.item_indices[events]]], 1
    )
    assert (loss(events) - alone).item() == pytest.approx(
        0.5 * dag_loss(loss.learner, x, loss.settings).item()
    )


def test_the_sampled_loss_is_corrected_for_its_proposal():
    scores, probabilities = torch.randn(1, 5000), torch.rand(5000) ** 2 + 0.05
    sampler, estimates = NegativeSampler(probabilities, 500), []
    for _ in range(100):
        rows, log_expected = sampler.draw()
        estimates.append(losses.sampled_listwise(scores[:, 0], scores[:, rows], log_expected).item())
    assert np.mean(estimates) == pytest.approx(-scores.log_softmax(1)[0, 0].item(), abs=0.03)


def test_pruning_breaks_a_long_cycle_at_its_weakest_edge_and_drops_item_to_user_edges():
    weights = np.zeros((11, 11))
    ring = np.arange(1, 11)
    weights[ring, np.roll(ring, -1)], weights[4, 5], weights[0, 1], weights[3, 0] = 0.9, 0.8, 1, 5
    kept = prune_to_dag(weights, user_nodes=1, weakest=0.1)
    assert {tuple(edge) for edge in np.argwhere((weights > 0) & ~kept).tolist()} == {(4, 5), (3, 0)}


def test_the_softmax_means_are_the_gradient_of_the_log_sum_exp():
    generator = torch.Generator().manual_seed(0)
    queries, vectors, biases = (torch.randn(s, generator=generator) * 5 for s in ((600, 4), (30, 4), (30,)))
    exact = (queries.requires_grad_() @ vectors.T + biases).logsumexp(1)
    exact.sum().backward()
    totals, means = losses.softmax_means(queries, vectors, biases, vectors)
    assert torch.allclose(totals, exact, atol=1e-4)
    assert torch.allclose(means, queries.grad, atol=1e-3)
