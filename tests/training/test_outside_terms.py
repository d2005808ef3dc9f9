"""A term from outside the package is proposed, fitted, validated and served, with no edit elsewhere."""

from typing import ClassVar

import numpy as np
import polars as pl
import pytest

from causpref import Recommender
from causpref.batch import Batch
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.data.schema import TermSpec
from causpref.distinct import distinct
from causpref.query import Query
from causpref.scoring.terms.base import FEATURE, Attribution, CausalPath
from causpref.scoring.terms.curves import CurveTerm, SparseCurveScores
from causpref.scoring.terms.kinds import TERMS, register_term
from causpref_training.terms import kinds
from causpref_training.terms.base import TermTrainer
from causpref_training.terms.kinds import register_trainer
from tests.fixtures import trained


class FitTerm(CurveTerm):
    """Raises the items whose size is the user's."""

    KIND = "fit"
    TITLE = "fit"
    PARENTS = (FEATURE,)
    RELATION: ClassVar = {"sign": "≈", "legend": "the same size"}
    VIAS: ClassVar = {"fits": {"label": "fits", "clause": ": it fits"}}
    SLOPES: ClassVar = {"fits": 1.0}

    def scores(self, users):
        features = users.features
        sizes = features["size"].to_list() if isinstance(features, pl.DataFrame) else [features.get("size")]
        item_sizes = np.array(self.catalogue.values("size", np.arange(self.catalogue.size)))
        fitting = {user: np.flatnonzero(item_sizes == size) for user, size in enumerate(sizes)}
        by_user = {
            user: (distinct(rows)[0], np.ones((1, len(rows)))) for user, rows in fitting.items() if len(rows)
        }
        return FitScores(self, by_user, users) if by_user else None


class FitScores(SparseCurveScores):
    def attribution(self, rows):
        return Attribution((CausalPath("feature", "size", "fits"),), self.values(rows)[:, :, None])


class FitTrainer(TermTrainer):
    spec = TermSpec(kind="fit", user_columns=("size",), item_columns=("size",))
    CHANGES_NEUMF = True

    @classmethod
    def propose(cls, data, rng):
        return [cls()]

    def for_neumf(self, data):
        return data.without_coordinates((), ("size",))


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(kinds, "TRAINERS", [])
    register_term(FitTerm)
    register_trainer(FitTrainer)
    yield
    del TERMS["fit"]


def shoe_shop(share_that_fit):
    rng = np.random.default_rng(0)
    sizes = rng.integers(40, size=400)
    events = [
        (f"u{user}", f"i{size + 40 * rng.integers(2) if rng.random() < share_that_fit else rng.integers(80)}")
        for user, size in enumerate(sizes)
        for _ in range(2)
    ]
    users = pl.DataFrame({"user_id": [f"u{n}" for n in range(400)], "size": sizes.astype(float)})
    items = pl.DataFrame({"item_id": [f"i{n}" for n in range(80)], "size": np.arange(80.0) % 40})
    size = (Column(name="size", type="number"),)
    events = pl.DataFrame(events, ["user_id", "item_id"], orient="row").unique(maintain_order=True)
    return Dataset(users, items, events, size, size)


def test_it_ranks_explains_and_joins_the_graph_in_its_own_words(registered, tmp_path):
    model = trained(shoe_shop(0.8))
    assert "Terms of the score, kept by validation: fit of size and size." in model.notes
    model.save(tmp_path / "model")
    recommender = Recommender.load(tmp_path / "model")

    assert {item["item_id"] for item in recommender.recommend({"size": 7}, k=2)["items"]} == {"i7", "i47"}
    table = Batch(recommender, Query(k=2)).recommend(pl.DataFrame({"user_id": ["u"], "size": [9.0]}))
    assert set(table["item_id"]) == {"i9", "i49"}
    why = recommender.explain("i7", {"size": 7})
    assert why["baseline"] + why["parents"][0]["contribution"] == pytest.approx(why["score"], abs=1e-5)
    assert ": it fits." in why["summary"]
    graph = recommender.graph()
    assert ("user.size", "item.size", "fit") in {
        (e["source"], e["target"], e["relation"]) for e in graph["edges"]
    }
    assert graph["wording"]["relations"]["fit"]["legend"] == "the same size"


def test_if_validation_drops_it_the_model_is_as_it_would_have_been_without(registered):
    dataset = shoe_shop(0.0)
    with_it = trained(dataset)
    assert "Switched off, as they did not help: fit of size and size." in with_it.notes
    kinds.TRAINERS.clear()
    without_it = trained(dataset).checkpoint
    assert with_it.checkpoint.schema == without_it.schema
    np.testing.assert_equal(dict(with_it.checkpoint.weights), dict(without_it.weights))
    np.testing.assert_equal(dict(with_it.checkpoint.item_arrays), dict(without_it.item_arrays))
