from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Ridge

from causpref.errors import DataError
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.simulation import dining_market
from causpref_training.engine.run import Run
from causpref_training.evaluation import models
from causpref_training.evaluation.baselines.classical import ridge
from causpref_training.evaluation.baselines.debiasing import CausE, Dice, InversePropensity
from causpref_training.evaluation.baselines.lightgcn import propagate
from causpref_training.evaluation.baselines.pairwise import PlainNeuMF
from causpref_training.evaluation.conditions import ShiftCondition
from causpref_training.evaluation.events import Events
from causpref_training.evaluation.rankers import Hyperparameters
from causpref_training.evaluation.splits import TEST, VALIDATION, make_split
from causpref_training.evaluation.task import Task

RUN = Run(torch.device("cpu"), 0)
MODELS = models.all_models()
# One of each kind of code; the rest differ from these in a setting.
KINDS = [
    "default",
    "causpref-linear-minus",
    "neumf-dropout",
    "ips",
    "cause",
    "dice",
    "lightgcn",
    "ridge",
    "lightfm",
]


def fitted(name, task):
    if name == "lightfm":
        pytest.importorskip("lightfm")
    return MODELS[name].fit(task.training, Hyperparameters(MODELS[name].values[0], epochs=1), RUN)


@pytest.fixture(scope="module")
def small():
    events = Events.of(dining_market(users=300, items=60, seed=2, visits=5))
    return events, make_split(events, ShiftCondition("none", "mixed"), 0)


@pytest.fixture(scope="module")
def task(small):
    return Task.of(*small, 0)


@pytest.fixture(scope="module")
def rankers(task):
    made = {}
    return lambda name: made.get(name) or made.setdefault(name, fitted(name, task))


@pytest.mark.parametrize("name", KINDS)
def test_a_model_ranks_the_whole_catalogue_less_the_history_and_beats_chance(rankers, task, name):
    queries, catalogue = task.test.queries, set(task.test.queries.catalogue["item_id"])
    rankings = rankers(name).rank(queries, 1000)
    assert catalogue > set(task.training.dataset.items["item_id"])
    assert any(queries.histories)
    for ranking, history in zip(rankings, queries.histories, strict=True):
        assert sorted(ranking) == sorted(catalogue - set(history))

    def quality(lists):
        return np.mean([ndcg(top, answer, 10) for top, answer in zip(lists, task.test.answers, strict=True)])

    rng = np.random.default_rng(0)
    assert quality(rankings) > 1.2 * np.mean([quality(map(rng.permutation, rankings)) for _ in range(20)])


def falsified(events, parts):
    """The same training side, in a world where everything else is different."""
    dataset, seen = events.dataset, parts <= VALIDATION

    def wild(table, rows, number, category):
        known = pl.Series(np.isin(np.arange(table.height), rows[seen]))
        return table.with_columns(
            pl.when(known).then(pl.col(number)).otherwise(1e4).alias(number),
            pl.when(known).then(pl.col(category)).otherwise(pl.lit("other")).alias(category),
        )

    chosen = np.where(seen, events.items, events.items[parts == TEST][0])
    return Events.of(
        replace(
            dataset,
            users=wild(dataset.users, events.users, "age", "has_car"),
            items=wild(dataset.items, events.items, "price", "cuisine"),
            events=dataset.events.with_columns(item_id=dataset.items["item_id"].gather(chosen)),
        )
    )


@pytest.mark.parametrize("name", ["default", "causpref-linear-minus", "lightgcn", "ridge", "popularity"])
def test_nothing_outside_the_training_side_reaches_encoders_taste_or_popularity(small, task, rankers, name):
    events, split = small
    other = Task.of(falsified(events, split.parts), split, 0)
    assert other.test.answers != task.test.answers
    assert not other.test.queries.catalogue.equals(task.test.queries.catalogue)
    assert not other.test.queries.users.equals(task.test.queries.users)
    for curves in (False, True):
        assert other.training.data(curves)[0].fingerprint() == task.training.data(curves)[0].fingerprint()
    assert fitted(name, other).rank(task.test.queries, 60) == rankers(name).rank(task.test.queries, 60)


