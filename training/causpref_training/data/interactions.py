"""A data set as arrays: who the users are, what the items are, and who chose what."""

import hashlib
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Mask, Rows
from causpref.data.blanks import with_blanks
from causpref.data.columns import TASTE
from causpref.data.dataset import Dataset
from causpref.data.encoding import CategoryEncoding, encode
from causpref.data.schema import Schema
from causpref.errors import DataError, suggestion
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.features import fit_blanks, fit_categories, fit_encodings
from causpref_training.data.impressions import (
    MOSTLY_SHOWN,
    OUTCOME_SECONDS,
    DailyShowings,
    Impressions,
    showings,
    shown_share,
)
from causpref_training.data.ordering import unsorted
from causpref_training.data.rejections import Rejections, likings_and_rejections, standing_weights
from causpref_training.data.sparse_profiles import SparseProfiles

MOST_USER_VALUES = 256  # categories of one feature; the rest are rare
MOST_ITEM_VALUES = 1000
MOST_NAMED_VALUES = 32  # of those, how many are columns of V
_BASKET_SECONDS = 1800
_LEAST_IN_ENVIRONMENT = 10  # users
_MOST_TAKEN = 0.9  # of the showings. With more, the log does not record what was passed over


class Totals(NamedTuple):
    users: int
    events: int
    choices: int  # distinct pairs of a user and an item
    weight: float  # of the events
    item_user_counts: Rows


