"""The closed-form steps wait for values, so the meta device cannot stand in for CUDA."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from benchmarks import markets
from causpref_training.data.interactions import Interactions
from causpref_training.default.item_bias import ItemPrior, exposure
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run
from tests.fixtures import require_gpu

CPU = torch.device("cpu")


class AsIfElsewhere(TorchFunctionMode):
    """Marks what is sent to a device or made on one, and fails where that meets the host's data."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        arrays = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor | np.ndarray)]
        there = any(hasattr(array, "elsewhere") for array in arrays)
        if there:
            assert all(hasattr(array, "elsewhere") or not array.ndim for array in arrays), function
            assert function not in (torch.Tensor.numpy, torch.Tensor.__array__)
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.cpu:
            return result.clone()
        if there or any(isinstance(leaf, torch.device) for leaf in leaves):
            for tensor in result if isinstance(result, tuple) else [result]:
                if isinstance(tensor, torch.Tensor):
                    tensor.elsewhere = True
        return result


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


def test_no_closed_form_step_mixes_the_hosts_data_with_the_devices(data):
    with AsIfElsewhere():
        structure, _ = closed_form(data, CPU)
        with pytest.raises(AssertionError):
            torch.ones(2, device=CPU) + torch.ones(2)
    assert structure.has_audience_factors
    assert (structure.user_edges.present != structure.user_edges.stable).any()


@pytest.mark.gpu
def test_cuda_finds_the_graph_and_the_item_biases_that_the_cpu_does(data):
    require_gpu(torch.cuda.is_available(), "CUDA")
    (ours, our_bias), (theirs, their_bias) = (closed_form(data, d) for d in (torch.device("cuda"), CPU))
    assert np.array_equal(ours.user_edges.present, theirs.user_edges.present)
    assert np.array_equal(ours.user_edges.stable, theirs.user_edges.stable)
    assert our_bias == pytest.approx(their_bias, abs=0.02)
