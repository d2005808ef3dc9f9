from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from benchmarks.gate import first_part, without_repeats
from causpref.checkpoint import Checkpoint
from causpref.data.dataset import Dataset
from causpref.explain.graph import Graph
from causpref.recommender import Recommender
from causpref.retrieval.catalogue import ItemChange
from causpref_service.jobs import retraining
from causpref_service.jobs.request import JobRequest
from causpref_training.backtest.comparison import PairedComparison
from causpref_training.backtest.questions import Sort
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import city_market
from causpref_training.evaluation.gate import backtests
from causpref_training.evaluation.gate.backtests import Backtest, new_events
from causpref_training.evaluation.gate.damage import taken_over
from causpref_training.evaluation.gate.verdict import Incumbent, judge, judge_first
from causpref_training.evaluation.sorts import ASKED
from causpref_training.fitting import TrainedModel, Trial
from tests.fixtures import trained

WEAK = {"k": 20, "ndcg": 0.1, "popularity_ndcg": 0.3, "margin": 0.01}
SLIGHT = WEAK | {"ndcg": 0.31}
NOTHING = pl.col("user_id").is_null()
LATER = pl.int_range(pl.len()).over("user_id") >= 2


@pytest.fixture(autouse=True)
def few_questions(monkeypatch):
    monkeypatch.setattr(backtests, "MOST_QUESTIONS", 150)


@pytest.fixture(scope="module")
def sound(checkpoint):
    return Checkpoint.load(checkpoint)


@pytest.fixture(scope="module")
def contrary(sound):
    """The shared model's NeuMF alone, with its items shuffled."""
    order = np.random.default_rng(0).permutation(sound.items.height)
    return replace(
        sound,
        schema=sound.schema.model_copy(update={"terms": (), "fallbacks": {}}),
        item_arrays={name: array[order] for name, array in sound.item_arrays.items()},
    )


@pytest.fixture(scope="module")
def city():
    return first_part(city_market(users=700, items=100, seed=10), 0.65)


@pytest.fixture(scope="module")
def in_city(city):
    return trained(city).checkpoint


def validated(model, validation, **settings):
    changes = {"metrics": {"validation": validation}, "settings": model.manifest.settings | settings}
    return replace(model, manifest=model.manifest.model_copy(update=changes))


def verdict(market, candidate, live, *, unseen=LATER, withdrawn=frozenset()):
    log = Interactions.of(replace(market, rule=market.rule.resolved(market.events)))
    trial = Trial(lambda: candidate, log, np.arange(log.user_count) < 200)
    live = live if isinstance(live, Recommender) else Recommender(live, "7")
    rival = Incumbent(live, market.events.select(unseen).to_series())
    return judge(TrainedModel(candidate, [], trial), market, rival, withdrawn)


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


def test_a_column_that_is_new_or_has_changed_type_is_missing_to_the_live_version(market, recommender):
    log = Interactions.of(market)

    def figures(users):
        backtest = Backtest.as_newcomers(replace(log, users=users), log.user_of_event < 40)
        return backtest.findings(recommender)[Sort.NEWCOMERS].served.tolist()

    worded = log.users.with_columns(age=pl.lit("young"), town=pl.lit("Porto"))
    assert figures(worded) == figures(log.users.drop("age")) != figures(log.users)


def test_versions_with_other_items_get_the_same_questions(market, sound):
    first, second, third = most_chosen(market).head(3)
    named_by_feedback = market.events.with_columns(pl.col("item_id").replace(first, "unlisted"))
    items = pl.concat([market.items, market.items.head(1).with_columns(item_id=pl.lit("unlisted"))])
    live = Recommender(sound, "7").with_items([ItemChange(second, None), ItemChange("posted", {})])
    found = verdict(replace(market, items=items, events=named_by_feedback), sound, live, withdrawn={third})
    assert found.passed and found.reason.count("± 0.0000") == 3


def test_of_several_choices_of_one_item_the_later_are_new():
    events = pl.DataFrame({"user_id": list("aaabb"), "item_id": list("xyxxy"), "weight": [1.0, 1, 1, 1, 0]})
    dataset = Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events)
    arrived_later = pl.Series([False, False, True, False, True])
    assert new_events(Interactions.of(dataset), dataset, arrived_later).tolist() == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("unseen", [LATER, NOTHING], ids=["new events", "unchanged data"])
def test_a_broken_repeat_term_is_refused(city, in_city, unseen, monkeypatch):
    monkeypatch.setattr(backtests, "MOST_QUESTIONS", 300)
    refused = verdict(city, without_repeats(in_city), in_city, unseen=unseen)
    assert not refused.passed and "for returning users, " in refused.reason


def test_lost_repeats_are_refused_even_where_a_loose_validation_excuses_the_whole_figure(city, in_city):
    figures = {"ndcg": 0.3, "recent_popularity_ndcg": 0.2, "most_rebought_ndcg": 0.3, "margin": 0.3}
    live = validated(in_city, SLIGHT | {"by_time": {sort.value: figures for sort in Sort}})
    refused = verdict(city, without_repeats(in_city), live, unseen=NOTHING)
    assert not refused.passed and "returning users, on what they chose again, it is clearly" in refused.reason
    assert verdict(city, in_city, live, unseen=NOTHING).passed


def test_every_sort_that_a_log_has_is_judged(city, in_city, monkeypatch):
    monkeypatch.setattr(backtests, "MOST_QUESTIONS", 80)
    clicks = city.events.with_columns(event=pl.lit("click"))
    shown = clicks.filter(pl.col("user_id").str.slice(-1).is_in(list("048"))).with_columns(
        event=pl.lit("impression")
    )
    passed_over = shown.with_columns(pl.col("item_id").shuffle(seed=0))
    feed = replace(
        city, events=pl.concat([shown, passed_over, clicks]).sort("timestamp", maintain_order=True)
    )
    reason = verdict(feed, in_city, in_city, unseen=~NOTHING).reason
    assert [words for words in ASKED.values() if f"{words}, it is" not in reason] == []