@dataclass(frozen=True)
class Interactions:
    """The positive events and the users who have any, with negative events and impressions set apart."""

    schema: Schema
    users: pl.DataFrame
    items: pl.DataFrame  # in the order of their ids
    profiles: SparseProfiles  # [profiles, U]: one for users with the same features, context and environment
    environments: Rows  # [profiles]; -1 where missing or rare
    profile_of_user: Rows  # in the context of their first event
    named: Floats  # [items, V without taste]
    starts: Rows  # [users + 1]: user u has the events starts[u]:starts[u + 1], oldest first
    item_indices: Rows  # [events]
    timestamps: Floats  # [events]: seconds since 1970; NaN where there is none
    weights: Floats  # [events]
    baskets: Rows  # [events]: a number for each basket; -1 where that is not known
    context: pl.DataFrame  # [events]: the columns that describe the moment
    rejections: Rejections
    impressions: Impressions
    has_labels: bool  # whether impressions are logged as labels of 0, so that a label of 1 is a showing too
    # [users, items], rows summing to 1 or empty: the choices expected from distance, matches and popularity.
    exposure: sparse.csr_array | None = None
    barred_edges: frozenset[tuple[str, str]] = frozenset()  # (user feature, item node) to leave apart
    profile_in_context: Rows | None = None  # [events], once the schema has context
    whole: "Interactions | None" = None  # where these users are a sample: everyone's events, without features
    totals: Totals | None = None  # where these users are one process's share: those of all the shares
    until: float | None = None  # where the log is cut short: the time of the first event left out

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        environment: str | None = None,
        curves: bool = True,
        schema: Schema | None = None,
        trust_order: bool = True,
    ) -> "Interactions":
        """The encodings are fitted to these users and items, unless a `schema` gives them.

        Without `trust_order`, events that are merely sorted by item id are shuffled.
        """
        weights = standing_weights(dataset)
        liked, rejected = likings_and_rejections(dataset.events, weights)
        events = dataset.events.filter(liked)
        negatives = dataset.events.filter(rejected)
        if events.is_empty():
            cause = f"none of its {dataset.events.height} events is positive: {dataset.rule}"
            remedy = "Lower min_rating or widen positive_events." if dataset.events.height else "Import some."
            raise DataError(
                f"There is nothing to learn from: {cause if dataset.events.height else 'no events'}. {remedy}"
            )
        users = dataset.users.sort("user_id")
        items = dataset.items.sort("item_id")
        user_rows = rows_of(events["user_id"], users["user_id"])
        item_rows = rows_of(events["item_id"], items["item_id"])
        active = np.bincount(user_rows, minlength=users.height) > 0
        users = users.filter(active)
        user_rows = (active.cumsum() - 1)[user_rows]
        schema = schema or _fit_schema(dataset, users, environment, curves)
        profiles, environments, profile_of_user = _profiles(schema, users)
        starts = np.r_[0, np.bincount(user_rows, minlength=users.height).cumsum()]
        # A stable argsort, several times as fast.
        order = np.sort(user_rows * events.height + np.arange(events.height)) % events.height
        timestamps = _timestamps(events)[order]
        if not (trust_order or ("position" in events.columns and events["position"].count())):
            order = order[unsorted(user_rows[order], timestamps, item_rows[order], items["item_id"])]
        return cls(
            schema=schema,
            users=users,
            items=items,
            profiles=profiles,
            environments=environments,
            profile_of_user=profile_of_user,
            named=encode(schema.items, items, schema.named_widths),
            starts=starts,
            item_indices=item_rows[order],
            timestamps=timestamps,
            weights=weights.filter(liked).to_numpy().astype(np.float32)[order],
            baskets=_baskets(events, order, user_rows[order], timestamps),
            context=events.select(pl.exclude(dataset.event_fields).gather(order)),
            rejections=Rejections(
                rows_of(negatives["user_id"], users["user_id"]),
                rows_of(negatives["item_id"], items["item_id"]),
                -weights.filter(rejected).to_numpy(),
                _timestamps(negatives),
            ),
            impressions=_impressions(dataset, liked, order, users["user_id"], items["item_id"]),
            has_labels="weight" in dataset.events.columns and bool((dataset.events["weight"] == 0).any()),
        )

    @property
    def user_count(self) -> int:
        return len(self.profile_of_user)

    @property
    def item_count(self) -> int:
        return self.items.height

    @property
    def counted(self) -> "Interactions":
        """The log that items' counts come from."""
        return self.whole or self

    @cached_property
    def lengths(self) -> Rows:
        return np.diff(self.starts)

    @cached_property
    def user_of_event(self) -> Rows:
        return np.repeat(np.arange(self.user_count), self.lengths)

    @cached_property
    def profile_of_event(self) -> Rows:
        in_context = self.profile_in_context
        return np.repeat(self.profile_of_user, self.lengths) if in_context is None else in_context

    @cached_property
    def usual_weight(self) -> float:
        return (
            self.totals.weight / self.totals.events
            if self.totals
            else float(self.weights.mean(dtype=np.float64))
        )

    @cached_property
    def everyone(self) -> Totals:
        """Of these users and of any other processes'."""
        weight = float(self.weights.sum(dtype=np.float64))
        return self.totals or Totals(
            self.user_count, len(self.weights), self.choices.nnz, weight, self.item_user_counts
        )

    @cached_property
    def choices(self) -> sparse.csr_array:
        """[users, items], sparse: 1 where a user chose an item, however often."""
        ones = np.ones(len(self.item_indices), np.float32)
        matrix = sparse.csr_array(
            (ones, self.item_indices.copy(), self.starts.copy()), (self.user_count, self.item_count)
        )
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix

    @cached_property
    def item_user_counts(self) -> Rows:
        """[items]: how many users chose each."""
        if self.totals:
            return self.totals.item_user_counts
        return np.bincount(self.choices.indices, minlength=self.item_count)

    @cached_property
    def repeat_share(self) -> float:
        """Of the events, those on an item that the user had chosen before."""
        return 1 - self.choices.nnz / len(self.item_indices)

    @cached_property
    def is_timed(self) -> bool:
        """Whether most events have a time, and the times tell enough of them apart to validate by."""
        times = self.timestamps[np.isfinite(self.timestamps)]
        return (
            2 * len(times) > len(self.timestamps)
            and len(np.unique(np.quantile(times, [0.1, 0.4, 0.7, 0.9], method="lower"))) > 2
        )

    @cached_property
    def daily_showings(self) -> DailyShowings:
        """A liking came of a showing if it is its outcome, or soon followed that on the same item."""
        showing_of_event = np.full(len(self.item_indices), -1)
        if not self.impressions.size:
            return DailyShowings(self.impressions, showing_of_event)
        merged, indices = self.impressions.daily()
        taken = self.impressions.taken
        showing_of_event[self.impressions.outcomes[taken]] = indices[taken]
        pairs = self.user_of_event * self.item_count + self.item_indices
        order = np.argsort(pairs, kind="stable")
        is_outcome = showing_of_event[order] >= 0
        latest_outcome = np.empty_like(order)
        latest_outcome[order] = order[np.maximum.accumulate(np.arange(len(order)) * is_outcome)]
        is_late = self.timestamps - self.timestamps[latest_outcome] > OUTCOME_SECONDS
        follows = (pairs[latest_outcome] == pairs) & ~is_late
        return DailyShowings(merged, np.where(follows, showing_of_event[latest_outcome], -1))

    @cached_property
    def was_shown(self) -> Mask:
        """[events]: the likings that came of a showing."""
        return self.daily_showings.of_event >= 0

    @cached_property
    def was_unlogged(self) -> Mask:
        """[events]: the likings from before impressions were logged, which may or may not have been shown.

        Without a time, those are the likings of users who have no impression.
        """
        shown = self.impressions
        has_impressions = np.bincount(shown.users[shown.users >= 0], minlength=self.user_count) > 0
        began = np.fmin.reduce(shown.timestamps, initial=np.inf)
        is_early = np.where(
            np.isnan(self.timestamps), ~has_impressions[self.user_of_event], self.timestamps < began
        )
        return is_early & ~self.was_shown

    @property
    def liking_counts(self) -> tuple[int, int, int]:
        """For `shown_share`: the shown likings, the unlogged ones, and all."""
        if not self.impressions.size:
            return 0, len(self.item_indices), len(self.item_indices)
        return int(self.was_shown.sum()), int(self.was_unlogged.sum()), len(self.item_indices)

    @property
    def is_mostly_shown(self) -> bool:
        return shown_share(*self.liking_counts) > MOSTLY_SHOWN

    def events_of(self, user: int) -> Rows:
        return self.item_indices[self.starts[user] : self.starts[user + 1]]

    def in_first_context(self, user: int) -> Rows:
        """The items that the user chose in the context of their first event."""
        profiles = self.profile_of_event[self.starts[user] : self.starts[user + 1]]
        items: Rows = self.events_of(user)[profiles == profiles[0]]
        return items

    def features_of(self, user: int, event: int | None = None) -> dict[str, object]:
        """As a request would send them, with the context of this event or else of the user's first."""
        features = {
            name: value for name, value in self.users.row(user, named=True).items() if name != "user_id"
        }
        if self.schema.context_columns:
            features |= self.context.row(int(self.starts[user]) if event is None else event, named=True)
        return features

    def among(self, users: Mask) -> "Interactions":
        """These users and their events alone, with the same schema and catalogue.

        The rejections and impressions of people who have no positive event stay, whoever is chosen.
        """
        impressions = self.impressions.at(np.r_[users, True][self.impressions.users])
        return self._with_only(np.repeat(users, self.lengths), impressions)

    def with_only(self, events: Mask) -> "Interactions":
        """These events alone, the users who have any of them, and what those had rejected by then.

        What anyone had passed over by then stays too, including the users who now have no event.
        """
        last = np.fmax.reduce(self.timestamps[events], initial=np.nan)
        return self._with_only(events, self.impressions.at(~(self.impressions.timestamps > last)))

    def _with_only(self, events: Mask, impressions: Impressions) -> "Interactions":
        lengths = np.bincount(self.user_of_event[events], minlength=self.user_count)
        users = lengths > 0
        used = np.bincount(profile_of_event := self.profile_of_event[events]) > 0
        profiles = np.flatnonzero(used)
        profile_of_event = (used.cumsum() - 1)[profile_of_event]
        starts = np.r_[0, lengths[users].cumsum()]
        later = self.rejections.timestamps > np.fmax.reduce(self.timestamps[events], initial=np.nan)
        return replace(
            self,
            users=self.users.filter(pl.Series(users)),
            profiles=self.profiles[profiles],
            environments=self.environments[profiles],
            profile_of_user=profile_of_event[starts[:-1]],
            profile_in_context=None if self.profile_in_context is None else profile_of_event,
            rejections=self.rejections.at(~later).of_users(users),
            impressions=impressions.with_only(events, users),
            starts=starts,
            item_indices=self.item_indices[events],
            timestamps=self.timestamps[events],
            weights=self.weights[events],
            baskets=self.baskets[events],
            context=self.context.filter(events) if self.context.width else self.context,
            exposure=None if self.exposure is None else self.exposure[np.flatnonzero(users)],
            totals=None,
        )

    def of_items(self, items: Mask) -> "Interactions":
        """With only these items in the catalogue. They include all that were chosen."""
        exposure = self.exposure
        if exposure is not None:
            exposure = exposure[:, np.flatnonzero(items)]
            exposure = sparse.csr_array(exposure / exposure.sum(1).clip(1e-12)[:, None])
        indices = (items.cumsum() - 1)[self.item_indices]
        return replace(
            self,
            items=self.items.filter(items),
            named=self.named[items],
            item_indices=indices,
            rejections=self.rejections.of_items(items),
            impressions=self.impressions.of_items(items),
            exposure=exposure,
            totals=None,
        )

    def without_coordinates(self, theirs: tuple[str, ...], its: tuple[str, ...]) -> "Interactions":
        """With these user and item columns left to the distance term."""
        old = self.schema
        kept = [n for n, encoding in enumerate(old.items) if encoding.name not in its]
        schema = Schema(
            **dict(old)
            | {
                "users": [encoding for encoding in old.users if encoding.name not in theirs],
                "coordinates": [
                    encoding for name in theirs for encoding in old.users if encoding.name == name
                ],
                "items": [old.items[n] for n in kept],
                "named_widths": [old.named_widths[n] for n in kept],
            }
        )
        profiles, environments, profile_of_user = _profiles(schema, self.users)
        named = encode(schema.items, self.items, schema.named_widths)
        return replace(
            self,
            schema=schema,
            profiles=profiles,
            environments=environments,
            profile_of_user=profile_of_user,
            named=named,
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.schema.model_dump_json().encode())
        slots = self.profiles.slots
        sides = (slots.indptr, slots.indices, slots.data, self.environments, self.profile_of_user, self.named)
        events = (
            self.starts,
            self.item_indices,
            self.timestamps,
            self.weights,
            self.baskets,
            *self.rejections,
            *self.impressions,
        )
        for array in (*sides, *events, *(column.hash().to_numpy() for column in self.context)):
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


