import json

import polars as pl
import pytest

from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref_service.home import open_home
from causpref_service.serving.loading import load_live
from causpref_training.data.simulation import dining_market
from tests.fixtures import trained
from tests.service.calls import post, problem, top


@pytest.mark.parametrize(
    ("name", "read"), [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet), ("a.jsonl", pl.read_ndjson)]
)
def test_a_file_of_users_gets_the_services_scores_and_parents(
    causpref, checkpoint, recommender, tmp_path, name, read
):
    (tmp_path / "new.csv").write_text("user_id;age;has_car\nfirst;31;yes\nsecond;;\n")
    done = causpref("recommend", tmp_path / "new.csv", "-o", tmp_path / name, "-k", 2, "--model", checkpoint)
    assert done.code == 0, done.err
    expected = [
        item
        for user in ({"age": 31, "has_car": "yes"}, {})
        for item in recommender.recommend(user, k=2)["items"]
    ]
    table = read(tmp_path / name)
    assert table["user_id"].to_list() == ["first", "first", "second", "second"]
    assert table["score"].to_list() == pytest.approx([item["score"] for item in expected])
    assert table["parent_1"].to_list() == [
        item["parents"][0]["feature"] if item["parents"] else None for item in expected
    ]


def test_stored_users_bring_their_features_and_history(causpref, checkpoint, market, market_folder, tmp_path):
    for step in (["import", market_folder], ["models", "add", checkpoint], ["models", "promote", "1"]):
        assert causpref(*step).code == 0
    (tmp_path / "some.csv").write_text("user_id,age\nu5,70\n")
    done = causpref("recommend", tmp_path / "some.csv", "-o", tmp_path / "out.csv")
    assert done.code == 0, done.err
    features = market.users.filter(user_id="u5").drop("user_id").row(0, named=True) | {"age": 70}
    with open_home(None) as home:
        expected = load_live(home).recommender.recommend(
            features, history=market.events.filter(user_id="u5")["item_id"]
        )
    assert pl.read_csv(tmp_path / "out.csv")["score"].to_list() == pytest.approx(
        [item["score"] for item in expected["items"]]
    )


def test_the_users_file_is_never_overwritten(causpref, checkpoint, tmp_path):
    (users := tmp_path / "new.csv").write_text("user_id\na\n")
    done = causpref("recommend", users, "-o", users, "--model", checkpoint)
    assert (done.code, users.read_text()) == (2, "user_id\na\n")
    assert "another file" in done.err


@pytest.mark.parametrize("database_url", [None])
def test_near_keeps_the_same_items_in_a_batch_and_over_http(causpref, replica, tmp_path):
    market, place = dining_market(users=40, items=30), [Column(name=n, type="number") for n in ("lat", "lon")]
    along_the_equator = {"lat": 0.0, "lon": pl.int_range(pl.len()) / 100}  # 1.1 km apart
    placed = Dataset(
        market.users.select("user_id", **along_the_equator),
        market.items.select("item_id", **along_the_equator),
        market.events,
        tuple(place),
        tuple(place),
    )
    trained(placed).save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("user_id,lat,lon\nhere,0,0\nnowhere,,\n")
    done = causpref("recommend", "new.csv", "-o", "out.csv", "--near", 3, "--model", "model")
    assert done.code == 0, done.err
    client = replica(model=tmp_path / "model")
    served = top(client, features={"lat": 0, "lon": 0}, near={"km": 3})
    assert pl.read_csv("out.csv")["item_id"].to_list() == served
    assert sorted(served) == sorted(top(client, near={"km": 3, "latitude": 0, "longitude": 0}))
    assert sorted(served) == sorted(market.items["item_id"][:3])
    assert problem(client.post("/recommend", json={"near": {"km": 3}}), 422)["field"] == "near"


def test_a_campaign_takes_the_options_of_a_request(causpref, checkpoint, recommender, tmp_path):
    (tmp_path / "new.csv").write_text("user_id,age\nfirst,31\n")
    query = {
        "filter": [{"price": {"lte": 60}}, {"parking": {"eq": "yes"}}],
        "boost": [{"filter": {"cuisine": {"eq": "hotpot"}}, "by": 2}],
        "max_per": {"cuisine": 3},
        "explore": 0.1,
        "timestamp": 1_700_000_000,
    }
    flags = [f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in query.items()]
    files = [tmp_path / "new.csv", "-o", tmp_path / "out.csv", "--model", checkpoint]
    done = causpref("recommend", *files, *flags, "--fields", "price,cuisine")
    assert done.code == 0, done.err
    assert pl.read_csv(tmp_path / "out.csv").select("item_id", "explored", "fields.cuisine").rows() == [
        (item["item_id"], "explored" in item, item["fields"]["cuisine"])
        for item in recommender.recommend({"age": 31}, fields=["cuisine"], **query)["items"]
    ]


@pytest.mark.parametrize("database_url", [None])
def test_a_batch_takes_a_placement_and_its_lists_can_be_credited(at_home, client, tmp_path):
    rule = {
        "name": "Spring",
        "from": "2027-03-01",
        "until": "2027-03-08",
        "pin": [{"item_id": "r7", "rank": 2}],
    }
    settings = {"defaults": {"recipe": "discover", "reasons": True, "k": 3}, "rules": [rule]}
    assert client.put("/placements/mail", json=settings).is_success
    (tmp_path / "some.csv").write_text("user_id\nu5\nstranger\n")

    def lists(timestamp):
        options = ["--placement", "mail", "--timestamp", timestamp]
        done = at_home("recommend", tmp_path / "some.csv", "-o", tmp_path / "out.csv", *options)
        assert done.code == 0, done.err
        return pl.read_csv(tmp_path / "out.csv")

    assert "pinned" not in lists("2027-03-08").columns
    during = lists("2027-03-02")
    served = post(client, "/recommend", user_id="u5", placement="mail", timestamp="2027-03-02")["items"]
    assert during.filter(user_id="u5").select("item_id", "reason", "pinned").rows() == [
        (item["item_id"], item["reason"]["text"], "pinned" in item) for item in served
    ]
    assert during.filter(user_id="stranger", pinned=True).select("rank", "item_id").rows() == [(2, "r7")]
    assert (
        during.select("user_id", "recommendation_id").n_unique()
        == during["recommendation_id"].n_unique()
        == 2
    )

    event = during.select("user_id", "item_id", "recommendation_id").row(0, named=True)
    assert post(client, "/feedback", events=[event])["unknown_recommendations"] == 0


def test_an_audience_is_the_users_whom_an_item_suits_most(at_home, stocked, market, tmp_path, monkeypatch):
    monkeypatch.setattr("causpref_service.cli.batch.STORED_USERS_AT_ONCE", 300)
    dearest = market.items.sort("price")["item_id"][-1]
    done = at_home("audience", dearest, "-k", 40, "-o", tmp_path / "users.csv")
    assert done.code == 0, done.err
    assert "40 of 800 stored users" in done.out
    audience = pl.read_csv(tmp_path / "users.csv")
    assert audience["rank"].to_list() == list(range(1, 41))
    assert audience["lift"].is_sorted(descending=True)
    spends = audience.join(market.users, on="user_id")["dining_spend"]
    assert spends.median() > market.users["dining_spend"].quantile(0.7)
    assert "dining_spend" in audience["parent_1"]
    assert not set(audience["user_id"]) & set(market.events.filter(item_id=dearest)["user_id"])

    refused = at_home("audience", "nothing", "-o", tmp_path / "users.csv")
    assert refused.code == 2
    assert "There is no item 'nothing'" in refused.err
