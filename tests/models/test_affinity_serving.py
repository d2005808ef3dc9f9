"""Affinity's scan, search and explanations agree, whichever segments the alike items are in."""

from dataclasses import replace

import numpy as np
import pytest

from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.data.history import History
from causpref.data.schema import TermSpec
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.terms.base import Users


@pytest.fixture(scope="module")
def by_cuisine(checkpoint):
    """Affinity alone beside NeuMF, with its curves still straight, and items in all three segments."""
    stored = Checkpoint.load(checkpoint)
    schema = stored.schema.model_copy(
        update={"terms": (TermSpec(kind="affinity", item_columns=("cuisine",)),)}
    )
    weights = {name: array for name, array in stored.weights.items() if not name.startswith("terms.")}
    recommender = Recommender(replace(stored, schema=schema, weights=weights), "test")
    recommender = recommender.with_items(
        [ItemChange("basque 1", {"cuisine": "Basque"})]
    ).with_posted_indexed()
    return recommender.with_items([ItemChange("basque 2", {"cuisine": "basque"}), ItemChange("plain", {})])


def test_a_new_value_ties_single_items_of_different_segments(by_cuisine):
    items = by_cuisine.recommend(history=["basque 1"], exclude_seen=False, k=200)["items"]
    via = {item["item_id"]: [v for parent in item["parents"] for v in parent["via"]] for item in items}
    assert {"feature": "cuisine", "value": "basque"} in via["basque 2"]
    (parent,) = by_cuisine.explain("basque 2", history=["basque 1"])["parents"]
    assert [event["item_id"] for event in parent["events"]] == ["basque 1"]


@pytest.mark.parametrize("start", [0, 100])
def test_a_scan_gives_the_exact_values_of_likes_and_dislikes(by_cuisine, start):
    catalogue = by_cuisine.pipeline.catalogue
    cuisines = catalogue.values("cuisine", np.arange(catalogue.split))
    other = next(row for row, cuisine in enumerate(cuisines) if cuisine != cuisines[0])
    histories = [
        History.liking([0, catalogue.row("basque 1"), other], [1.0, 1.0, -1.0]),
        History.liking([catalogue.row("plain")]),
    ]
    (term,) = (term for term in by_cuisine.pipeline.terms if term.KIND == "affinity")
    scores = term.scores(Users(Query(), {}, None, histories))
    rough = np.zeros((2, catalogue.size - start), np.float32)
    scores.add_rough(rough, slice(start, catalogue.size))
    exact = scores.values(np.arange(start, catalogue.size))
    assert exact[0].min() < 0 < exact[0].max() and not exact[1].any()
    assert rough == pytest.approx(exact, abs=1e-5)
