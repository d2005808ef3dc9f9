"""Stored defaults and dated rules."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.fault_drill.servers import wait_for
from causpref.errors import DataError
from causpref_service.api.placement_bodies import checked_placements
from causpref_service.storage import placements
from tests.service.calls import do, post, problem, scores, top

SQLITE = pytest.mark.parametrize("database_url", [None])
SUSHI = {"cuisine": {"eq": "sushi"}}
PARKING = {"parking": {"eq": "yes"}}
SPRING = {
    "name": "Spring",
    "from": "2027-03-01",
    "until": "2027-03-08",
    "boost": [{"filter": SUSHI, "by": 0.7}],
}


def put(client, path="home", **body):
    reply = client.put(f"/placements/{path}", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_a_placement_is_stored_as_given_reaches_another_replica_and_is_deleted(client, replica):
    other, name = replica(), 'é/"\n<b>'
    path = "%C3%A9%2F%22%0A%3Cb%3E"
    settings = {"defaults": {"k": 3, "filter": SUSHI, "exclude_seen": False}, "rules": [SPRING]}
    stored = put(client, path, **settings)
    assert stored.items() >= (settings | {"name": name}).items()
    assert other.get("/placements").json() == {"placements": [stored]}
    assert put(other, path, **other.get(f"/placements/{path}").json()) == stored
    sushi = top(client, k=3, filter=SUSHI)
    assert top(client, placement=name) == sushi != top(client, placement="not stored")
    wait_for(lambda: top(other, placement=name) == sushi, "the other replica", 10)
    assert client.delete(f"/placements/{path}").status_code == 204
    assert top(client, placement=name) == top(client)
    problem(client.get(f"/placements/{path}"), 404)
    problem(client.delete(f"/placements/{path}"), 404)


@SQLITE
def test_rules_hold_from_their_start_until_their_end_and_the_request_lies_over_them(client):
    put(client, defaults={"k": 1000, "popularity": 0.5}, rules=[SPRING | {"filter": PARKING}])

    def at(timestamp, **request):
        return scores(post(client, "/recommend", placement="home", timestamp=timestamp, **request))

    def plain(**request):
        return scores(post(client, "/recommend", **{"k": 1000, "popularity": 0.5} | request))

    assert at("2027-02-28T23:59:59Z") == at("2027-03-08T00:00:00Z") == plain()
    during = plain(filter=PARKING, boost=SPRING["boost"])
    assert at("2027-03-01T00:00:00Z") == at("2027-03-07T23:59:59Z") == during
    layered = at("2027-03-02", popularity=1, filter=SUSHI, boost=[{"filter": SUSHI, "by": 0.3}])
    assert layered == pytest.approx(
        plain(popularity=1, filter=SUSHI | PARKING, boost=[{"filter": SUSHI, "by": 1}])
    )
    best = next(iter(layered))
    explained = post(client, "/explain", item_id=best, placement="home", timestamp="2027-03-02")
    assert explained["score"] == pytest.approx(during[best], abs=1e-4)

    put(
        client,
        "product",
        defaults={"k": 2},
        rules=[{"from": 0, "filter": SUSHI}, {"until": 1, "filter": PARKING}],
    )
    similar = post(client, "/similar", item_id="r1", placement="product")["items"]
    assert similar == post(client, "/similar", item_id="r1", k=2, filter=SUSHI)["items"]


def test_of_two_editors_who_began_from_one_revision_only_one_saves(client, replica):
    first = put(client, defaults={"k": 1}, revision="new")
    assert (
        "exists already" in problem(client.put("/placements/home", json={"revision": "new"}), 409)["detail"]
    )

    def save(editor, k):
        return editor.put("/placements/home", json=first | {"defaults": {"k": k}})

    with ThreadPoolExecutor() as threads:
        saved, refused = sorted(threads.map(save, (client, replica()), (2, 3)), key=lambda r: r.status_code)
    assert "changed by someone else" in problem(refused, 409)["detail"]
    assert client.get("/placements/home").json() == saved.json()
    assert save(client, saved.json()["defaults"]["k"]).status_code == 200  # a retry
    problem(client.delete("/placements/home", params={"revision": first["revision"]}), 409)
    assert client.delete("/placements/home", params={"revision": saved.json()["revision"]}).is_success
    assert "may have been deleted" in problem(save(client, 4), 409)["detail"]


@SQLITE
def test_bad_settings_are_refused_by_their_field_and_change_nothing(client, replica, monkeypatch):
    stored = put(client, defaults={"k": 3})
    pin = {"item_id": "r1", "rank": 1}
    for field, body in {
        "defaults.user_id": {"defaults": {"user_id": "ann"}},
        "defaults.recipe": {"defaults": {"recipe": "best"}},
        "defaults.k": {"defaults": {"k": 1001}},
        "defaults.popularity": {"defaults": {"popularity": 1e9}},
        "defaults.filter.colour": {"defaults": {"filter": {"colour": {"eq": "red"}}}},
        "defaults.max_per.colour": {"defaults": {"max_per": {"colour": 1}}},
        "defaults.fields": {"defaults": {"fields": ["colour"]}},
        "rules.0.from": {"rules": [{"from": "March"}]},
        "rules.0.until": {"rules": [{"from": "2027-03-01", "until": "2027-03-01"}]},
        "rules.0.pin.1.rank": {"rules": [{"pin": [pin, pin | {"item_id": "r2"}]}]},
        "rules.1.boost.0.filter.colour": {
            "rules": [SPRING, {"until": 1, "boost": [{"filter": {"colour": {"eq": 1}}, "by": 1}]}]
        },
        "rules": {"rules": [{"boost": SPRING["boost"] * 20}] * 6},
        "body": {"defaults": {"filter": {"price": {"lte": 10**30}}}},
    }.items():
        assert problem(client.put("/placements/home", json=body), 422)["field"].startswith(field), body
    assert (
        "'until'" in problem(client.put("/placements/home", json={"rules": [{"untill": 1}]}), 422)["detail"]
    )
    for name in ("x" * 101, "%20home", "a%00", "(other)"):
        assert problem(client.put(f"/placements/{name}", json={}), 422)["field"] == "name"
    monkeypatch.setattr(placements, "MOST_PLACEMENTS", 1)
    assert "at most 1" in problem(client.put("/placements/second", json={}), 409)["detail"]
    guarded = replica(api_key="api", admin_key="admin")
    problem(guarded.put("/placements/home", json={}, headers={"X-API-Key": "api"}), 403)
    assert client.get("/placements").json() == {"placements": [stored]}


@SQLITE
def test_a_placement_that_reranks_leaves_out_only_hidden_candidates(client):
    put(client, "search", defaults={"recipe": "rerank"})
    post(client, "/items", items=[{"item_id": "r2", "hidden": True}])
    assert set(top(client, placement="search", candidates=["r1", "r2", "never posted"])) == {
        "r1",
        "never posted",
    }


@SQLITE
def test_a_preview_saves_and_counts_nothing(client):
    draft = {"defaults": {"k": 4}, "rules": [{"until": 1}, SPRING | {"filter": SUSHI}]}
    preview = post(client, "/placements/home/preview", settings=draft, request={"timestamp": "2027-03-02"})
    assert preview["rules"] == [1] and client.get("/conversions").json() == {"conversions": []}
    problem(client.post("/placements/home/preview", json={}), 404)
    put(client, **draft)
    assert post(client, "/placements/home/preview", request={"timestamp": "2027-03-02"}) == preview
    assert post(client, "/recommend", placement="home", timestamp="2027-03-02")["items"] == preview["items"]


@SQLITE
def test_an_import_keeps_what_is_stored_and_a_placement_that_does_not_fit_is_named(stocked, replica):
    do(stocked, placements.put_placement, "home", {"defaults": {"k": 3}, "rules": []})
    exported = {"home": {}, "old": {"defaults": {"max_per": {"colour": 1}}}}
    assert do(stocked, placements.import_placements, checked_placements(exported)) == ["home"]
    client = replica()
    assert len(top(client, placement="home")) == 3
    refusal = problem(client.post("/recommend", json={"placement": "old"}), 422)
    assert refusal["field"] == "placement" and "'old'" in refusal["detail"] and "colour" in refusal["detail"]
    with pytest.raises(DataError, match=r"'home' cannot be stored\. defaults\.k"):
        checked_placements({"home": {"defaults": {"k": 0}}})


@SQLITE
def test_the_commands_put_list_get_and_delete(stocked, at_home, tmp_path):
    file = tmp_path / "home.json"

    def put_file(document):
        file.write_text(document if isinstance(document, str) else json.dumps(document))
        return at_home("placements", "put", "home", file)

    assert "not JSON" in put_file("{").err
    assert "rules.0.filter.colour" in put_file({"rules": [{"filter": {"colour": {"eq": 1}}}]}).err
    assert put_file({"rules": [{"name": "Always"}, {"name": "Over", "until": 1}]}).code == 0
    listing = at_home("placements", "list").out
    assert "Always" in listing and "Over" not in listing
    stored = at_home("placements", "get", "home").json()
    assert put_file(stored | {"rules": []}).code == 0
    assert "changed by someone else" in put_file(stored).err
    assert at_home("placements", "delete", "home").code == 0
    assert at_home("placements", "list", "--json").json() == {"placements": []}
