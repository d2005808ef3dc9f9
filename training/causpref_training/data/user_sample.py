"""Training on a sample of the users, with the whole log beside it for whatever is counted by item."""

from dataclasses import replace

import numpy as np
import polars as pl

from causpref.arrays import Mask
from causpref.data.dataset import Dataset
from causpref_training.data.interactions import Interactions


def draw_users(
    dataset: Dataset, most: int, trust_order: bool, rng: np.random.Generator
) -> tuple[Dataset, Interactions | None]:
    """At most so many of the users who have a positive event and, if that leaves any out, the whole log.

    The log comes without features, so none is encoded for a user outside the sample.
    """
    if dataset.users.height <= most:
        return dataset, None
    whole = without_features(dataset, trust_order)
    if whole.user_count <= most:
        return dataset, None
    drawn = pl.col("user_id").is_in(
        whole.users["user_id"][rng.permutation(whole.user_count)[:most]].implode()
    )
    return replace(dataset, users=dataset.users.filter(drawn), events=dataset.events.filter(drawn)), whole


def without_features(dataset: Dataset, trust_order: bool = False) -> Interactions:
    events = dataset.events.drop(column.name for column in dataset.context_columns)
    bare = Dataset(
        dataset.users.select("user_id"), dataset.items.select("item_id"), events, rule=dataset.rule
    )
    return Interactions.of(bare, trust_order=trust_order)


def without_users(data: Interactions, users: Mask) -> Interactions:
    """Their events leave the item counts too, so that they can validate what is learned from the rest."""
    rest = data.among(~users)
    whole = data.whole
    if whole is None:
        return rest
    theirs = whole.users["user_id"].is_in(data.users["user_id"].filter(users).implode())
    return replace(rest, whole=whole.among(~theirs.to_numpy()))


def before(data: Interactions, moment: float) -> Interactions:
    """The log as it was then, without the items whose first liking or showing was yet to come."""
    early = data.with_only(~(data.timestamps >= moment))
    whole = data.whole and data.whole.with_only(~(data.whole.timestamps >= moment))
    listed = _is_in_log(whole or early) | ~_is_in_log(data.counted)
    return replace(early.of_items(listed), whole=whole and whole.of_items(listed), until=moment)


def _is_in_log(data: Interactions) -> Mask:
    """[items]: whether anyone chose it or was shown it."""
    showings = np.bincount(data.impressions.items, minlength=data.item_count)
    return (data.item_user_counts > 0) | (showings > 0)
