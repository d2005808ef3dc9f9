from dataclasses import replace

import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.data.encoding import encode
from causpref.data.profile import ProfileReader
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import EXAMPLE_FEATURES, TRUE_EDGES
from causpref_training.default.export import export
from causpref_training.default.trainer import DefaultTrainer
from causpref_training.engine.run import Run
from causpref_training.fitted import assemble
from causpref_training.paper import PaperSettings, PaperTrainer
from tests.fixtures import served, trained

FEATURES = st.fixed_dictionaries(
    {},
    optional={
        "age": st.integers(0, 120),
        "dining_spend": st.floats(-1e9, 1e9),
        "hotel_spend": st.none() | st.integers(0, 2000),
        "has_car": st.sampled_from(["yes", "no", "unheard of"]),
        "has_children": st.booleans(),
    },
)
HISTORY = st.lists(st.integers(0, 149).map("r{}".format), max_size=80)


@settings(max_examples=25)
@given(
    features=FEATURES, history=HISTORY, popularity=st.sampled_from([0, 0.3, 1, 2]), place=st.integers(1, 12)
)
def test_an_explanation_is_the_recommendations_own_arithmetic(
    any_model, features, history, popularity, place
):
    query = {"history": history, "popularity": popularity}
    item = any_model.recommend(features, k=place, exhaustive=True, **query)["items"][-1]
    why = any_model.explain(item["item_id"], features, **query)
    contributions = [parent["contribution"] for parent in why["parents"]]
    assert (why["score"], why["rank"]) == (item["score"], place)
    assert why["baseline"] + sum(contributions) == pytest.approx(why["score"], abs=2e-5)
    weight = popularity
    if 0 < popularity < 1:  # a setting of the dial, which gives one weight for all the items
        best = any_model.recommend(k=1)["items"][0]
        weight = any_model.explain(best["item_id"], features, **query)["baseline"] / best["score"]
        assert 0 < weight < 1
    assert why["baseline"] == pytest.approx(weight * any_model.explain(item["item_id"])["score"], abs=2e-5)
    assert [parent["contribution"] for parent in item["parents"]] == pytest.approx(
        [c for c in contributions[:3] if c > 0], abs=2e-6
    )


@settings(max_examples=15)
@given(features=FEATURES, what_if=FEATURES, history=HISTORY)
def test_what_if_equals_asking_again(any_model, features, what_if, history):
    again = any_model.explain("r7", features | what_if, history=history)
    tried = any_model.explain("r7", features, what_if=what_if, history=history)
    assert tried["what_if"] == {"score": again["score"], "rank": again["rank"]}


def test_a_parent_acts_through_edges_of_the_graph_and_shows_the_items_own_value(any_model):
    edges = {(edge["source"], edge["target"]) for edge in any_model.graph()["edges"]}
    for item in any_model.recommend(EXAMPLE_FEATURES)["items"]:
        values = any_model.items().filter(item_id=item["item_id"]).row(0, named=True)
        assert item["parents"]
        for parent in item["parents"]:
            assert parent["value"] == EXAMPLE_FEATURES[parent["feature"]]
            assert all(
                (f"user.{parent['feature']}", f"item.{via['feature']}") in edges for via in parent["via"]
            )
            assert all(via["value"] == values.get(via["feature"]) for via in parent["via"])


def test_unused_features_change_nothing_exactly(recommender):
    more = EXAMPLE_FEATURES | {"hotel_spend": 5000, "phone": "ios"}
    assert recommender.explain("r1", more)["unused"] == ["hotel_spend", "phone"]
    assert (
        recommender.recommend(more, k=150)["items"] == recommender.recommend(EXAMPLE_FEATURES, k=150)["items"]
    )


def test_the_summary_names_the_strongest_parent_and_what_it_acts_through(recommender):
    item = recommender.recommend(EXAMPLE_FEATURES, k=1)["items"][0]
    summary, parent = recommender.explain(item["item_id"], EXAMPLE_FEATURES)["summary"], item["parents"][0]
    assert summary.startswith(item["label"])
    assert (parent["feature"], parent["via"][0]["feature"]) in TRUE_EDGES
    assert f"{parent['feature']} " in summary
    assert f"through its {parent['via'][0]['feature']}" in summary


def test_an_item_that_is_not_eligible_has_a_score_and_no_rank(recommender):
    why = recommender.explain("r1", EXAMPLE_FEATURES, exclude=["r1"])
    assert (why["rank"], why["score"]) == (None, recommender.explain("r1", EXAMPLE_FEATURES)["score"])


def test_the_preference_alone_determines_a_cold_users_scores(checkpoint, recommender):
    """A score is rebuilt from the preference and the stored NeuMF, with nothing else of the user."""
    saved = Checkpoint.load(checkpoint)
    vector = saved.item_arrays["vectors"][saved.items["item_id"].index_of("r9")]
    for user in (EXAMPLE_FEATURES, {"age": 70, "has_car": "no", "phone": "ios"}, {}):
        users = recommender.pipeline.user(Query(), ProfileReader(saved.schema).read(user))
        (preference,) = recommender.pipeline.score(users).neumf.state.preference
        query = preference @ saved.weights["neumf.user_tower"] + saved.weights["neumf.user_bias"]
        assert recommender.explain("r9", user)["score"] == pytest.approx(query @ vector, abs=1e-5)