def rows_of(ids: pl.Series, among: pl.Series) -> Rows:
    """Where each id stands in `among`; -1 if it is not there."""
    numbered = among.to_frame("id").with_row_index()
    found = ids.to_frame("id").join(numbered, on="id", how="left", maintain_order="left")
    return found["index"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)


def _impressions(
    dataset: Dataset, liked: pl.Series, order: Rows, user_ids: pl.Series, item_ids: pl.Series
) -> Impressions:
    """`order` puts the liked rows of the dataset in the order of the events of `Interactions`."""
    found = showings(dataset, liked)
    if found["outcome"].count() >= _MOST_TAKEN * found.height:
        return Impressions.none()
    shown = dataset.events[found["row"]]
    event_of_row = np.full(dataset.events.height + 1, -1)
    event_of_row[liked.arg_true().to_numpy()[order]] = np.arange(len(order))
    slots = contexts = np.zeros(shown.height, np.int64)
    if "slot" in dataset.event_fields:
        slots = shown["slot"].cast(pl.Int64).fill_null(0).to_numpy()
    if dataset.context_columns:
        hashes = shown.select(column.name for column in dataset.context_columns).hash_rows()
        contexts = hashes.rank("dense").cast(pl.Int64).to_numpy()
    impressions = Impressions(
        viewers=rows_of(shown["user_id"], dataset.users["user_id"].sort()),
        users=rows_of(shown["user_id"], user_ids),
        items=rows_of(shown["item_id"], item_ids),
        timestamps=_timestamps(shown),
        slots=slots,
        contexts=contexts,
        outcomes=event_of_row[found["outcome"].fill_null(-1).to_numpy()],
    )
    return impressions.at(np.argsort(impressions.viewers, kind="stable"))


