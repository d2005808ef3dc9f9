"""CUDA's rules, checked on a CPU over whole trainings. Nothing here shows that a CUDA kernel works."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import markets
from benchmarks.targeted_site import TargetedSite
from causpref.data.schema import SequenceSettings
from causpref_training import fitting
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import dining_market
from causpref_training.default.trainer import DefaultTrainer
from causpref_training.engine import loop
from causpref_training.engine.run import Run
from causpref_training.options import TrainingOptions
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.trainer import fit_sequences

CARD = torch.device("cpu", 1)
CROSSING = {"to", "copy_", "__set__", "_has_compatible_shallow_copy_type"}  # may take both kinds of tensor
INDEXING = {"__getitem__", "__setitem__"}  # a tensor on the card takes indices from the host
WAITING = {"cpu", "item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


def storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def on_card(value):
    return isinstance(value, Tensor) and hasattr(storage(value), "on_card")


class PretendCard(TorchFunctionMode):
    """Marks the memory of what is sent to `CARD`, and fails where CUDA would, or where a step would wait."""

    def __init__(self):
        super().__init__()
        self.stepping = False
        self.objectives = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        inputs = leaves([args, list((kwargs or {}).values())])
        devices = [value for value in inputs if isinstance(value, torch.device)]
        uses_card = any(map(on_card, inputs))
        if uses_card:
            if function == Tensor.device.__get__:
                return CARD
            self.check(name, inputs)
        result = function(*args, **kwargs or {})
        if name == "cpu":
            return result.clone()
        if name == "copy_":
            return result
        goes_to_card = CARD in devices if devices else uses_card
        if name == "to" and goes_to_card != on_card(args[0]):
            result = result.clone()
        if goes_to_card:
            for tensor in leaves(result):
                if isinstance(tensor, Tensor):
                    storage(tensor).on_card = True
        return result

    def check(self, name, inputs):
        assert name not in ("numpy", "__array__"), "NumPy cannot read the card"
        arrays = [value for value in inputs if isinstance(value, Tensor | np.ndarray) and value.ndim]
        if name in INDEXING:
            assert on_card(inputs[0]), "the host's data is indexed from the card"
        elif name not in CROSSING:
            assert all(map(on_card, arrays)), f"{name} mixes the host's data with the card's"
        if self.stepping:
            masked = name == "__getitem__" and any(array.dtype == torch.bool for array in arrays[1:])
            assert name not in WAITING and not masked, f"{name} makes a step wait for the card"


class NoOuterProducts(TorchDispatchMode):
    """On CUDA a batched outer product, also in a backward pass, needs Triton and a C compiler."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten.bmm.default or args[0].shape[2] != 1
        return function(*args, **kwargs or {})


@pytest.fixture
def card(monkeypatch):
    """Every epoch is cut to one step."""
    pretence = PretendCard()
    train_epoch = loop.train_epoch

    def one_watched_step(model, optimisers, examples, schedule, run, state):
        pretence.objectives.add(type(model).__name__)
        pretence.stepping = True
        with NoOuterProducts():
            loss = train_epoch(model, optimisers, examples, replace(schedule, steps=1), run, state)
        pretence.stepping = False
        return loss

    monkeypatch.setattr(loop, "train_epoch", one_watched_step)
    monkeypatch.setattr(fitting, "choose_device", lambda _: CARD)
    with pretence:
        yield pretence


def test_the_pretence_refuses_what_cuda_refuses(card):
    weights = torch.nn.Linear(2, 2).to(CARD).weight
    for mistake in (lambda: weights + torch.ones(2), lambda: weights.detach().numpy()):
        with pytest.raises(AssertionError):
            mistake()
    assert (weights.detach().cpu() + torch.ones(2)).numpy().shape == (2, 2)
    card.stepping = True
    with pytest.raises(AssertionError, match="wait"):
        weights.sum().item()


@pytest.mark.parametrize(
    ("options", "objectives"),
    [
        ({"environment": "season"}, {"ColdLoss", "EventLoss", "HistoryLoss"}),
        ({"preset": "paper"}, {"JointLoss"}),
    ],
)
def test_a_whole_training_keeps_the_rules(card, options, objectives):
    market = markets.seasonal_market(1, (0.7, -0.7), users=600, items=60)
    fitting.fit(market, TrainingOptions(**options))
    assert card.objectives >= objectives


def test_a_catalogue_large_enough_to_be_sampled_keeps_the_rules(card):
    DefaultTrainer().select(Interactions.of(dining_market(300, 9000)), None, Run(CARD, 0))
    assert card.objectives >= {"ColdLoss", "HistoryLoss"}


def test_a_log_of_shown_and_found_likings_keeps_the_rules(card):
    log = TargetedSite(seed=0, users=900, items=40).log
    log = replace(log, events=log.events.filter((pl.col("user_id") > "u000200") | (pl.col("weight") > 0)))
    data = Interactions.of(log)
    DefaultTrainer().select(data, HeldOut(data), Run(CARD, 0))
    assert card.objectives >= {"ColdLoss", "HistoryLoss"}


def test_the_sequence_model_keeps_the_rules(card, monkeypatch):
    monkeypatch.setattr("causpref_training.sequences.objective.Generator", lambda _: torch.Generator())
    histories = Histories.of(dining_market(40, 30))
    settings = SequenceTraining(network=SequenceSettings(width=8, window=4), max_epochs=2)
    fit_sequences(histories, histories, csr_array(np.eye(30, dtype=np.float32)), settings, Run(CARD, 0))
    assert card.objectives == {"SequenceLoss"}
