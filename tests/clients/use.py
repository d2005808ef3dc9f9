"""The generated Python client, against a running server."""

import sys

from causpref_client import AuthenticatedClient, models
from causpref_client.api.data import find_items, list_user_events, merge_users, post_feedback
from causpref_client.api.jobs import cancel_job, list_jobs, post_job
from causpref_client.api.models import list_models
from causpref_client.api.operations import drift
from causpref_client.api.placements import get_placement, preview_placement, put_placement
from causpref_client.api.recommendations import explain, graph, recommend, schema, similar
from causpref_client.api.results import list_conversions, start_experiment, stop_experiment

client = AuthenticatedClient(sys.argv[1], token="secret", httpx_args={"trust_env": False})

experiment = start_experiment.sync(client=client, body=models.NewExperiment(version="2"))
query = {"features": {"age": 31}, "history": ["r1", {"item_id": "r2"}], "filter": [{"price": {"gte": 0}}]}
listed = recommend.sync(
    client=client, body=models.RecommendQuery.from_dict(query | {"user_id": "guest", "k": 3})
)
assert len(listed.items) == 3
best = listed.items[0].item_id
assert explain.sync(client=client, body=models.ExplainQuery.from_dict(query | {"item_id": best})).rank == 1

event = models.PostedEvent(user_id="guest", item_id=best, recommendation_id=listed.recommendation_id)
assert post_feedback.sync(client=client, body=models.Feedback(events=[event])).converted == 1
assert merge_users.sync(client=client, body=models.Merge(from_="guest", into="ann")).events == 1
assert list_user_events.sync("ann", client=client).events[0].item_id == best
assert find_items.sync(client=client, q=best).items[0].item_id == best
assert list_conversions.sync(client=client).conversions[0].rate == 1
assert stop_experiment.sync(experiment.id, client=client).verdict == "undecided"

rule = models.PlacementRule(from_="2027-03-01", pin=[models.Pin(item_id=best, rank=2)])
settings = models.PlacementSettings(defaults=models.PlacementDefaults.from_dict({"k": 2}), rules=[rule])
assert put_placement.sync("home", client=client, body=settings) == get_placement.sync("home", client=client)
in_march = models.PlacementPreview.from_dict({"request": {"timestamp": "2027-03-02T00:00:00Z"}})
assert preview_placement.sync("home", client=client, body=in_march).items[1].pinned
assert similar.sync(client=client, body=models.SimilarQuery(item_id=best)).recommendation_id
assert start_experiment.sync(client=client, body=models.NewExperiment(holdout=True)).value_lift.low is None

job = post_job.sync(client=client, body=models.JobRequest(seed=1))
assert cancel_job.sync(job.id, client=client).status == "cancelled"
assert list_jobs.sync(client=client).jobs[0].request["seed"] == 1
assert list_models.sync(client=client).live == "1"
assert {route.sync(client=client).model_version for route in (graph, schema, drift)} == {"1"}

refusal = recommend.sync(client=client, body=models.RecommendQuery(k=0))
assert (refusal.status, refusal.field) == (422, "k")
