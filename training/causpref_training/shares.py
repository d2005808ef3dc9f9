"""Training under `torchrun`, where each process has read the events of its own share of the users.

The leader fits as a single process would, with its share as the sample. Whenever it fits a trainer, the
others join in with theirs: sums over users are all-reduced, and gradients are averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from causpref.data.dataset import Dataset
from causpref.data.schema import Schema
from causpref.errors import DataError
from causpref.scoring.terms.trend import MOST_EVENTS
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions, Totals
from causpref_training.data.user_sample import without_features
from causpref_training.default.context import with_context_of, without_context
from causpref_training.engine import distributed
from causpref_training.engine.collectives import from_everyone, summed_array, to_leader
from causpref_training.engine.run import Run
from causpref_training.fitted import Fitted, Trainer

MOST_GATHERED = int(2.2 * MOST_EVENTS)  # events for the leader to count by item: more than a trend reads
Step = Literal["select", "refit", "fit_on_earlier_events"]


class _Start(NamedTuple):
    """The leader has settled what NeuMF learns from."""

    schema: Schema
    allow_mlp: bool


class _Call(NamedTuple):
    trainer: int  # which of the leader's
    step: Step
    stage: str
    held_out: HeldOut | None
    until: float | None
    item_ids: pl.Series


def agreed(share: Dataset, run: Run) -> Dataset:
    """The share with everyone's items, and the rule that suits the leader's events."""
    readings = from_everyone((pl.__version__, share.events.schema, share.context_columns))
    if len({version for version, *_ in readings}) > 1:
        raise DataError("The processes have different versions of Polars. Install the same one for all.")
    if any(reading != readings[0] for reading in readings):
        raise DataError(
            "The processes' shares of the events were read with different columns or types. "
            "Give all the same files, and set the context columns' types in causpref.toml."
        )
    ids = pl.concat(from_everyone(share.items.select("item_id"))).unique(maintain_order=True)
    items = pl.concat([share.items, ids.join(share.items, on="item_id", how="anti")], how="diagonal")
    rule = run.from_leader(share.rule.resolved(share.events))
    if not all(from_everyone(rule.mask(share.events).any())):
        raise DataError(
            f"Not every one of the {len(readings)} processes has a user with a positive event: {rule}. "
            "Train without torchrun."
        )
    return replace(share, items=items, rule=rule)


def gathered_log(share: Dataset, trust_order: bool) -> Interactions | None:
    """For the leader: a bounded part of everyone's events, from which terms and similar items are counted.

    With timestamps it is the latest, and otherwise some users'. Each item's first is among them.
    """
    events = share.events
    liked = share.rule.mask(share.events)
    most = MOST_GATHERED // distributed.world_size()
    if "timestamp" in events.columns and 2 * events["timestamp"].count() > events.height:
        kept = liked.cum_sum(reverse=True) <= most
    else:
        kept = events["user_id"].hash(1) / 2**64 < most / int(liked.sum())
    firsts = liked.arg_true().filter(events["item_id"].filter(liked).is_first_distinct())
    parts = to_leader(events.filter(kept.scatter(firsts, True)))
    if not parts:
        return None
    events = pl.concat(parts)
    return without_features(
        replace(share, users=events.select("user_id").unique(), events=events), trust_order
    )


def start_followers(data: Interactions, allow_mlp: bool, run: Run) -> Interactions:
    """For the leader: have every process encode its share as this one is. Gives it with everyone's totals."""
    replace(run, alone=False).from_leader(_Start(data.schema, allow_mlp))
    return with_totals(data, run)


def with_totals(share: Interactions, run: Run) -> Interactions:
    of_share = replace(share, totals=None).everyone
    users, events, choices, weight = summed_array(np.array(of_share[:4]), run.device)
    counts = summed_array(of_share.item_user_counts, run.device).astype(np.int64)
    return replace(share, totals=Totals(int(users), int(events), int(choices), weight, counts))


@dataclass(frozen=True)
class SharedTrainer:
    """The leader's handle on a trainer of which every process has one."""

    inner: Trainer

    def select(self, data: Interactions, held_out: HeldOut | None, run: Run) -> Fitted:
        held_out = held_out and HeldOut(replace(held_out.data, whole=None))
        return self._call("select", data, held_out, run)

    def refit(self, data: Interactions, run: Run) -> Fitted:
        return self._call("refit", data, None, run)

    def fit_on_earlier_events(self, data: Interactions, run: Run) -> Fitted:
        return self._call("fit_on_earlier_events", data, None, run)

    def _call(self, step: Step, data: Interactions, held_out: HeldOut | None, run: Run) -> Fitted:
        together = replace(run, alone=False)
        call = _Call(id(self), step, run.name, held_out, data.until, data.items["item_id"])
        fitted = _answer(self.inner, together.from_leader(call), replace(data, whole=None), together)
        assert fitted is not None
        return fitted


def follow(
    share: Dataset, trust_order: bool, new_trainer: Callable[[Interactions, bool], Trainer], run: Run
) -> object:
    """Join in the leader's work until it sends its result, which is returned.

    `new_trainer` is given the encoded share, and whether NeuMF may have an MLP branch.
    """
    trainers: dict[int, Trainer] = {}
    while isinstance(message := run.from_leader(object()), _Start | _Call):
        if isinstance(message, _Start):
            schema, allow_mlp = message
            data = Interactions.of(share, schema=without_context(schema), trust_order=trust_order)
            data = with_totals(with_context_of(data, schema, replace(run, name="context").rng()), run)
            continue
        if message.step == "select":
            trainers[message.trainer] = new_trainer(data, allow_mlp)
        _answer(
            trainers[message.trainer], message, _as_it_was(data, message), replace(run, name=message.stage)
        )
    return message


def _as_it_was(data: Interactions, call: _Call) -> Interactions | None:
    """None if this share has no events so early."""
    if call.until is None:
        return data
    listed = data.items["item_id"].is_in(call.item_ids.implode()).to_numpy()
    events = ~(data.timestamps >= call.until) & listed[data.item_indices]
    return data.with_only(events).of_items(listed) if events.any() else None


def _answer(trainer: Trainer, call: _Call, share: Interactions | None, run: Run) -> Fitted | None:
    """Where some process has no events, the leader fits alone."""
    if not all(from_everyone(share is not None)):
        share = share if distributed.is_leader() else None
        run = replace(run, alone=True)
    if share is None:
        return None
    if not run.alone:
        share = with_totals(share, run)
    arguments = (share, call.held_out, run) if call.step == "select" else (share, run)
    fitted: Fitted = getattr(trainer, call.step)(*arguments)
    return fitted
