"""Whether experiments tell the truth: `python -m benchmarks.experiments visitors|alike`."""

import argparse
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fault_drill.servers import PostgreSQL, Server, postgresql_programs, wait_for
from causpref.data.dataset import Dataset
from causpref_service.home import open_home
from causpref_service.results.lift import Rate, lift_of, sizes_mismatch, verdict_of
from causpref_service.settings import Settings
from causpref_service.transfer import add_checkpoint
from causpref_training.data.simulation import dining_market
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

TRAINING_USERS = 600
ITEMS = 150
SHOWN = 3
ACTING = 0.5  # of the visitors who are shown something that they like
LOOK_EVERY = 100  # visitors


def alike(experiments: int = 1000, looks: int = 50) -> None:
    """A/A experiments: every user has the same probability of converting, whichever arm they are in."""
    random = np.random.default_rng(0)
    print("share  rate  users a look  ever a verdict  ever a warning  by an interval for one look")
    for share, rate, users in ((0.5, 0.1, 1000), (0.1, 0.02, 10_000), (0.1, 0.05, 100), (0.5, 0.6, 200)):
        cells = np.outer([1 - share, share], [1 - rate, rate]).ravel()
        wrong = np.zeros(3)
        for _ in range(experiments):
            totals = random.multinomial(users, cells, looks).cumsum(0).tolist()
            seen = [(Rate(a + b, b), Rate(c + d, d)) for a, b, c, d in totals]
            lifts = (lift_of(*arms, share) for arms in seen)
            wrong += (
                any(verdict_of(lift["low"], lift["high"]) != "undecided" for lift in lifts),
                any(sizes_mismatch(control.users, treatment.users, share) for control, treatment in seen),
                any(_differ_at_one_look(*arms) for arms in seen),
            )
        verdicts, warnings, naive = wrong / experiments
        print(f"{share:5} {rate:5} {users:13,} {verdicts:15.1%} {warnings:15.1%} {naive:28.1%}")


def _differ_at_one_look(control: Rate, treatment: Rate) -> bool:
    """The usual test of two proportions, at 5%."""
    if not (control.users and treatment.users):
        return False
    pooled = (control.successes + treatment.successes) / (control.users + treatment.users)
    gap = treatment.successes / treatment.users - control.successes / control.users
    return gap**2 > 1.96**2 * pooled * (1 - pooled) * (1 / control.users + 1 / treatment.users)


def visitors(count: int = 1500) -> None:
    """Version 2 learned from shuffled users. A visitor's feedback goes to the other replica."""
    market = dining_market(TRAINING_USERS + count, ITEMS)
    random = np.random.default_rng(0)
    liked = {user: set(items) for user, items in market.events.group_by("user_id").agg("item_id").rows()}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        replicas = _deploy(Path(folder), market, cleanup)
        replicas[0].http.post("/experiments", json={"version": "2", "share": 0.5}).raise_for_status()
        wait_for(lambda: '"live":false' in replicas[1].log.read_text().replace(" ", ""), "the treatment")
        users = Counter[str]()
        converted = Counter[str]()
        decided = None
        for number, features in enumerate(market.users.tail(count).to_dicts(), 1):
            user = features.pop("user_id")
            serving = int(random.integers(2))
            query = {"user_id": user, "features": features, "k": SHOWN, "placement": "home"}
            reply = replicas[serving].http.post("/recommend", json=query).raise_for_status().json()
            users[reply["model_version"]] += 1
            wanted = [item["item_id"] for item in reply["items"] if item["item_id"] in liked[user]]
            if wanted and random.random() < ACTING:
                event = {
                    "user_id": user,
                    "item_id": wanted[0],
                    "recommendation_id": reply["recommendation_id"],
                }
                replicas[1 - serving].http.post("/feedback", json={"events": [event]}).raise_for_status()
                converted[reply["model_version"]] += 1
            if (
                number % LOOK_EVERY == 0
                and decided is None
                and _result(replicas[0])["verdict"] != "undecided"
            ):
                decided = number
        replicas[1].stop()  # gracefully, which must lose nothing
        result = _result(replicas[0])
        lists = replicas[0].http.get("/conversions").json()["conversions"]
    for arm in result["arms"]:
        version = arm["version"]
        counted = [sum(row[n] for row in lists if row["version"] == version) for n in ("served", "converted")]
        print(f"version {version}: {arm['converted']} of {arm['users']} users converted")
        if not [arm["users"], arm["converted"]] == counted == [users[version], converted[version]]:
            raise SystemExit(
                f"But the visitors did {converted[version]} of {users[version]}; lists: {counted}."
            )
    print(f"lift {result['lift']}: {result['verdict']}, first after {decided} visitors")
    if result["verdict"] != "worse" or result["warnings"]:
        raise SystemExit("The worse version was not found.")


def _result(replica: Server) -> Any:
    return replica.http.get("/experiments/1").raise_for_status().json()


def _deploy(folder: Path, market: Dataset, cleanup: ExitStack) -> list[Server]:
    programs = postgresql_programs()
    if programs is None:
        raise SystemExit("This needs PostgreSQL: apt-get install postgresql.")
    postgresql = PostgreSQL(programs)
    cleanup.callback(postgresql.remove)
    postgresql.start()
    users = market.users.head(TRAINING_USERS)
    known = replace(market, users=users, events=market.events.join(users, on="user_id", how="semi"))
    shuffled = users.with_columns(users["user_id"].shuffle(seed=0))
    settings = Settings.model_validate({"home": folder / "home", "database_url": postgresql.url()})
    with open_home(settings) as home:
        for name, dataset in (("good", known), ("bad", replace(known, users=shuffled))):
            fit(dataset, TrainingOptions(device="cpu")).save(folder / name)
            add_checkpoint(home, folder / name)
    variables = {"CAUSPREF_HOME": str(settings.home), "CAUSPREF_DATABASE_URL": postgresql.url()}
    replicas = [Server(folder, variables), Server(folder, variables)]
    for replica in replicas:
        cleanup.callback(replica.kill)
        replica.start()
    return replicas


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["visitors", "alike"])
    (visitors if parser.parse_args().benchmark == "visitors" else alike)()
