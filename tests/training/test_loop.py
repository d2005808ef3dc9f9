import math

import numpy as np
import pytest
import torch
from torch import nn

from causpref.errors import TrainingError
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, choose_device

CPU = torch.device("cpu")


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = nn.Parameter(torch.zeros(3)), []

    def forward(self, rows):
        self.batches.append(rows.tolist())
        return (self.weight - rows.float().mean() - torch.randn(3)).square().sum()


def test_it_stops_when_validation_stops_improving_and_returns_to_the_best_epoch():
    model, scores, seen = Noisy(), iter([1.0, 3, 2, 2.5, 9]), []

    def validate():
        seen.append(model.weight.detach().clone())
        return next(scores)

    outcome = optimise(model, 20, Schedule(10, 2, 5, 0.1, patience=2), Run(CPU, 0), validate)
    assert (outcome.best_epoch, outcome.best_score, len(seen)) == (2, 3, 4)
    assert torch.equal(model.weight, seen[1])


def test_a_cool_down_is_one_more_epoch_at_a_falling_rate_even_if_it_is_the_best():
    model, scores, rates = Noisy(), iter([2.0, 1, 3, 9]), []
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    optimiser.register_step_pre_hook(lambda *_: rates.append(optimiser.param_groups[0]["lr"]))
    schedule = Schedule(10, 2, 5, 0.1, patience=1, cool_down=True)
    state = optimise(model, 20, schedule, Run(CPU, 0), scores.__next__, [optimiser])
    assert (state.epochs_done, state.best_epoch) == (3, 3)
    assert rates == [0.1] * 5 + [0.05]


def test_its_adam_takes_the_steps_of_torchs_class():
    ours, theirs, schedule = Noisy(), Noisy(), Schedule(2, 4, 5, 0.1, decay=cosine)
    optimise(ours, 20, schedule, Run(CPU, 0))
    stock = torch.optim.Adam(theirs.parameters(), 0.1, (0.9, 0.99), 1e-10)
    optimise(theirs, 20, schedule, Run(CPU, 0), optimisers=[stock])
    assert ours.weight.tolist() == pytest.approx(theirs.weight.tolist(), rel=1e-5)


def test_a_penalty_in_the_schedule_acts_as_one_in_the_loss():
    class Penalised(Noisy):
        def forward(self, batch):
            return super().forward(batch) + 3 * self.weight.square().sum()

    ours, theirs = Noisy(), Penalised()
    optimise(ours, 20, Schedule(2, 4, 5, 0.1, l2={"weight": 3}), Run(CPU, 0))
    optimise(theirs, 20, Schedule(2, 4, 5, 0.1), Run(CPU, 0))
    assert ours.weight.tolist() == pytest.approx(theirs.weight.tolist(), rel=1e-4)


def test_every_example_comes_once_before_any_comes_twice():
    model = Noisy()
    optimise(model, 20, Schedule(1, 4, 5, 0.1), Run(CPU, 0))
    assert sorted(np.ravel(model.batches)) == list(range(20))


def test_an_interrupted_run_goes_on_from_its_last_epoch_to_the_same_weights(tmp_path):
    schedule, whole, resumed = Schedule(4, 3, 5, 0.1, decay=cosine), Noisy(), Noisy()
    optimise(whole, 20, schedule, Run(CPU, 0, name="stage"))

    def interrupt(_, share):
        if share == 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        optimise(Noisy(), 20, schedule, Run(CPU, 0, interrupt, tmp_path, "stage"))
    optimise(resumed, 20, schedule, Run(CPU, 0, None, tmp_path, "stage"))
    assert resumed.batches == whole.batches[6:]
    assert torch.equal(resumed.weight, whole.weight)


def test_a_damaged_resume_file_starts_the_stage_afresh(tmp_path):
    (tmp_path / "stage.safetensors").write_bytes(b"half a file")
    model = Noisy()
    optimise(model, 20, Schedule(2, 3, 5, 0.1), Run(CPU, 0, None, tmp_path, "stage"))
    assert len(model.batches) == 6


def test_divergence_is_a_clear_failure():
    model = Noisy()
    model.weight.data[0] = math.inf
    with pytest.raises(TrainingError, match=r"diverged.*no model was written"):
        optimise(model, 20, Schedule(2, 3, 5, 0.1), Run(CPU, 0))


def test_training_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    optimise(Noisy(), 20, Schedule(1, 2, 5, 0.1), Run(CPU, 0))
    assert torch.equal(torch.get_rng_state(), before)


def test_asking_for_an_absent_gpu_names_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == CPU
    with pytest.raises(TrainingError, match="--device cpu"):
        choose_device("cuda")
