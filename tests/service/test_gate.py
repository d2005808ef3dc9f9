from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref.checkpoint import Checkpoint
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.explain.graph import Graph
from causpref.recommender import Recommender
from causpref_service.jobs import retraining
from causpref_service.jobs.request import JobRequest
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import city_market
from causpref_training.evaluation.gate import visits
from causpref_training.evaluation.gate.comparison import PairedComparison
from causpref_training.evaluation.gate.damage import taken_over
from causpref_training.evaluation.gate.verdict import Incumbent, judge, judge_first
from causpref_training.evaluation.gate.visits import EvalLog
from causpref_training.fitting import TrainedModel, Trial
from tests.fixtures import served, trained

WEAK = {"ndcg": 0.1, "popularity_ndcg": 0.3, "margin": 0.01}
SLIGHT = WEAK | {"ndcg": 0.31}
NOTHING, LATER = pl.col("user_id").is_null(), pl.int_range(pl.len()).over("user_id") >= 2


@pytest.fixture(autouse=True)
def few_visits(monkeypatch):
    monkeypatch.setattr(visits, "_MOST_VISITS", 300)


@pytest.fixture(scope="module")
def sound(checkpoint):
    return Checkpoint.load(checkpoint)


@pytest.fixture(scope="module")
def contrary(sound):
    """The shared model with its items shuffled."""
    order = np.random.default_rng(0).permutation(sound.items.height)
    return replace(sound, item_arrays={k: v[order] for k, v in sound.item_arrays.items()})


def validated(model, validation, **settings):
    changes = {"metrics": {"validation": validation}, "settings": model.manifest.settings | settings}
    return replace(model, manifest=model.manifest.model_copy(update=changes))


def verdict(market, candidate, live, *, popular=(), unseen=LATER):
    held = market.users["user_id"].head(150).to_list()
    trial = Trial(lambda: Recommender(candidate, "trial"), held, list(popular), Interactions.of(market))
    rival = Incumbent(Recommender(live, "7"), market.events.select(unseen).to_series())
    return judge(TrainedModel(candidate, [], trial), market, rival)


def log_of(dataset, encoded=None):
    unseen = dataset.events.select(NOTHING).to_series()
    return EvalLog(dataset, Interactions.of(encoded or dataset), unseen, set())


def most_chosen(market):
    return market.events["item_id"].value_counts().sort("count", "item_id", descending=True)["item_id"]


def shuffled(market, share=1.0):
    ids, count = market.users["user_id"], int(share * market.users.height)
    ids = pl.concat([ids.head(count).shuffle(seed=0), ids.slice(count)])
    return replace(market, users=market.users.with_columns(ids))


def test_a_version_clearly_worse_than_the_live_one_is_refused(market, sound, contrary):
    refused = verdict(market, contrary, sound)
    assert not refused.passed and "is clearly worse than version 7" in refused.reason
    assert "causpref inspect" in refused.reason


def test_a_better_or_an_equal_version_passes(market, sound, contrary):
    better = verdict(market, sound, contrary)
    assert better.passed and "is better than version 7" in better.reason
    assert verdict(market, sound, sound).passed


def test_a_column_that_has_changed_type_is_missing_to_the_live_version(market, recommender):
    def scores(users):
        log = log_of(replace(market, users=users), market)
        return log.ndcg(recommender, log.as_newcomers()[:30]).tolist()

    worded, ageless = market.users.with_columns(age=pl.lit("young")), market.users.drop("age")
    assert scores(worded) == scores(ageless) != scores(market.users)


def test_a_visit_wants_only_what_was_liked_and_is_asked_about_in_its_context(market, recommender):
    user = market.users["user_id"][0]
    events = pl.DataFrame(
        {
            "user_id": user,
            "item_id": ["r0", "r1", "r2", "r3", "r4"],
            "event": ["buy", "dislike", "impression", "buy", "buy"],
            "device": ["phone", "phone", "phone", "tv", "phone"],
        }
    )
    device = Column(name="device", type="category")
    log = log_of(replace(market, events=events, context_columns=(device,)), market)
    asked = log.as_newcomers()
    assert [(one.features["device"], one.wanted) for one in asked] == [
        ("phone", ["r0", "r4"]),
        ("tv", ["r3"]),
    ]
    assert len(log.ndcg(recommender, asked)) == 1  # a version that knows no device still answers


def test_matching_a_bad_live_version_is_not_enough(market, contrary):
    refused = verdict(market, contrary, contrary, popular=most_chosen(market))
    assert not refused.passed and "and clearly worse than popularity" in refused.reason


def test_with_few_new_events_a_validation_under_popularity_is_refused(market, sound):
    refused = verdict(market, validated(sound, WEAK), sound, unseen=NOTHING)
    assert not refused.passed and "In validation it is clearly worse than popularity" in refused.reason


