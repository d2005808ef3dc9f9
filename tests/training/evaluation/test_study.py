from dataclasses import dataclass, replace

import numpy as np
import pytest

from causpref.errors import TrainingError
from causpref_training.data.simulation import dining_market
from causpref_training.evaluation.conditions import parse_conditions
from causpref_training.evaluation.events import Events
from causpref_training.evaluation.findings import summarise
from causpref_training.evaluation.models import Model, all_models
from causpref_training.evaluation.report.verdict import verdict
from causpref_training.evaluation.study import StudyPlan, run_study

RIDGE, POPULARITY = all_models()["ridge"], all_models()["popularity"]


@pytest.fixture(scope="module")
def events():
    return Events.of(dining_market(users=600, items=120, seed=1))


def plan(*models, shift="user-feature", seeds=(0, 1), k=10):
    return StudyPlan(parse_conditions([shift]), [*models, POPULARITY], seeds, k)


@dataclass
class Fixed:
    """Gives everyone the first items of the catalogue."""

    def rank(self, queries, k):
        return [queries.catalogue["item_id"].head(k).to_list()] * queries.users.height

    def graph(self):
        return None


def counted(model, calls, stop_at=None):
    def fit(training, setting, run):
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        calls.append(setting.value)
        return model.fit(training, setting, run)

    return replace(model, fit=fit)


def test_tuning_tries_three_settings_once_and_keeps_the_best_on_validation(events):
    calls, shares = [], []
    ridge = counted(replace(RIDGE, values=(1e9, 30, 1e8)), calls)
    study = run_study(events.dataset, plan(ridge), progress=lambda _, share: shares.append(share))
    assert calls == [1e9, 30, 1e8, 30, 30, 30]
    assert summarise(study).models[0].tuned == {"penalty": 30}
    assert shares == pytest.approx(np.arange(10) / 10)


def test_a_stopped_study_resumes_with_the_same_figures_and_no_fit_done_twice(events, tmp_path):
    calls = []
    with pytest.raises(KeyboardInterrupt):
        run_study(events.dataset, plan(counted(RIDGE, calls, stop_at=4)), resume=tmp_path)
    resumed = run_study(events.dataset, plan(counted(RIDGE, calls)), resume=tmp_path)
    assert len(calls) == 6
    assert summarise(resumed) == summarise(run_study(events.dataset, plan(RIDGE)))


def test_kept_fits_are_not_reused_when_damaged_or_for_other_data_or_another_k(events, tmp_path):
    def fits(dataset, **options):
        calls = []
        run_study(dataset, plan(counted(RIDGE, calls), shift="none", seeds=[0], **options), resume=tmp_path)
        return len(calls)

    data = events.dataset
    assert (fits(data), fits(data), fits(data, k=5)) == (3, 0, 3)
    assert fits(replace(data, users=data.users.with_columns(age=data.users["age"].reverse()))) == 3
    for file in tmp_path.iterdir():
        file.write_text("{")
    assert fits(data) == 3


def test_the_figures_and_the_verdict_tell_a_win_a_tie_and_a_loss_apart(events):
    twin, fixed = replace(POPULARITY, name="twin"), Model("fixed", lambda *_: Fixed())
    findings = summarise(run_study(events.dataset, plan(RIDGE, twin, fixed)))
    calm, shifted = (shift.results for shift in findings.shifts)
    assert shifted["fixed"].coverage == pytest.approx(10 / 120)
    assert calm["ridge"].drop is None
    assert shifted["ridge"].drop.value == pytest.approx(
        1 - shifted["ridge"].ndcg.value / calm["ridge"].ndcg.value
    )
    assert [verdict(replace(findings, models=[model]))[0] for model in findings.models[:3]] == [
        "ridge beats popularity under no shift and user-feature.",
        "twin is no better than popularity under no shift and user-feature.",
        "fixed is worse than popularity under no shift and user-feature.",
    ]
    assert not any("behind" in sentence for sentence in verdict(findings))
    assert verdict(replace(findings, models=findings.models[1:]))[1].startswith(
        "twin is measurably behind ridge under no shift"
    )


def test_a_model_that_cannot_be_fitted_is_reported_and_the_rest_go_on(events):
    def diverge(training, setting, run):
        if run.seed == 1:
            raise TrainingError("Training diverged.")
        return Fixed()

    (shift,) = summarise(
        run_study(events.dataset, plan(Model("unsteady", diverge), RIDGE, shift="none"))
    ).shifts
    assert (list(shift.results), shift.failures) == (
        ["ridge", "popularity"],
        {"unsteady": "Training diverged."},
    )