def _timestamps(events: pl.DataFrame) -> Floats:
    times = events.get_column("timestamp", default=pl.repeat(None, events.height, eager=True))
    seconds = times.cast(pl.Float64).to_numpy()
    now = time.time()
    # A future time becomes the latest real one, which unlike `now` is the same in every run.
    return seconds.clip(max=seconds[seconds <= now].max() if (seconds <= now).any() else now // DAY * DAY)


def _baskets(events: pl.DataFrame, order: Rows, users: Rows, timestamps: Floats) -> Rows:
    """By `basket_id`, and otherwise a user's events that lie within half an hour of each other."""
    opens = np.r_[True, (users[1:] != users[:-1]) | ~(np.abs(np.diff(timestamps)) <= _BASKET_SECONDS)]
    baskets = np.where(np.isnan(timestamps), -1, opens.cumsum() - 1)
    if "basket_id" not in events.columns or not events["basket_id"].count():
        return baskets
    ids = pl.DataFrame({"user": users, "id": events["basket_id"].gather(order)})
    named = ids.select(pl.struct("user", "id").rank("dense")).to_series().to_numpy()
    return np.where(ids["id"].is_null().to_numpy(), baskets, named + baskets.max())


def _fit_schema(dataset: Dataset, users: pl.DataFrame, environment: str | None, curves: bool) -> Schema:
    if any(column.name == TASTE and column.role == "feature" for column in dataset.item_columns):
        raise DataError(
            f"The item feature name {TASTE!r} is reserved for the learned factors. Rename the column."
        )
    learned = [column for column in dataset.user_columns if column.name != environment]
    items = fit_encodings(
        dataset.items, dataset.item_columns, MOST_ITEM_VALUES if curves else MOST_NAMED_VALUES, curves
    )
    given = fit_encodings(users, learned, MOST_USER_VALUES, curves)
    names = tuple(encoding.name for encoding in given)
    blanks = fit_blanks(users, names, MOST_USER_VALUES) if curves else None
    return Schema(
        user_columns=dataset.user_columns,
        item_columns=dataset.item_columns,
        users=(*given, *filter(None, [blanks])),
        blanks=names if blanks else (),
        items=tuple(items),
        named_widths=tuple(min(encoding.width, MOST_NAMED_VALUES) for encoding in items),
        environment=None if environment is None else _fit_environment(dataset, users, environment),
    )


def _fit_environment(dataset: Dataset, users: pl.DataFrame, name: str) -> CategoryEncoding:
    types = {column.name: column.type for column in dataset.user_columns}
    if name not in types:
        raise DataError(
            f"The environment {name!r} is not a column of the users table. {suggestion(name, types)}"
        )
    if types[name] != "category":
        raise DataError(
            f"The environment {name!r} is a {types[name]}. Set its type to category in causpref.toml."
        )
    encoding = fit_categories(users.get_column(name), MOST_USER_VALUES, _LEAST_IN_ENVIRONMENT)
    if encoding is None:
        raise DataError(
            f"The environment {name!r} needs two values with {_LEAST_IN_ENVIRONMENT} active users each, "
            "so that effects can be compared. Choose a coarser column, or train without an environment."
        )
    return encoding


def _profiles(schema: Schema, users: pl.DataFrame) -> tuple[SparseProfiles, Rows, Rows]:
    names = [encoding.name for encoding in (*schema.given_users, schema.environment) if encoding is not None]
    keys = pl.DataFrame(
        {"": np.zeros(users.height)} | {str(n): users.get_column(name) for n, name in enumerate(names)}
    )
    first = keys.with_row_index().select(pl.col("index").min().over(keys.columns)).to_series().to_numpy()
    examples, profile_of_user = np.unique(first, return_inverse=True)
    table = with_blanks(schema.blanks, users[examples])
    environments = np.full(len(examples), -1)
    if schema.environment is not None:
        environments = schema.environment.code_all(table.get_column(schema.environment.name))
    return SparseProfiles.encode(schema.users, table), environments, profile_of_user
