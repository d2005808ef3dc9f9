"""The closed-form steps on a real CUDA device."""

import numpy as np
import pytest
import torch

from benchmarks import markets
from causpref_training.data.interactions import Interactions
from causpref_training.default.item_bias import ItemPrior, exposure
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run
from tests.fixtures import require_gpu

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data():
    return Interactions.of(markets.seasonal_market(1, (0.7, -0.7), users=1200, items=60), "season")


def closed_form(data, device):
    weighted, run = WeightedInteractions(data, device), Run(device, 0)
    structure, prior = find_structure(weighted, run), ItemPrior(weighted, run.rng())
    factors = structure.space.factors
    shares = exposure(
        weighted, 0.1 * weighted.profile_means(factors), factors, weighted.first_item_bias, run.rng()
    )
    item_bias = prior.item_bias(weighted, shares)
    prior.export(weighted, factors)
    return structure, item_bias


@pytest.mark.gpu
def test_cuda_finds_the_graph_and_the_item_biases_that_the_cpu_does(data):
    require_gpu(torch.cuda.is_available(), "CUDA")
    (ours, our_bias), (theirs, their_bias) = (closed_form(data, d) for d in (torch.device("cuda"), CPU))
    assert np.array_equal(ours.user_edges.present, theirs.user_edges.present)
    assert np.array_equal(ours.user_edges.stable, theirs.user_edges.stable)
    assert our_bias == pytest.approx(their_bias, abs=0.02)