def test_the_numpy_pass_gives_the_default_models_scores_with_item_edges_and_history(market, monkeypatch):
    items = market.items.with_columns(rating=pl.col("price") / 30 + pl.col("rating"))
    data, run, trainer = (
        Interactions.of(replace(market, items=items)),
        Run(torch.device("cpu"), 0),
        DefaultTrainer(),
    )
    parts = []
    monkeypatch.setattr(
        "causpref_training.default.trainer.export", lambda *fitted: parts.append(fitted[0]) or export(*fitted)
    )
    recommender = Recommender(assemble(trainer.select(data, None, run), data, market, {}, {}), "test")
    assert any(edge["source"].startswith("item.") for edge in recommender.graph()["edges"])
    cold, history, past = parts[0].stable, trainer.history.model, data.events_of(3)
    with torch.no_grad():
        prior = cold.neumf.queries(cold.preferences(cold.regression.space.weighted, run))[
            [data.profile_of_user[3]], :-1
        ]
        query = history.queries(
            prior, run.tensor(past[None, ::-1].copy()), torch.ones(1, len(past), dtype=torch.bool)
        )
        terms = history.by_item(history.terms, torch.arange(data.item_count))
        expected = torch.hstack([history.factors, terms]) @ query[0] + history.item_bias
    asked = {"history": data.items["item_id"].gather(past), "exclude_seen": False, "k": 1000}
    items = sorted(
        recommender.recommend(data.features_of(3), **asked)["items"], key=lambda item: item["item_id"]
    )
    assert [item["score"] for item in items] == pytest.approx(expected.numpy(), abs=1e-3)


def test_a_withdrawn_item_still_counts_in_a_history_but_is_not_named(recommender):
    before, after = (
        r.explain("r2", history=["r1", "r3"])
        for r in (recommender, recommender.with_items([ItemChange("r1", None)]))
    )
    assert (after["score"], after["warnings"]) == (before["score"], [])
    assert [event["item_id"] for event in after["parents"][0]["events"]] == ["r3"]


def test_the_numpy_pass_gives_the_scores_of_the_torch_one(market):
    data, run = Interactions.of(market, curves=False), Run(torch.device("cpu"), 0)
    trainer = PaperTrainer(data, PaperSettings(epochs=1), run)
    recommender = Recommender(assemble(trainer.select(data, None, run), data, market, {}, {}), "test")
    with torch.no_grad():
        preferences = trainer.learner.expected_preference(
            run.tensor(encode(data.schema.users, data.users[:5]))
        )
        expected = trainer.neumf(preferences, trainer.items).numpy()
    for user in range(5):
        items = sorted(
            recommender.recommend(data.features_of(user), k=1000)["items"],
            key=lambda item: item["item_id"],
        )
        assert [item["score"] for item in items] == pytest.approx(expected[user], abs=1e-4)


def test_the_papers_model_has_no_support_and_says_that_it_reads_no_history(paper):
    assert {edge["support"] for edge in paper.graph["edges"]} == {None}
    assert served(paper).recommend(history=["r1"])["warnings"][0]["code"] == "history_unused"


def test_with_sequences_a_user_without_history_scores_as_before(with_sequences):
    market, model = with_sequences
    before, after = (served(m).recommend(EXAMPLE_FEATURES, k=150)["items"] for m in (trained(market), model))
    assert after == before


def test_with_sequences_the_answer_moves_to_what_comes_next(with_sequences):
    recommender = served(with_sequences[1])
    assert recommender.metrics["choices"]["sequences"]["ceiling"] > 0
    items = recommender.recommend(history=["r10", "r30", "r50", "r70"])["items"]
    assert sum(item["item_id"] > "r70" for item in items) >= 6  # a fifth of the ids come after it
    why = recommender.explain(items[0]["item_id"], history=["r10", "r30", "r50", "r70"])
    assert len(why["context_path"]) == 2
    assert {event["item_id"] for event in why["parents"][0]["events"]} < {"r10", "r30", "r50", "r70"}


def test_with_sequences_a_new_item_can_be_read_and_recommended(with_sequences):
    recommender = served(with_sequences[1]).with_items(
        [ItemChange("a", {"price": 30.0}), ItemChange("b", {"price": 90.0})]
    )
    assert (
        recommender.explain("r1", history=["a"])["score"] != recommender.explain("r1", history=["b"])["score"]
    )
    assert len(recommender.recommend(history=["r1"], candidates=["a", "b"])["items"]) == 2


def test_a_date_is_shown_as_a_date_in_a_parent_its_via_and_the_fields(checkpoint):
    """The market's spend and price are read as years."""

    def as_dates(columns):
        dated = {"dining_spend": {"format": "date"}, "price": {"format": "date"}}
        return tuple(column.model_copy(update=dated.get(column.name)) for column in columns)

    stored = Checkpoint.load(checkpoint)
    sides = {side: as_dates(getattr(stored.schema, side)) for side in ("user_columns", "item_columns")}
    recommender = Recommender(replace(stored, schema=stored.schema.model_copy(update=sides)), "test")
    recommender = recommender.with_items([ItemChange("new", {"price": 2021.0})])
    why = recommender.explain("new", {"dining_spend": "2020-01-01"}, fields=["price"])
    (parent,) = why["parents"]
    assert parent["value"] == "2020-01-01T00:00:00Z"
    assert {"feature": "price", "value": "2021-01-01T00:00:00Z"} in parent["via"]
    assert why["fields"] == {"price": "2021-01-01T00:00:00Z"}
