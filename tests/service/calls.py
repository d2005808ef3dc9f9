"""Short ways to say what most service tests do."""

from causpref_service.jobs import attempt
from causpref_service.storage import jobs
from causpref_service.storage.importing import import_data
from causpref_service.storage.incoming import Incoming
from causpref_service.storage.snapshot import take_snapshot

DINER = {"age": 31, "dining_spend": 260, "has_car": "yes"}
LONG = 600  # seconds of a lease that outlasts a test
WEAK = {"k": 20, "users": 500, "ndcg": 0.1, "popularity_ndcg": 0.3, "margin": 0.01}
STRONG = WEAK | {"ndcg": 0.4}


def store(home, dataset, **options):
    with home.database.writing() as connection:
        return import_data(
            connection, Incoming(dataset, dataset.users["user_id"], dataset.items["item_id"]), **options
        )


def stored(home):
    with home.database.reading() as connection:
        return take_snapshot(connection, exporting=True).dataset


def do(home, action, *arguments, **options):
    with home.database.writing() as connection:
        return action(connection, *arguments, **options)


def run_job(home, **request):
    job = do(home, jobs.enqueue, request)
    attempt.run(home, do(home, jobs.claim, LONG))
    return do(home, jobs.find_job, str(job.id))


def post(client, path, **body):
    reply = client.post(path, json=body)
    assert reply.is_success, reply.text
    return reply.json()


def top(client, **query):
    return [item["item_id"] for item in post(client, "/recommend", **query)["items"]]


def scores(reply):
    return {item["item_id"]: item["score"] for item in reply["items"]}


def everything(client, **query):
    return top(client, k=1000, **query)


def problem(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    document = reply.json()
    assert (document["status"], document["request_id"]) == (status, reply.headers["x-request-id"])
    return document