def test_on_unchanged_data_a_worse_model_is_refused_and_its_changed_setting_named(market, sound, contrary):
    refused = verdict(market, validated(contrary, SLIGHT, preset="paper-linear"), sound, unseen=NOTHING)
    assert not refused.passed and "as if new, it is clearly worse than version 7" in refused.reason
    assert refused.reason.endswith("Train again with version 7's: preset default.")
    assert verdict(market, sound, sound, unseen=NOTHING).passed


@pytest.mark.parametrize(("baseline", "passed"), [({}, True), ({"by_time": {}}, False)])
def test_a_greater_lift_over_as_hard_a_baseline_excuses_a_looser_fit(
    market, sound, contrary, baseline, passed
):
    assert verdict(market, contrary, validated(sound, SLIGHT | baseline), unseen=NOTHING).passed == passed


def test_lost_edges_are_refused_if_the_features_were_shuffled_and_not_if_the_world_changed(market, sound):
    edgeless = replace(sound, graph=Graph(edges=()))
    refused = verdict(shuffled(market), edgeless, sound)
    assert not refused.passed and "user.age → item.cuisine" in refused.reason
    assert "Import the right file" in refused.reason
    assert "Import the right file" not in verdict(market, edgeless, sound).reason


def test_lost_lift_is_refused_if_most_features_were_shuffled(market, sound):
    flat, popular = validated(sound, SLIGHT), most_chosen(market)
    refused = verdict(shuffled(market, 0.7), flat, sound, popular=popular)
    assert not refused.passed and "Its lift over popularity is +0.0100" in refused.reason
    assert verdict(market, flat, sound, popular=popular).passed


@pytest.mark.parametrize("database_url", [None])
def test_an_id_that_takes_over_the_lists_is_refused_and_kept_out_until_it_is_hidden(
    client, stocked, monkeypatch
):
    events = [{"user_id": f"visitor-{n}", "item_id": "undefined"} for n in range(300)]
    assert client.post("/feedback", json={"events": events}).is_success
    spec, fits = retraining.choose(stocked, JobRequest(), inherit=True), []

    def retrain():
        snapshot = retraining.snapshot_for_training(stocked)
        fits.append(fits[0] if fits else trained(snapshot.dataset))
        monkeypatch.setattr(retraining, "fit", lambda *_, **__: fits[0])
        judged = retraining.train_and_judge(stocked, snapshot, spec, print, None)
        return retraining.publish(stocked, judged, source="train", promote=True)

    refused = retrain()
    assert not refused.promoted and "does not describe: 'undefined'" in refused.verdict.reason
    assert client.get("/items/undefined").status_code == 404
    assert client.post("/items", json={"items": [{"item_id": "undefined", "hidden": True}]}).is_success
    assert retrain().promoted


def test_a_home_without_an_items_table_still_gets_its_items_from_events(market, recommender, contrary):
    def damage(items):
        data = Dataset(market.users, items, market.events, market.user_columns)
        log = log_of(data, market)
        return taken_over(recommender, Recommender(contrary, "7"), log)

    def described(among):
        return market.items.select("item_id", name=pl.when(among).then("name"))

    assert damage(market.items.select("item_id")) is None
    assert damage(described(pl.col("item_id") == "r0")) is None
    assert damage(described(~pl.col("item_id").is_in(most_chosen(market).head(10).implode()))) is not None


def test_a_trend_is_judged_as_it_stood_at_each_visit_whatever_it_has_counted_since():
    city = city_market(users=350, items=50)
    early = replace(city, events=city.events.head(city.events.height * 2 // 3))
    stale = served(trained(early))
    fresh = stale.with_events(city.events)
    log = log_of(city)
    asked, before = log.as_newcomers()[:100], fresh.recommend(timestamp=0)
    assert before != stale.recommend(timestamp=0)
    assert log.ndcg(stale, asked).tolist() == log.ndcg(fresh, asked).tolist()
    assert fresh.recommend(timestamp=0) == before

    past = replace(city, events=city.events.filter(pl.col("timestamp") < asked[-1].time))
    blind = log_of(past)
    assert blind.ndcg(fresh, asked).tolist() == log.ndcg(fresh, asked).tolist()
    outdated = log_of(early)
    assert outdated.ndcg(fresh, asked).tolist() != log.ndcg(fresh, asked).tolist()


def test_a_first_model_always_passes_with_a_warning_if_it_is_weak():
    for validation, warned in ((WEAK, True), (None, True), (WEAK | {"ndcg": 0.3}, False)):
        first = judge_first(validation)
        assert first.passed and ("Warning" in first.reason) == warned


def test_a_loss_is_clear_only_beyond_both_the_noise_and_the_tolerance():
    assert PairedComparison("it", 0.27, 0.30, margin=0.01).clearly_worse
    assert not PairedComparison("it", 0.27, 0.30, margin=0.05).clearly_worse
    assert not PairedComparison("it", 0.297, 0.30, margin=0.001).clearly_worse
