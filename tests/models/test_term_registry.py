"""A term that is defined outside the package is served like any other, with no edit elsewhere."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import polars as pl
import pytest

from causpref import CheckpointError, Recommender
from causpref.batch import Batch
from causpref.checkpoint import Checkpoint
from causpref.data.schema import TermSpec
from causpref.distinct import distinct
from causpref.explain.graph import Edge, Graph
from causpref.query import Query
from causpref.scoring.terms.base import HISTORY, Attribution, CausalPath, ParentType
from causpref.scoring.terms.curves import CurveTerm, SparseCurveScores
from causpref.scoring.terms.kinds import PARENT_TYPES, TERMS, register_term

LATEST = ParentType("latest", {"subject": "Their latest choice"}, names_events=True)
LIFT = 20.0


class SuccessorTerm(CurveTerm):
    """Raises the item that stands after the user's latest one."""

    KIND = "successor"
    TITLE = "successors"
    PARENTS = (LATEST,)
    VIAS: ClassVar = {"steps": {"label": "{value} step on", "clause": ", as it is {value} step further on"}}
    RELATION: ClassVar = {"sign": "+1", "legend": "the next item"}
    SLOPES: ClassVar = {"is_next": LIFT}
    PATH = CausalPath("latest", "latest", "steps")

    def scores(self, users):
        by_user = {
            user: (distinct(history.rows[-1:] + 1)[0], np.ones((1, 1)))
            for user, history in enumerate(users.histories)
            if history
        }
        return SuccessorScores(self, by_user, users) if by_user else None


class SameKitchenTerm(SuccessorTerm):
    """The same, told as the history acting through an item column."""

    KIND = "same_kitchen"
    PARENTS = (HISTORY,)
    PATH = CausalPath("history", "history", "cuisine")


class SuccessorScores(SparseCurveScores):
    def __init__(self, term, by_user, users):
        super().__init__(term, by_user, users)
        self.path = term.PATH
        self.latest = users.histories[0].rows[-1:]

    def attribution(self, rows):
        measure = (lambda item: 1.0) if self.path.via == "steps" else None
        return Attribution((self.path,), self.values(rows)[:, :, None], [measure])

    def events(self, kind, rows):
        return (self.latest, self.values(rows).T) if kind == self.path.kind else None


@pytest.fixture
def registered():
    yield register_term(SuccessorTerm), register_term(SameKitchenTerm)
    del TERMS["successor"], TERMS["same_kitchen"], PARENT_TYPES["latest"]


def with_terms(folder, *kinds):
    checkpoint = Checkpoint.load(folder)
    specs = [TermSpec(kind=kind, user_columns=("age",), item_columns=("cuisine",)) for kind in kinds]
    edges = [Edge(**TERMS[spec.kind].edge(spec)._asdict(), strength=1) for spec in specs]
    return replace(
        checkpoint,
        schema=checkpoint.schema.model_copy(update={"terms": (*checkpoint.schema.terms, *specs)}),
        graph=Graph(edges=(*checkpoint.graph.edges, *edges)),
    )


@pytest.fixture
def pair(recommender):
    """An item and its successor."""
    return recommender.items()["item_id"][40:42].to_list()


def test_a_registered_term_ranks_and_is_explained_in_its_own_words(registered, checkpoint, pair, tmp_path):
    latest, successor = pair
    with_terms(checkpoint, "successor").save(tmp_path / "model")
    recommender = Recommender.load(tmp_path / "model")

    assert recommender.recommend(history=[latest])["items"][0]["item_id"] == successor
    why = recommender.explain(successor, history=[latest])
    parent = why["parents"][0]
    assert (parent["kind"], parent["contribution"]) == ("latest", LIFT)
    assert parent["via"] == [{"feature": "steps", "value": 1}]
    assert [event["item_id"] for event in parent["events"]] == [latest]
    total = why["baseline"] + sum(parent["contribution"] for parent in why["parents"])
    assert total == pytest.approx(why["score"], abs=1e-5)
    assert "Their latest choice raises it most (+20.00), as it is 1 step further on." in why["summary"]

    table = Batch(recommender, Query(k=1)).recommend(pl.DataFrame({"user_id": ["u"]}), {"u": [latest]})
    assert table.select("item_id", "parent_1", "via_1").rows() == [(successor, "latest", "steps")]

    graph = recommender.graph()
    edge = graph["edges"][-1]
    assert (edge["source"], edge["target"], edge["relation"]) == ("user.age", "item.cuisine", "successor")
    assert graph["wording"]["relations"]["successor"]["legend"] == "the next item"
    assert graph["wording"]["vias"]["steps"]["label"] == "{value} step on"


def test_several_terms_add_to_the_history_and_to_its_events(registered, checkpoint, recommender, pair):
    latest, successor = pair
    both = Recommender(with_terms(checkpoint, "same_kitchen"), "test")
    (before,) = recommender.explain(successor, history=[latest])["parents"]
    (after,) = both.explain(successor, history=[latest])["parents"]
    assert after["contribution"] == pytest.approx(before["contribution"] + LIFT, abs=1e-5)
    assert after["via"][0] == {"feature": "cuisine", "value": recommender.items()["cuisine"][41]}
    (event,) = after["events"]
    assert event["contribution"] == pytest.approx(before["events"][0]["contribution"] + LIFT, abs=1e-5)


def test_a_model_with_a_term_that_is_not_registered_says_so(checkpoint):
    stored = Checkpoint.load(checkpoint)
    schema = stored.schema.model_copy(update={"terms": (TermSpec(kind="successor"),)})
    with pytest.raises(CheckpointError, match=r"'successor', which is not registered\. Import the module"):
        Recommender(replace(stored, schema=schema), "test")


def test_two_terms_cannot_have_one_kind():
    with pytest.raises(ValueError, match="belongs to TrendTerm"):
        register_term(type("Impostor", (SuccessorTerm,), {"KIND": "trend"}))