def test_matching_a_bad_live_version_is_not_enough(market, contrary):
    refused = verdict(market, contrary, contrary)
    assert not refused.passed and "and clearly worse than popularity" in refused.reason


def test_with_few_new_events_a_validation_under_popularity_is_refused(market, sound):
    refused = verdict(market, validated(sound, WEAK), sound, unseen=NOTHING)
    assert not refused.passed and "In validation it is clearly worse than popularity" in refused.reason


def test_on_unchanged_data_a_worse_model_is_refused_and_its_changed_setting_named(market, sound, contrary):
    refused = verdict(market, validated(contrary, SLIGHT, preset="paper-linear"), sound, unseen=NOTHING)
    assert not refused.passed and "learned from: for newcomers, it is clearly worse" in refused.reason
    assert refused.reason.endswith("Train again with version 7's: preset default.")
    assert verdict(market, sound, sound, unseen=NOTHING).passed


def test_a_lead_on_events_that_a_model_has_learned_from_is_not_reported(market, sound, contrary):
    five_events = pl.int_range(pl.len()) >= market.events.height - 5
    found = verdict(market, sound, contrary, unseen=five_events)
    assert found.passed and "also passes on events that it has learned from" in found.reason
    assert "better than version 7" not in found.reason


@pytest.mark.parametrize(
    ("ndcg", "margin", "passed"), [(0.02, 0.01, True), (0.3, 0.01, False), (0.3, 0.3, True)]
)
def test_a_looser_fit_counts_only_if_it_is_also_clearly_under_the_live_versions_validated_lift(
    market, sound, contrary, ndcg, margin, passed
):
    figures = {"ndcg": ndcg, "recent_popularity_ndcg": 0.2, "most_rebought_ndcg": None, "margin": margin}
    live = validated(sound, SLIGHT | {"by_sort": {sort.value: figures for sort in Sort}})
    assert verdict(market, contrary, live, unseen=NOTHING).passed == passed


def test_lost_edges_are_refused_if_the_features_were_shuffled_and_not_if_the_world_changed(market, sound):
    edgeless = replace(sound, graph=Graph(edges=()))
    refused = verdict(shuffled(market), edgeless, sound)
    assert not refused.passed and "user.age → item.cuisine" in refused.reason
    assert "Import the right file" in refused.reason
    assert "Import the right file" not in verdict(market, edgeless, sound).reason


def test_losing_an_edge_that_never_moved_a_score_is_no_sign_of_damage(market, sound):
    faint = {name: array / 1000 for name, array in sound.item_arrays.items() if name == "vectors"}
    live = replace(sound, item_arrays=sound.item_arrays | faint)
    edgeless = replace(live, graph=Graph(edges=()))
    assert "Import the right file" not in verdict(shuffled(market), edgeless, live, unseen=NOTHING).reason


def test_lost_lift_is_refused_if_most_features_were_shuffled(market, sound):
    flat = validated(sound, SLIGHT)
    refused = verdict(shuffled(market, 0.7), flat, sound)
    assert not refused.passed and "Its lift over popularity is +0.0100" in refused.reason
    assert verdict(market, flat, sound).passed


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
        return taken_over(recommender, Recommender(contrary, "7"), data)

    def described(among):
        return market.items.select("item_id", name=pl.when(among).then("name"))

    assert damage(market.items.select("item_id")) is None
    assert damage(described(pl.col("item_id") == "r0")) is None
    assert damage(described(~pl.col("item_id").is_in(most_chosen(market).head(10).implode()))) is not None


def test_a_trend_is_judged_as_it_stood_at_each_question_whatever_it_has_counted_since(city, in_city):
    model = Recommender(in_city, "7")
    later = city.events.with_columns(pl.col("timestamp") + 200 * 86_400, item_id=pl.lit("r1"))
    moved = model.with_events(later)
    before = moved.recommend(timestamp=0)
    assert before != model.recommend(timestamp=0)

    log = Interactions.of(city)
    backtest = Backtest.on_known_events(log).of_sorts({Sort.NEWCOMERS})
    backtest = replace(backtest, questions=backtest.questions[:80])

    def figures(model, log):
        asked_of_log = replace(backtest, split=replace(backtest.split, log=log))
        return asked_of_log.findings(model)[Sort.NEWCOMERS].served.tolist()

    def with_other_items_from(moment):
        others = np.where(log.timestamps >= moment, 1, log.item_indices)
        return replace(log, whole=replace(log, item_indices=others))

    assert figures(moved, log) == figures(model, log)
    assert moved.recommend(timestamp=0) == before
    assert figures(model, with_other_items_from(backtest.questions[-1].time)) == figures(model, log)
    assert figures(model, with_other_items_from(backtest.questions[0].time)) != figures(model, log)


def test_a_first_model_always_passes_with_a_warning_if_it_is_weak():
    for validation, warned in ((WEAK, True), (None, True), (WEAK | {"ndcg": 0.3}, False)):
        first = judge_first(validation)
        assert first.passed and ("Warning" in first.reason) == warned


def test_a_loss_is_clear_only_beyond_both_the_noise_and_the_tolerance():
    assert PairedComparison("it", 0.27, 0.30, margin=0.01).clearly_worse
    assert not PairedComparison("it", 0.27, 0.30, margin=0.05).clearly_worse
    assert not PairedComparison("it", 0.297, 0.30, margin=0.001).clearly_worse
