import json
from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest

from causpref.data.dataset import Dataset
from causpref.data.schema import SequenceSettings
from causpref.errors import DataError
from causpref_training.backtest.intervals import Estimate
from causpref_training.evaluation.time_gap.findings import Contrast
from causpref_training.evaluation.time_gap.protocol import MODELS, GapSplit, evaluate_time_gap
from causpref_training.evaluation.time_gap.scorers import popularity, ranks
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.settings import SequenceTraining

SETTINGS = SequenceTraining(network=SequenceSettings(width=16, window=6), max_epochs=5)


def drifting():
    """Each item leads to the next, but every user's last event jumps instead."""
    steps = np.arange(60)[:, None] + np.r_[np.arange(15), 22]
    users, items = np.repeat(np.arange(60), 16).astype(str), (steps % 30).ravel().astype(str)
    events = pl.DataFrame({"user_id": users, "item_id": items})
    return Dataset(*(events.select(name).unique(maintain_order=True) for name in events.columns), events)


def evaluate(**options):
    return evaluate_time_gap(drifting(), **{"gaps": (0, 2, 4), "k": 1, "settings": SETTINGS} | options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder, shares = tmp_path_factory.mktemp("gaps"), []
    return evaluate(resume=folder, progress=lambda _, share: shares.append(share)), folder, shares


def test_the_split_follows_equations_23_and_24():
    positions = np.r_[1:11, 1:7]  # items named by their position from 1; lengths 10 and G + 3
    split = GapSplit(Histories(np.array([0, 10, 16]), positions, 11), largest_gap=3)
    assert split.tested.tolist() == [0]
    assert split.training().items.tolist() == [*range(1, 6), *range(1, 7)]
    assert split.validation().items.tolist() == [*range(1, 7)]
    assert [positions[split.questions(split.tested, gap)].item() for gap in range(4)] == [7, 8, 9, 10]


def test_models_that_learn_the_order_lose_it_at_the_gap_where_it_changes(finished):
    report, _, shares = finished
    assert tuple(model.name for model in report.models) == MODELS
    assert (report.users, report.items, report.excludes_seen) == (60, 30, True)
    assert report.models[0].ndcg.mean.high < 0.2
    for model in report.models[1:]:
        assert model.hit_rate.by_gap[2].value > 0.8
        assert model.ndcg.drop.value > 0.8
    assert np.diff(shares).min() > -1e-12
    assert shares[-1] == pytest.approx(1)


def test_the_three_networks_differ_in_their_gates(finished):
    models = json.loads(json.dumps(asdict(finished[0])))["models"]
    backbone, free, adjusted = (model["training"][0]["validation"] for model in models[2:])
    assert backbone["gate_entropy"] == 0
    assert 0 < adjusted["kl"] < free["kl"]


def test_finished_models_are_not_trained_again(finished):
    report, folder, _ = finished
    stages = set()
    assert evaluate(resume=folder, progress=lambda stage, _: stages.add(stage.split()[0])) == report
    assert stages == {"Scoring"}


@pytest.mark.parametrize(
    ("gain", "margin", "finding"),
    [
        (0.1, 0.01, "helps"),
        (-0.1, 0.01, "hurts"),
        (0.1, 0.2, "no measurable"),
        (0.0005, 0.0004, "negligible"),
    ],
)
def test_the_verdict_weighs_both_the_interval_and_the_size(finished, gain, margin, finding):
    estimate = Estimate(gain, gain - margin, gain + margin)
    assert finding in replace(finished[0], causal_term=Contrast(estimate, estimate, 0.68)).verdict


def test_the_contrasts_compare_each_network_with_the_one_before(finished):
    report = finished[0]
    backbone, free, adjusted = (model.ndcg.mean.value for model in report.models[2:])
    assert (report.capacity.reference, report.capacity.mean.value) == pytest.approx(
        (backbone, free - backbone)
    )
    assert (report.causal_term.reference, report.causal_term.mean.value) == pytest.approx(
        (free, adjusted - free)
    )


def test_ties_count_half_and_an_excluded_repeat_is_a_miss():
    histories = Histories(np.array([0, 4]), np.array([0, 1, 0, 2]), 4)
    scorer, events = popularity(histories), np.array([1, 2, 3])
    assert ranks(scorer, histories, events, exclude_seen=False).tolist() == [1.5, 0, 1.5]
    assert ranks(scorer, histories, events, exclude_seen=True).tolist() == [0.5, np.inf, 0]


def test_the_drops_interval_covers_the_truth_about_95_times_in_100():
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        skill = rng.random(400)
        drop = Estimate.drop(*((rng.random(400) < skill * share).astype(float) for share in (0.8, 0.6)))
        covered.append(drop.low < 0.25 < drop.high)
    assert 0.92 < np.mean(covered) < 0.98
    assert Estimate.drop(np.zeros(5), np.ones(5)) is None


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"models": ["markow"]}, "Did you mean 'markov'"),
        ({"gaps": (0, 30)}, "34 or more"),
        ({"k": 0}, "k of 1"),
    ],
)
def test_a_request_that_cannot_be_met_names_the_remedy(options, remedy):
    with pytest.raises(DataError, match=remedy):
        evaluate(**options)
