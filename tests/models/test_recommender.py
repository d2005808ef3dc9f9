import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causpref import QueryError
from causpref.data.columns import Column
from causpref.data.profile import ProfileReader
from causpref.errors import CursorError, UnknownItemError
from causpref.retrieval.catalogue import ItemChange
from causpref_training.data.simulation import EXAMPLE_FEATURES

IDS = st.lists(st.integers(0, 160).map("r{}".format), max_size=140)
SUSHI = {
    "cuisine": "sushi",
    "price": 70.0,
    "rating": 4.5,
    "parking": "yes",
    "ambience": "quiet",
    "name": "New",
}


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def everything(recommender, **query):
    return ids(recommender.recommend(EXAMPLE_FEATURES, k=1000, exhaustive=True, **query))


@settings(max_examples=40)
@given(k=st.integers(1, 40), exclude=IDS, history=IDS, candidates=st.none() | IDS, most=st.integers(20, 120))
def test_exactly_the_best_k_eligible_items_come_back(any_model, k, exclude, history, candidates, most):
    cheap = {row["item_id"] for row in any_model.items().iter_rows(named=True) if row["price"] <= most}
    eligible = (cheap if candidates is None else cheap & set(candidates)) - {*exclude, *history}
    query = {
        "exclude": exclude,
        "history": history,
        "candidates": candidates,
        "filter": {"price": {"lte": most}},
    }
    expected = [
        item for item in everything(any_model, history=history, exclude_seen=False) if item in eligible
    ]
    assert ids(any_model.recommend(EXAMPLE_FEATURES, k=k, **query)) == expected[:k]


@pytest.fixture(scope="module")
def tagged(recommender):
    changes = [
        ItemChange("a", {"tags": ["Vegan", "late"], "seats": 10.0, "town": "Ely"}),
        ItemChange("b", {"tags": ["late"], "seats": 20.0, "town": "Rye"}),
        ItemChange("c", {}),
    ]
    types = {"tags": "list", "seats": "number", "town": "category"}
    return recommender.with_items(
        changes, columns=[Column(name=n, type=t, role="filter") for n, t in types.items()]
    )


@pytest.mark.parametrize(
    ("filter_", "expected"),
    [
        ({"town": {"eq": " ely"}}, "a"),
        ({"town": {"in": ["Ely", "Rye"]}}, "ab"),
        ({"town": {"in": []}}, ""),
        ({"town": {"not_in": ["Ely"]}}, "bc"),
        ({"tags": {"in": ["vegan", "other"]}}, "a"),
        ({"tags": {"eq": "late"}}, "ab"),
        ({"tags": {"all": ["late", "vegan"]}}, "a"),
        ({"tags": {"not_in": ["vegan"]}}, "bc"),
        ({"seats": {"gte": 10, "lte": "19"}}, "a"),
        ({"seats": {"lte": 99}}, "ab"),
        ({"seats": {"not_in": [10]}}, "bc"),
        ({"seats": {"eq": 20}, "tags": {"in": ["late"]}}, "b"),
    ],
)
def test_filters_follow_the_contract_and_a_missing_value_passes_only_not_in(tagged, filter_, expected):
    assert "".join(sorted(ids(tagged.recommend(filter=filter_, candidates=["a", "b", "c"])))) == expected


@pytest.mark.parametrize(
    ("query", "field", "remedy"),
    [
        ({"features": {"agee": 3}}, "features.agee", "Did you mean 'age'"),
        ({"features": {"age": "old"}}, "features.age", "number"),
        ({"features": {"has_car": ["yes", "no"]}}, "features.has_car", "single values"),
        ({"filter": {"prize": {"lte": 3}}}, "filter.prize", "Did you mean 'price'"),
        ({"filter": {"price": 3}}, "filter.price", "operator"),
        ({"filter": {"cuisine": {"gte": 3}}}, "filter.cuisine.gte", "use one of eq"),
        ({"filter": {"cuisine": {"in": "sushi"}}}, "filter.cuisine.in", "a list"),
        ({"filter": {"price": {"eq": None}}}, "filter.price.eq", "give a value"),
        ({"features": [1]}, "features", "names and values"),
        ({"filter": [1]}, "filter", "columns and conditions"),
        ({"history": 7}, "history", "a list"),
        ({"k": 0}, "k", "from 1"),
        ({"popularity": float("nan")}, "popularity", "from 0"),
        ({"history": "r1"}, "history", "a list"),
        ({"exclude": [1.5]}, "exclude", "text or an integer"),
    ],
)
def test_a_bad_query_names_the_field_and_the_remedy(recommender, query, field, remedy):
    with pytest.raises(QueryError, match=remedy) as refusal:
        recommender.recommend(**query)
    assert refusal.value.field == field


def test_an_unseen_category_is_missing_with_a_warning(recommender):
    reply = recommender.recommend({"age": 30, "has_car": "sometimes"}, history=["nowhere"])
    assert reply["items"] == recommender.recommend({"age": 30})["items"]
    assert [(w["code"], w["field"]) for w in reply["warnings"]] == [
        ("unseen_category", "features.has_car"),
        ("unknown_item", "history"),
    ]


def test_request_values_are_cleaned_like_a_files(recommender):
    messy = recommender.recommend({"age": " 31", "dining_spend": 260, "has_car": True})
    assert [item["score"] for item in messy["items"]] == [
        i["score"] for i in recommender.recommend(EXAMPLE_FEATURES)["items"]
    ]


