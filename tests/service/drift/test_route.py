import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select

from benchmarks.fault_drill.servers import wait_for
from causpref_service.storage.tables import drift_counts
from causpref_service.transfer import add_checkpoint
from causpref_training.data.simulation import dining_market
from tests.service.calls import DINER, post, problem


@pytest.fixture
def database_url():
    return None


@pytest.fixture(scope="module")
def newcomers():
    return dining_market(users=200, items=20, seed=7).users.drop("user_id").to_dicts()


def send(client, users):
    for features in users:
        post(client, "/recommend", features=features, k=1)


def drifted(client):
    return {
        each["feature"]: each["parent"] for each in client.get("/drift").json()["features"] if each["drifted"]
    }


def gauges(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if "_drift_" in sample.name]
    return {(s.name.removeprefix("causpref_drift_"), *sorted(s.labels.values())): s.value for s in samples}


def test_traffic_like_the_training_users_has_not_drifted(client, newcomers):
    send(client, newcomers)
    report = client.get("/drift").json()
    assert report["requests"] == len(newcomers)
    assert all(each["distance"] < each["limit"] for each in report["features"])
    assert drifted(client) == {}


def test_shifted_traffic_is_named_on_every_replica_and_in_the_metrics(client, replica, newcomers):
    other = replica()
    shifted = [user | {"age": user["age"] + 25, "phone": "harmony"} for user in newcomers]
    send(client, shifted[:90])  # neither replica has enough by itself
    send(other, shifted[90:180])
    for each in (client, other):
        wait_for(lambda each=each: each.get("/drift").json()["requests"] == 180, "the other replica's counts")
        assert drifted(each) == {"age": True, "phone": False}
    found = gauges(other)
    assert (found["detected", "age", "true"], found["detected", "has_car", "true"]) == (1, 0)
    assert (found["unseen_ratio", "false", "phone"], found["requests",]) == (1, 180)


def test_a_feature_left_out_is_reported_missing_and_not_drifted(client):
    send(client, [{}] * 120)
    for each in client.get("/drift").json()["features"]:
        assert (each["missing"], each["drifted"]) == ({"training": 0, "recent": 1}, False)


def test_only_a_real_users_first_page_counts(client):
    first = post(client, "/recommend", features=DINER)
    post(client, "/recommend", features=DINER, cursor=first["next_cursor"])
    post(client, "/explain", features=DINER, item_id="r1")
    client.post(
        "/recommend", json={"features": DINER}, headers={"X-Request-ID": "trial-1"}
    ).raise_for_status()
    problem(client.post("/recommend", json={"features": {"age": "old"}}), 422)
    assert client.get("/drift").json()["requests"] == 1


def test_a_stored_users_features_count_and_only_counts_are_kept(client, stocked):
    post(client, "/recommend", user_id="u5", features={"phone": "a secret"})
    assert {each["given"] for each in client.get("/drift").json()["features"]} == {1}

    def rows():
        with stocked.database.reading() as connection:
            return connection.execute(select(drift_counts)).all()

    (row,) = wait_for(rows, "the counts to be shared")
    assert set(row.counts) == {0, 1}
    assert "u5" not in repr(row) and "secret" not in repr(row)


def test_each_version_is_compared_with_its_own_requests(client, stocked, checkpoint):
    send(client, [DINER] * 3)
    assert client.get("/drift").json()["requests"] == 3
    add_checkpoint(stocked, checkpoint)
    post(client, "/models/2/promote")
    report = client.get("/drift").json()
    assert (report["model_version"], report["requests"]) == ("2", 0)


def test_the_setting_lets_drift_queue_a_job(stocked, replica, monkeypatch):
    monkeypatch.setattr("causpref_service.drift.monitor.CHECK_SECONDS", 0)
    client = replica(retrain_on_drift=True)
    send(client, [{"age": 72}] * 110)
    (job,) = wait_for(lambda: client.get("/jobs").json()["jobs"], "a job")
    assert client.get("/drift").json()["job_id"] == job["id"]


def test_a_server_of_one_checkpoint_reports_drift_too(replica, checkpoint):
    client = replica(model=checkpoint, retrain_on_drift=True)
    send(client, [{"age": 72}] * 110)
    assert drifted(client) == {"age": True}
    assert client.get("/drift").json()["retrain_on_drift"] is False


def test_without_a_model_drift_is_unavailable_and_metrics_still_answer(replica):
    client = replica()
    assert "No model is live" in problem(client.get("/drift"), 503)["detail"]
    assert (client.get("/metrics").status_code, gauges(client)) == (200, {})
