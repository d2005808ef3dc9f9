from concurrent.futures import ThreadPoolExecutor
from functools import partial

from causpref_service import registry
from causpref_service.jobs import attempt
from causpref_service.jobs.request import JobRequest
from causpref_service.jobs.schedule import CronSchedule
from causpref_service.results import experiments
from causpref_service.settings import Settings
from causpref_service.storage import jobs, users
from tests.service.calls import LONG, STRONG, WEAK, do, everything, post, problem, run_job

EXPIRED = -1


def test_each_job_is_claimed_by_one_worker(home):
    for _ in range(5):
        do(home, jobs.enqueue, {})
    with ThreadPoolExecutor(4) as pool:
        leases = list(pool.map(lambda _: do(home, jobs.claim, LONG), range(8)))
    assert sorted(lease.job for lease in leases if lease) == [1, 2, 3, 4, 5]


def test_a_worker_that_lost_its_lease_registers_nothing(stocked, training):
    do(stocked, jobs.enqueue, {})
    first, taken_over = do(stocked, jobs.claim, EXPIRED), []
    training(STRONG, during=lambda: taken_over.append(do(stocked, jobs.claim, LONG)))
    attempt.run(stocked, first)
    assert len(registry.list_versions(stocked)["models"]) == len(list(stocked.models.iterdir())) == 1
    attempt.run(stocked, taken_over[0])
    job = do(stocked, jobs.find_job, "1")
    assert (job.status, job.attempts, job.outcome["promoted"]) == ("succeeded", 2, True)


def test_a_job_that_keeps_dying_fails_but_a_stopped_worker_is_not_held_against_it(home):
    do(home, jobs.enqueue, {})
    do(home, jobs.release, do(home, jobs.claim, LONG), blameless=True)
    assert [do(home, jobs.claim, EXPIRED) is not None for _ in range(4)] == [True, True, True, False]
    assert "3 times" in do(home, jobs.find_job, "1").error


def test_a_job_cancelled_while_it_runs_registers_nothing(client, stocked, training):
    training(STRONG, during=partial(post, client, "/jobs/1/cancel"))
    assert run_job(stocked).status == "cancelled"
    assert len(client.get("/models").json()["models"]) == 1


def test_the_gate_refuses_a_clearly_worse_version_and_says_why(client, stocked, training):
    training(WEAK)
    run_job(stocked)
    job = client.get("/jobs/1").json()
    assert (job["status"], job["gate"]["passed"], job["promoted"]) == ("succeeded", False, False)
    assert "popularity alone" in job["gate"]["reason"] and "clearly worse" in job["gate"]["reason"]
    assert client.get("/models").json()["live"] == "1"
    problem(client.post("/jobs/1/cancel"), 409)


def test_a_rollback_holds_automatic_promotion_until_the_next_promote(stocked, training):
    training(STRONG)
    assert run_job(stocked).outcome["promoted"]
    registry.rollback(stocked)
    assert "held" in run_job(stocked).outcome["message"]
    registry.promote(stocked, "1")
    assert not run_job(stocked, promote=False).outcome["promoted"]
    assert run_job(stocked).outcome["promoted"]


def test_automatic_promotion_waits_while_an_experiment_runs(stocked, training):
    training(STRONG)
    run_job(stocked, promote=False)
    experiments.start(stocked, experiments.Treatment(version="2"), 0.1)
    assert "while an experiment runs" in run_job(stocked).outcome["message"]
    experiments.stop(stocked, None)
    assert run_job(stocked).outcome["promoted"]


def test_catalogue_changes_during_a_training_are_in_the_new_version(client, stocked, training, replica):
    post(client, "/feedback", events=[{"user_id": "u1", "item_id": "from-feedback"}])
    rows = [{"item_id": "meanwhile"}, {"item_id": "r1", "hidden": True}]
    training(STRONG, during=partial(post, client, "/items", items=rows))
    run_job(stocked)
    assert set(everything(replica())) & {"meanwhile", "from-feedback", "r1"} == {"meanwhile", "from-feedback"}


def test_a_rating_threshold_carries_over_only_from_a_version_that_went_live(stocked, training):
    asked = training(STRONG)
    for request in ({"min_rating": 5, "promote": False}, {}, {"min_rating": 4}, {}):
        run_job(stocked, **request)
    assert [dataset.rule.min_rating for dataset, _ in asked] == [5, None, 4, 4]


def test_an_environment_stored_as_a_number_is_trained_as_a_category(stocked, training):
    asked = training(STRONG)
    do(stocked, users.write_users, [users.UserWrite("u1", {"floor": 3})])
    run_job(stocked, environment="floor")
    ((dataset, options),) = asked
    assert (options.environment, dataset.user_columns[-1].type) == ("floor", "category")
    assert dataset.users["floor"].drop_nulls().to_list() == ["3"]


def test_a_job_with_nothing_to_learn_from_fails_with_the_remedy(home):
    job = run_job(home)
    assert job.status == "failed" and "causpref import" in job.error


def test_a_refused_training_exits_with_3(stocked, training, causpref, monkeypatch):
    for name, value in stocked.settings.as_variables().items():
        monkeypatch.setenv(name, value)
    training(WEAK)
    refused = causpref("train")
    assert refused.code == 3 and "models promote 2" in refused.out
    assert causpref("train", "--no-promote").code == 0


def test_workers_make_one_job_for_each_scheduled_time_and_catch_up_once(home):
    def tick(moment, started=10):
        CronSchedule("0 * * * *", started).enqueue_due(home.database, moment)
        return [job.slot for job in do(home, jobs.recent_jobs, 10)]

    assert tick(3000) == []
    assert tick(3601) == tick(3602) == tick(7201) == [3600]
    do(home, jobs.cancel, "1")
    assert tick(36_001, started=36_000.5) == [36_000, 3600]


def test_options_come_from_the_request_then_the_settings_then_the_live_version():
    live = {"preset": "default", "seed": 1, "environment": "city", "sequences": True, "device": "cuda"}
    live |= {"max_users": 9}
    options = JobRequest(seed=3).options(Settings(seed=2, sequences=False), live)
    assert options == {
        "preset": "default",
        "seed": 3,
        "environment": "city",
        "sequences": False,
        "max_users": 9,
    }
    assert JobRequest(max_users=0).options(Settings(max_users=5), live)["max_users"] is None
    assert JobRequest(environment="").options(Settings(), live)["environment"] is None
    assert JobRequest(preset="paper").options(Settings(), live) == {
        "preset": "paper",
        "seed": 1,
        "environment": None,
        "max_users": 9,
    }
