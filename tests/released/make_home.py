"""Writes a small home, and what it answers, for later releases to open.

    python -m tests.released.make_home tests/released/format-N

Run it when a release changes a stored format. A folder that has been released is never made again.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from shutil import copytree

from causpref_service.home import DATABASE_FILE, open_home
from causpref_service.jobs.attempt import attempt
from causpref_service.storage import jobs
from causpref_service.transfer import add_checkpoint
from causpref_training.data.simulation import CITY_FEATURES, city_market
from tests.released.opening import client_of, rows_of, settings_of
from tests.service.calls import post, store

NEW_ITEM = {
    "name": "Lakeside",
    "price": 84,
    "latitude": 38.74,
    "longitude": -9.15,
    "badges": ["new", "quiet"],
}
LATER = 1_752_000_000  # than the training data, so that feedback counts toward the trend
FEEDBACK = [
    {
        "user_id": "007",
        "item_id": "r3",
        "timestamp": LATER,
        "event_id": "order-1",
        "basket_id": "b",
        "weight": 2,
        "value": 59.5,
    },
    {"user_id": "007", "item_id": "a/b", "timestamp": LATER + 60, "event": "visit", "rating": 4.5},
    {
        "user_id": "007",
        "item_id": "r8",
        "timestamp": LATER + 90,
        "event": "dislike",
        "context": {"sky": "clear"},
    },
    {"user_id": "007", "item_id": "r9", "timestamp": LATER + 100, "event": "impression", "slot": 2},
]
PLACEMENT = {
    "defaults": {"recipe": "discover", "max_per": {"cuisine": 2}},
    "rules": [{"name": "Launch", "from": "2025-01-01", "pin": [{"item_id": "a/b", "rank": 1}]}],
}
QUESTIONS = [
    ("POST", "/recommend", {"k": 5}),
    ("POST", "/recommend", {"features": CITY_FEATURES, "k": 100}),
    ("POST", "/recommend", {"features": CITY_FEATURES, "history": ["r4", "r5"], "popularity": 0.5, "k": 5}),
    ("POST", "/recommend", {"user_id": "u3", "filter": {"price": {"lte": 100}}, "k": 5}),
    ("POST", "/recommend", {"user_id": "007", "k": 5}),
    ("POST", "/recommend", {"filter": {"badges": {"in": ["new"]}}}),
    ("POST", "/recommend", {"user_id": "u3", "basket": ["r4"], "exclude_seen": False, "k": 5}),
    ("POST", "/recommend", {"user_id": "u3", "placement": "offers", "reasons": True, "k": 5}),
    ("POST", "/recommend", {"user_id": "007", "fatigue": True, "candidates": ["r9", "r10"]}),
    ("POST", "/recommend", {"recipe": "bought-together", "basket": ["r4"], "k": 5}),
    ("GET", "/placements/offers", None),
    ("POST", "/similar", {"item_id": "r4", "k": 5}),
    ("POST", "/explain", {"item_id": "r4", "features": CITY_FEATURES, "what_if": {"dining_spend": 60}}),
    ("POST", "/explain", {"item_id": "a/b", "user_id": "u3"}),
    *(("GET", path, None) for path in ("/graph", "/users/007", "/users/u3", "/items/a%2Fb", "/items/r1")),
    *(("GET", path, None) for path in ("/jobs/1", "/models", "/experiments", "/users/007/events")),
]


def train(folder):
    """Version 1 comes from job 1, as it would from a worker. Version 2 is a copy, to experiment with."""
    with open_home(settings_of(folder)) as home:
        store(home, city_market(users=900, items=150, visits=5))
        with home.database.writing() as connection:
            jobs.enqueue(connection, {"device": "cpu"})
            lease = jobs.claim(connection, 3600)
        attempt(home, lease)
        add_checkpoint(home, next(home.models.glob("1-*")))


def use(client):
    """One of each kind of write that a live service takes."""
    post(
        client, "/items", items=[{"item_id": "a/b", "features": NEW_ITEM}, {"item_id": "r1", "hidden": True}]
    )
    post(client, "/users", users=[{"user_id": "007", "features": CITY_FEATURES}])
    client.put("/placements/offers", json=PLACEMENT).raise_for_status()
    post(client, "/experiments", version="2", share=0.5)
    served = post(client, "/recommend", user_id="007", placement="home")["recommendation_id"]
    post(client, "/feedback", events=[event | {"recommendation_id": served} for event in FEEDBACK])
    for path in ("/items/r2", "/users/u1"):
        client.delete(path).raise_for_status()


def ask(client, method, path, body):
    if path in ("/recommend", "/explain"):
        body = body | {"timestamp": LATER + 3600}
    reply = client.request(method, path, json=body).raise_for_status().json()
    reply = {name: value for name, value in reply.items() if name not in ("recommendation_id", "home")}
    return {"method": method, "path": path, "body": body, "reply": reply}


def make(target):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        train(home)
        with client_of(home) as client:
            use(client)
        with client_of(home) as client:
            answers = [ask(client, *question) for question in QUESTIONS]
        copytree(home / "models", target / "home" / "models")
        with closing(sqlite3.connect(home / DATABASE_FILE)) as database:
            database.execute("VACUUM INTO ?", [str(target / "home" / DATABASE_FILE)])
        rows = rows_of(home)
    lines = ",\n".join(json.dumps(answer) for answer in answers)
    (target / "answers.json").write_text(f"[\n{lines}\n]\n")
    (target / "rows.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