def test_popularity_counts_training_users_only_and_breaks_ties_by_id(task, rankers):
    dataset = task.training.dataset
    trained = dataset.events.filter(~pl.col("user_id").is_in(task.training.validation_users.implode()))
    counts = dict(trained.group_by("item_id").len().iter_rows())
    expected = sorted(task.test.queries.catalogue["item_id"], key=lambda item: (-counts.get(item, 0), item))
    newcomer = task.test.queries.histories.index([])
    assert rankers("popularity").rank(task.test.queries, 50)[newcomer] == expected[:50]


def test_a_baseline_without_item_features_is_refused_and_not_ranked_by_id(small):
    events, split = small
    bare = Task.of(Events.of(replace(events.dataset, item_columns=())), split, 0)
    with pytest.raises(DataError, match="Add one to the items table"):
        fitted("neumf", bare)


def test_ridge_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(1, 1, (40, 3)), sparse.random_array((40, 5), density=0.4, rng=rng).tocsr()
    theirs = Ridge(alpha=7).fit(inputs, targets.toarray())
    assert ridge(inputs, targets, 7) == pytest.approx(np.vstack([theirs.coef_.T, theirs.intercept_]))


def test_lightgcn_propagates_over_the_normalised_adjacency():
    choices = np.array([[1.0, 1, 0], [0, 1, 1]])
    adjacency = np.block([[np.zeros((2, 2)), choices], [choices.T, np.zeros((3, 3))]])
    adjacency /= np.sqrt(np.outer(adjacency.sum(1), adjacency.sum(1)))
    first = np.random.default_rng(0).normal(size=(5, 4))
    expected = first + adjacency @ first + adjacency @ adjacency @ first
    assert np.vstack(propagate(sparse.csr_array(choices), first[:2], first[2:], 2)) == pytest.approx(expected)


def test_the_debiasing_baselines_lean_against_popularity(task):
    data = task.training.data()[0]
    with RUN.seeded():
        ips, cause, dice = (
            InversePropensity(data, RUN, 0.5),
            CausE(data, RUN, 0.1),
            Dice(data, RUN, 0.1),
        )
        chosen, others = (
            dice.item_user_counts[dice.item_indices],
            dice.item_user_counts[dice.negatives(dice.item_indices)],
        )
    assert ips.weights[ips.item_user_counts.argmax()] == 1 < ips.weights[ips.item_user_counts.argmin()]
    assert chosen[cause.sample].float().mean() < 0.8 * chosen.float().mean()
    assert ((others >= 2 * chosen) | (2 * others <= chosen)).all()
    assert (others > chosen).any()
    assert (others < chosen).any()


@pytest.mark.parametrize(("regulariser", "power"), [("l1", 1), ("l2", 2)])
def test_a_regulariser_adds_its_norm_to_the_loss(task, regulariser, power):
    def loss(regulariser):
        with RUN.seeded():
            model = PlainNeuMF(task.training.data()[0], RUN, (), regulariser, 0.5)
            return model(torch.arange(50)).item(), model.network

    (plain, network), (regularised, _) = loss(None), loss(regulariser)
    norm = sum(w.abs().pow(power).sum().item() for w in (network.user_tower, network.item_tower))
    assert regularised - plain == pytest.approx(0.5 * norm, rel=1e-4)


def test_every_tuned_model_has_three_settings_and_a_parent_that_exists():
    assert {len(model.values) for model in MODELS.values() if model.hyperparameter} == {3}
    assert [name for name, model in MODELS.items() if not model.hyperparameter] == [
        "default",
        "default-no-graph",
        "popularity",
    ]
    assert {model.parent for model in MODELS.values()} <= {None, *MODELS}


def test_lightfm_is_optional(monkeypatch):
    monkeypatch.setattr(models, "find_spec", lambda name: None)
    assert {model.name for model in models.choose_models(["all"])} == MODELS.keys() - {"lightfm"}
    with pytest.raises(DataError, match="pip install rectools-lightfm"):
        models.choose_models(["lightfm"])