def test_a_missing_feature_has_the_average_effect(market, recommender):
    each = [recommender.explain("r3", {"has_car": value})["score"] for value in ("yes", "no")]
    share = (market.users["has_car"] == "yes").mean()
    assert recommender.explain("r3")["score"] == pytest.approx(
        share * each[0] + (1 - share) * each[1], abs=1e-5
    )


def test_pages_cover_the_catalogue_once_in_order(any_model):
    seen, cursor = [], None
    while True:
        page = any_model.recommend(EXAMPLE_FEATURES, k=25, cursor=cursor)
        seen, cursor = seen + ids(page), page["next_cursor"]
        if cursor is None:
            break
    assert seen == everything(any_model)
    assert len(page["items"]) == 25  # the last page is full, and knows that it is the last


def test_a_page_repeats_nothing_after_a_served_item_changes(recommender):
    first = recommender.recommend(EXAMPLE_FEATURES, k=5)
    changed = recommender.with_items([ItemChange(ids(first)[0], SUSHI | {"price": 20.0})])
    rest = changed.recommend(EXAMPLE_FEATURES, k=1000, cursor=first["next_cursor"])
    assert sorted(ids(first) + ids(rest)) == sorted(everything(recommender))


def test_a_cursor_of_another_query_or_version_or_of_nothing_is_refused(checkpoint, recommender):
    cursor = recommender.recommend({"age": 30})["next_cursor"]
    assert recommender.recommend({"age": "30.0"}, cursor=cursor, history=None)["items"]
    with pytest.raises(CursorError, match="another query"):
        recommender.recommend({"age": 31}, cursor=cursor)
    with pytest.raises(CursorError, match="model has changed"):
        type(recommender).load(checkpoint, version="2").recommend({"age": 30}, cursor=cursor)
    with pytest.raises(CursorError, match="not a value"):
        recommender.recommend({"age": 30}, cursor="é")


def test_ties_break_by_id_among_trained_and_posted_items(recommender):
    twins = recommender.with_items([ItemChange(name, SUSHI) for name in ("z", "007", "r10x")])
    assert ids(twins.recommend(EXAMPLE_FEATURES, candidates=["z", "r10x", "007"])) == ["007", "r10x", "z"]
    assert ids(twins.recommend(popularity=0, k=6)) == ["007", "r0", "r1", "r10", "r100", "r101"]
    assert twins.explain("r10x", popularity=0)["rank"] == 15


def test_a_hidden_item_vanishes_everywhere_and_comes_back_as_it_was(market, recommender):
    top = recommender.recommend(EXAMPLE_FEATURES, k=1)["items"][0]
    hidden = recommender.with_items([ItemChange(top["item_id"], None), ItemChange("never there", None)])
    assert ids(hidden.recommend(EXAMPLE_FEATURES, k=3)) == everything(recommender)[1:4]
    assert top["item_id"] not in ids(hidden.similar("r1", k=1000))
    with pytest.raises(UnknownItemError):
        hidden.explain(top["item_id"])
    values = market.items.filter(item_id=top["item_id"]).drop("item_id").row(0, named=True)
    back = hidden.with_items([ItemChange(top["item_id"], values)]).recommend(EXAMPLE_FEATURES, k=1)["items"][
        0
    ]
    assert (back["item_id"], back["score"]) == (top["item_id"], pytest.approx(top["score"], abs=1e-5))


def test_a_changed_feature_changes_the_score_and_what_filters_see(any_model):
    def contribution(price):
        changed = any_model.with_items([ItemChange("r5", SUSHI | {"price": price})])
        assert "r5" in everything(changed, filter={"price": {"eq": price}})
        return changed.explain("r5", {"dining_spend": 300})["parents"][0]["contribution"]

    assert contribution(90.0) > contribution(30.0) + 0.5


def test_similar_items_share_features_and_obey_filters(recommender):
    twins = recommender.with_items([ItemChange("a", SUSHI), ItemChange("b", SUSHI)])
    reply = twins.similar("a", k=4)
    assert reply["items"][0] == {"item_id": "b", "label": "New", "score": pytest.approx(1, abs=0.15)}
    assert set(ids(reply)) <= set(everything(twins, filter={"cuisine": {"eq": "sushi"}})) - {"a"}
    noodles = {"cuisine": {"eq": "noodles"}}
    assert set(ids(twins.similar("a", k=1000, filter=noodles))) == set(everything(twins, filter=noodles))


def test_serving_never_imports_torch(checkpoint):
    program = (
        "import sys; from causpref import Recommender; r = Recommender.load(sys.argv[1]);"
        "r.recommend({'age': 3}, history=['r1']); r.explain('r2'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, checkpoint], check=False).returncode == 0


def test_a_number_outside_its_valid_range_is_missing_with_a_warning(recommender):
    schema = recommender.pipeline.schema
    columns = tuple(
        c.model_copy(update={"maximum": 120}) if c.name == "age" else c for c in schema.user_columns
    )
    reader = ProfileReader(schema.model_copy(update={"user_columns": columns}))
    profile = reader.read({"age": 244})
    assert (profile.values, [warning["code"] for warning in profile.warnings]) == ({}, ["out_of_range"])
    assert reader.read({"age": ""}).warnings == []
