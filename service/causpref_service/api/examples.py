"""Request bodies for `/docs`, made from the live model so that they work as they stand."""

from typing import Any

from causpref import Recommender
from causpref.data.columns import Value
from causpref.responses import FeatureInfo
from causpref_service.serving.search import search_items

USER, ITEM = "example-user", "example-item"  # trying a write changes no real row
MOST_FEATURES = 6


def example_bodies(recommender: Recommender | None) -> dict[str, dict[str, Any]]:
    """By path. Without a model they name none of its features or items."""
    user: dict[str, Value] = {}
    item: dict[str, Value] = {}
    item_id = ITEM
    if recommender is not None:
        schema = recommender.schema()
        user = _typical(schema["user_features"])
        item = _typical(schema["item_features"])
        best_known = search_items(recommender.pipeline.catalogue, "", 1)
        item_id = best_known[0]["item_id"] if best_known else ITEM
    # An impression of an item that is never listed. A liking would move everyone's trend.
    event = {"user_id": USER, "item_id": ITEM, "event": "impression", "event_id": "example-event"}
    campaign = {
        "name": "Spring",
        "from": "2027-03-01",
        "until": "2027-03-08",
        "pin": [{"item_id": item_id, "rank": 1}],
    }
    placement = {"defaults": {"recipe": "discover", "k": 5}, "rules": [campaign]}
    return {
        "/recommend": {"features": user, "k": 10, "placement": "home"},
        "/explain": {"item_id": item_id, "features": user, "what_if": dict.fromkeys(list(user)[:1])},
        "/similar": {"item_id": item_id, "k": 5},
        "/feedback": {"events": [event]},
        "/items": {"items": [{"item_id": ITEM, "features": item, "hidden": True}]},
        "/users": {"users": [{"user_id": USER, "features": {}}]},
        "/users/merge": {"from": "example-visitor", "into": USER},
        "/placements/{name}": placement,
        "/placements/{name}/preview": {
            "settings": placement,
            "request": {"features": user, "timestamp": "2027-03-02T12:00:00Z"},
        },
        "/experiments": {"version": "2", "share": 0.1},
    }


def _typical(features: list[FeatureInfo]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for feature in features:
        if "median" in feature:
            values[feature["name"]] = feature["median"]
        elif commonest := feature.get("values", [])[:1]:
            values[feature["name"]] = commonest if feature["type"] == "list" else commonest[0]
    return dict(list(values.items())[:MOST_FEATURES])
