from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref import DataError, Recommender, TrainingError
from causpref.data.dataset import Dataset, PositiveRule
from causpref_training import train
from causpref_training.data.simulation import EXAMPLE_FEATURES, dining_market
from causpref_training.engine import losses
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from tests.fixtures import served, trained, trained_without_terms


@pytest.fixture(scope="module", autouse=True)
def few_questions():
    """The terms are still fitted, but no test here is about how well."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("causpref_training.terms.fit.MOST_QUESTIONS", 60)
        yield


@pytest.fixture(scope="module")
def small():
    return dining_market(users=250, items=40, seed=1)


@pytest.fixture(scope="module")
def model(small):
    return trained(small)


def same_weights(one, other):
    a, b = ({**m.checkpoint.weights, **m.checkpoint.item_arrays} for m in (one, other))
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def test_one_seed_gives_one_model_whatever_the_order_of_users_and_items(small, model):
    events = small.events.sort("user_id", descending=True, maintain_order=True)
    turned = replace(small, users=small.users.reverse(), items=small.items.reverse(), events=events)
    assert same_weights(trained(turned), model)
    assert not same_weights(trained(small, seed=1), model)


def test_an_interrupted_training_resumes_to_the_same_model(small, model, tmp_path):
    def interrupt(stage, _):
        if stage.startswith("refitting"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(small, TrainingOptions(device="cpu"), progress=interrupt, resume=tmp_path)
    assert list(tmp_path.rglob("*.safetensors"))
    assert same_weights(fit(small, TrainingOptions(device="cpu"), resume=tmp_path), model)
    assert not list(tmp_path.iterdir())


def test_validation_is_on_users_whose_events_the_trial_never_saw(small, model):
    held = small.events["user_id"].is_in(
        model.trial.log.users["user_id"].filter(model.trial.held_out).implode()
    )
    scrambled = pl.when(held).then(pl.col("item_id").shuffle(0)).otherwise("item_id")
    other = trained(replace(small, events=small.events.with_columns(item_id=scrambled)))
    assert other.trial.held_out.tolist() == model.trial.held_out.tolist()
    graphs = [trial.checkpoint().graph for trial in (other.trial, model.trial)]
    ours, theirs = ({(e.source, e.target, e.support) for e in graph.edges} for graph in graphs)
    assert ours == theirs != set()
    assert other.metrics["validation"]["ndcg"] < model.metrics["validation"]["ndcg"]


def test_progress_only_moves_forward_and_ends_at_one(small):
    shares = []
    fit(small, TrainingOptions(device="cpu"), progress=lambda _, share: shares.append(round(share, 9)))
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_a_diverged_training_fails_clearly(small, monkeypatch):
    monkeypatch.setattr(losses, "bpr", lambda positive, negative: (positive - negative).sum() * np.nan)
    with pytest.raises(TrainingError, match="diverged"):
        trained(small, preset="paper")


def test_python_trains_from_frames_and_serves_what_it_saved(small, tmp_path, caplog):
    events = pl.concat([small.events, pl.DataFrame({"item_id": ["r0"]})], how="diagonal")
    model = train(small.users.to_pandas(), small.items, events, device="cpu")
    assert model.notes[0].startswith("Set aside in interactions: ") and model.notes[0] in caplog.messages
    model.save(tmp_path / "model")
    items = Recommender.load(tmp_path / "model").recommend(features=EXAMPLE_FEATURES, k=3)["items"]
    assert [item["parents"][0]["feature"] for item in items] == ["dining_spend"] * 3


@pytest.mark.parametrize(("argument", "expected"), [(None, 4), (2, 2)])
def test_python_takes_min_rating_from_the_settings_file_unless_it_is_given(
    small, tmp_path, argument, expected
):
    small.events.with_columns(rating=5).write_csv(tmp_path / "interactions.csv")
    (tmp_path / "causpref.toml").write_text("min_rating = 4\n")
    model = train(None, None, tmp_path / "interactions.csv", device="cpu", min_rating=argument)
    assert model.checkpoint.manifest.rule.min_rating == expected


def test_python_refuses_an_unknown_preset(small):
    with pytest.raises(DataError, match=r"preset.*paper-linear"):
        train(small.users, small.items, small.events, preset="best")


def test_only_positive_events_are_learned_from_and_the_rule_is_told(small):
    disliked = pl.DataFrame({"user_id": small.users["user_id"], "item_id": "new", "rating": 1.0})
    events = pl.concat([small.events.with_columns(rating=5.0), disliked])
    items = pl.concat([small.items, pl.DataFrame({"item_id": ["new"]})], how="diagonal")
    model = trained_without_terms(replace(small, items=items, events=events, rule=PositiveRule(min_rating=4)))
    assert "rating is at least 4" in model.notes[0]
    assert served(model).explain("new")["rank"] > 30


def test_no_positive_event_names_the_rule_and_the_remedy(small):
    strict = replace(small, events=small.events.with_columns(rating=3.0), rule=PositiveRule(min_rating=4))
    with pytest.raises(DataError, match=r"at least 4.*Lower min_rating"):
        trained(strict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"environment": "phon"}, "Did you mean 'phone'"),
        ({"environment": "age"}, "Set its type to category"),
        ({"environment": "phone", "preset": "paper"}, "default preset"),
    ],
)
def test_a_wrong_environment_names_the_remedy(small, options, message):
    with pytest.raises(DataError, match=message):
        trained(small, **options)


def bare(pairs):
    events = pl.DataFrame(pairs, schema=["user_id", "item_id"], orient="row")
    return Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events)


@pytest.mark.parametrize(
    "pairs",
    [
        [("u", "a")],
        [("u", "a"), ("u", "a"), ("v", "a")],
        [("u", "a"), ("u", "b"), ("v", "b")],
        [(f"u{n}", "ab"[n % 2]) for n in range(80)],
        [(f"u{n}", item) for n in range(80) for item in "abc"],
    ],
    ids=["one event", "one item", "three events", "one event each", "all alike"],
)
def test_the_least_data_still_gives_a_model_that_answers(pairs):
    reply = served(trained(bare(pairs))).recommend(history=["a"], exclude_seen=False)
    assert {item["item_id"] for item in reply["items"]} == {item for _, item in pairs}


def test_without_any_features_history_still_personalises(small):
    model = trained(bare(small.events.rows()))
    assert any("no user features" in note for note in model.notes)
    first, second = (served(model).explain("r0", history=[item])["score"] for item in ("r1", "r2"))
    assert first != second


def test_the_papers_model_says_that_it_needs_features(small):
    with pytest.raises(DataError, match="default preset"):
        trained(bare(small.events.rows()), preset="paper")
