"""Does the gate refuse four bad retrainings, and pass honest ones? `python -m benchmarks.gate [DATA]`

Each case starts from a copy of a real home with one live version. The homes are small simulated markets, two
untimed and two timed, with five honest cases each; one of each kind also gets the bad ones. Only the timed
markets have repeats to break. With DATA, only the bad cases run, on that folder.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.measuring import show
from causpref.checkpoint import Checkpoint
from causpref.data.dataset import Dataset
from causpref_service.home import open_home
from causpref_service.jobs import retraining
from causpref_service.jobs.request import JobRequest
from causpref_service.settings import load_settings
from causpref_service.storage import feedback
from causpref_service.storage.importing import import_data
from causpref_service.storage.incoming import Incoming
from causpref_training.backtest.questions import seen_items_compete
from causpref_training.data.simulation import city_market, dining_market
from causpref_training.data.user_sample import without_features
from causpref_training.evaluation.gate.verdict import Verdict
from causpref_training.fitting import TrainedModel, fit
from causpref_training.tables import Sources, read_dataset

MARKETS: dict[str, Callable[..., Dataset]] = {"untimed": dining_market, "timed": city_market}
_USERS = 700
_ITEMS = 100
_FIRST = 0.65  # the share of the events that the live version learns from


@dataclass(frozen=True)
class Case:
    name: str
    imported: Dataset | None = None
    request: JobRequest = field(default_factory=JobRequest)
    sent: tuple[feedback.NewEvent, ...] = ()
    on_offer: pl.Series | None = None  # as with `--replace items`: the other items are hidden
    training: Callable[..., TrainedModel] = fit


def first_part(market: Dataset, share: float) -> Dataset:
    """The earliest events; without timestamps, those of the first users."""
    events = market.events
    events = events.sort("timestamp", maintain_order=True) if "timestamp" in events.columns else events
    return replace(market, events=events.head(int(share * events.height)))


def without_repeats(checkpoint: Checkpoint) -> Checkpoint:
    """The repeat term gives every item nothing, and no baseline stands in for it."""
    heights = "terms.repeat.heights"
    weights = {**checkpoint.weights, heights: np.zeros_like(checkpoint.weights[heights])}
    schema = checkpoint.schema.model_copy(update={"fallbacks": {}})
    return replace(checkpoint, weights=weights, schema=schema)


def fit_with_broken_repeats(*arguments: Any, **options: Any) -> TrainedModel:
    """It breaks after validation, so its stored figures are those of a sound model."""
    model = fit(*arguments, **options)
    trial = model.trial
    assert trial is not None
    broken_trial = replace(trial, checkpoint=lambda: without_repeats(trial.checkpoint()))
    return replace(model, checkpoint=without_repeats(model.checkpoint), trial=broken_trial)


def bad_cases(market: Dataset) -> Iterator[Case]:
    yield Case("paper-linear", request=JobRequest(preset="paper-linear"))
    shuffled = market.users.with_columns(pl.col("user_id").shuffle(seed=0))
    yield Case("shuffled ids, with new events", replace(market, users=shuffled))
    visitors = tuple(feedback.NewEvent(f"visitor-{n}", "undefined") for n in range(300))
    yield Case("undefined", sent=visitors)
    if seen_items_compete(without_features(market)):
        yield Case("broken repeats", request=JobRequest(seed=1), training=fit_with_broken_repeats)
        yield Case("broken repeats, with new events", market, training=fit_with_broken_repeats)


def honest_cases(market: Dataset) -> Iterator[Case]:
    yield Case("unchanged", request=JobRequest(seed=1))
    yield Case("grown a little", first_part(market, _FIRST + 0.05))
    yield Case("grown by half", market)
    ids = market.items["item_id"]
    is_later = pl.int_range(pl.len()) >= first_part(market, _FIRST).events.height

    def later_items_become(others: pl.Series) -> pl.DataFrame:
        item = pl.col("item_id")
        return market.events.with_columns(pl.when(is_later).then(item.replace(ids, others)).otherwise(item))

    yield Case("tastes change", replace(market, events=later_items_become(ids.shuffle(seed=0))))
    renamed = pl.Series(np.where(np.arange(len(ids)) % 2, ids, "new-" + ids))
    items = pl.concat([market.items, market.items.with_columns(item_id=renamed).filter(renamed != ids)])
    renewed = replace(market, items=items, events=later_items_become(renamed))
    yield Case("half the items replaced", renewed, on_offer=renamed)


def retrain(folder: Path, case: Case) -> Verdict:
    with open_home(load_settings(home=folder, device="cpu")) as home:
        with home.database.writing(patient=True) as connection:
            if (data := case.imported) is not None:
                listed = data.items["item_id"] if case.on_offer is None else case.on_offer
                incoming = Incoming(data, data.users["user_id"], listed)
                import_data(connection, incoming, replace_items=case.on_offer is not None)
            if case.sent:
                feedback.record(connection, case.sent)
        spec = retraining.choose(home, case.request, inherit=True)
        snapshot = retraining.snapshot_for_training(home)
        with patch.object(retraining, "fit", case.training):
            trained = retraining.train_and_judge(home, snapshot, spec, lambda stage, share: None, None)
        return retraining.publish(home, trained, source="train", promote=True).verdict


def run(name: str, market: Dataset, cases: dict[str, Iterator[Case]], tally: Counter[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        live = Path(scratch, "live")
        retrain(live, Case("first", first_part(market, _FIRST)))
        for kind, some in cases.items():
            for case in some:
                verdict = retrain(shutil.copytree(live, Path(scratch, case.name)), case)
                outcome = "passed" if verdict.passed else "refused"
                tally[f"{kind}_{outcome}"] += 1
                print(f"{name}, {case.name}: {outcome}. {verdict.reason}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--markets", nargs="+", choices=list(MARKETS), default=list(MARKETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    tally = Counter(bad_refused=0, bad_passed=0, honest_passed=0, honest_refused=0)
    if arguments.data:
        data = read_dataset(Sources(folder=arguments.data)).dataset
        run(arguments.data.name, data, {"bad": bad_cases(data)}, tally)
    for seed in () if arguments.data else arguments.seeds:
        for name in arguments.markets:
            market = MARKETS[name](_USERS, _ITEMS, seed)
            bad = {"bad": bad_cases(market)} if seed == arguments.seeds[0] else {}
            run(f"{name} {seed}", market, {"honest": honest_cases(market)} | bad, tally)
    show(dict(tally))
    if tally["bad_passed"] or tally["honest_passed"] < 19 * tally["honest_refused"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
