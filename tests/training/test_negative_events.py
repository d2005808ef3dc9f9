from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch

from causpref import Recommender
from causpref.data.columns import Column
from causpref.data.dataset import Dataset, PositiveRule
from causpref.scoring.history import HistoryRule
from causpref_training.data.interactions import Interactions
from causpref_training.default.history import FeatureModel, HistoryModel
from causpref_training.engine.run import Run, to_numpy
from causpref_training.evaluation.events import Events
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from causpref_training.sequences.histories import Histories

GENRES = ("comedy", "drama", "horror", "romance")
WEIGHTS = {"purchase": 1, "view": 0.2, "return": -0.5, "dislike": -1}


def shop(timed):
    """Item n has genre n % 4. Only dislikes tell the groups apart. Nobody meets items 80 to 83."""
    rng, events = np.random.default_rng(0), []
    for user in range(400):
        own = [(item, "purchase") for item in 4 * rng.choice(16, 5, replace=False) + user // 2 % 4]
        own += [(70, "purchase"), (74, "view")] if rng.random() < 0.3 else []
        own += [(76, "view"), (76, "dislike"), (77, "purchase"), (77, "return")]
        if user % 2:
            own += [(item, "dislike") for item in {*(4 * rng.choice(16, 4) + 2)} - {item for item, _ in own}]
        start = 1.7e9 + rng.uniform(0, 30 * 86400)
        events += [(f"u{user}", f"i{item}", name, start + n * 40_000) for n, (item, name) in enumerate(own)]
    table = pl.DataFrame(events, ["user_id", "item_id", "event", "timestamp"], orient="row")
    return Dataset(
        pl.DataFrame({"user_id": [f"u{n}" for n in range(400)], "group": ["bold", "timid"] * 200}),
        pl.DataFrame({"item_id": [f"i{n}" for n in range(84)], "genre": GENRES * 21}),
        table if timed else table.drop("timestamp"),
        (Column(name="group", type="category"),),
        (Column(name="genre", type="category"),),
        PositiveRule(event_weights=WEIGHTS),
    )


pytestmark = pytest.mark.xdist_group("negative events")  # one worker trains each model once


@cache
def trained(timed):
    return Recommender(fit(shop(timed), TrainingOptions()).checkpoint, "1")


@pytest.fixture(params=[False, True], ids=["untimed", "timed"])
def model(request):
    return trained(request.param)


def scores(model, features=None, **options):
    return {item["item_id"]: item["score"] for item in model.recommend(features, k=100, **options)["items"]}


@pytest.mark.parametrize("features", [None, {"group": "bold"}, {"group": "timid"}])
def test_what_everyone_rejected_ranks_below_what_nobody_has_seen(model, features):
    assert set(list(scores(model, features))[-2:]) == {"i76", "i77"}


def test_a_purchase_counts_more_than_a_view(model):
    found = scores(model)
    assert found["i70"] > found["i74"] + 0.5


def test_a_groups_dislikes_lower_similar_items_for_that_group():
    model = trained(timed=False)
    bold, timid = scores(model, {"group": "bold"}), scores(model, {"group": "timid"})
    assert timid["i82"] - timid["i81"] < bold["i82"] - bold["i81"] - 0.3


def test_events_in_a_history_move_similar_items_in_the_order_of_their_weights(model):
    after = [scores(model, history=[{"item_id": "i0", "event": name}]) for name in WEIGHTS]
    leads = [found["i4"] - found["i5"] for found in after]
    assert (np.diff(leads) < -0.01).all()


def test_a_users_last_word_on_an_item_stands():
    names = ["like", "dislike", "impression", "dislike", "like", "dislike"]
    events = pl.DataFrame({"user_id": [*"aaaaab"], "item_id": [*"xxxyyy"], "event": names})
    dataset = Dataset(pl.DataFrame({"user_id": [*"ab"]}), pl.DataFrame({"item_id": [*"xy"]}), events)
    data = Interactions.of(replace(dataset, rule=dataset.rule.resolved(events)))
    assert data.item_indices.tolist() == [1]
    assert (data.rejections.users.tolist(), data.rejections.items.tolist()) == ([0, -1], [0, 1])
    assert len(Events.of(dataset)) == len(Histories.of(dataset).items) == 2


def test_training_weighs_a_history_as_serving_does():
    features = np.random.default_rng(0).normal(size=(3, 2))
    base = FeatureModel(features, features, np.eye(2), np.zeros(3), np.zeros(2, int), 1)
    history = HistoryModel(base, np.zeros(0, int), np.zeros((0, 0)), Run(torch.device("cpu"), 0)).eval()
    recency, gain, keep, mix = map(to_numpy, history.tables())
    tables = {"recency": recency, "gain": gain, "keep": keep, "mix": mix.repeat(2, 1), "centre": np.zeros(2)}
    kept, evidence, _ = HistoryRule(tables | {"unit": np.array([0.5])}).apply(
        features, np.array([0.2, 1, 0.1])
    )
    query = history.queries(torch.ones(1, 2), torch.tensor([[2, 1, 0]]), torch.tensor([[0.2, 2, 0.4]]))
    assert to_numpy(query)[0] == pytest.approx(kept + evidence.sum(0), abs=1e-5)
