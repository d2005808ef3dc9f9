"""The shifts of the paper's section 4. Each divides the events into two groups, and says how to mix them."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.cluster.vq import kmeans, vq

from causpref.arrays import Mask, Rows
from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.data.encoding import encode
from causpref.errors import DataError, suggestion
from causpref_training.data.features import fit_encodings
from causpref_training.data.interactions import MOST_NAMED_VALUES
from causpref_training.evaluation.conditions import ShiftCondition
from causpref_training.evaluation.events import Events, Side

TEST_SHARE = 2 / 11
TAIL_SHARE = 0.25  # of all events: what the users or items of low degree hold between them
_CLUSTERED_EVENTS = 5000


@dataclass(frozen=True)
class Shift:
    second: Mask  # [events]: which are in the second group, the one that the test favours
    side: Side  # whether users or items define the groups
    training_share: float  # of the first group
    test_share: float
    description: str
    room_for: tuple[float, ...] = ()  # other training shares that must come out at the same size

    @property
    def is_total(self) -> bool:
        """Whether training sees nothing of the second group."""
        return self.training_share == 1 and self.test_share == 0


def make_shift(events: Events, condition: ShiftCondition, rng: np.random.Generator) -> Shift:
    side: Side = "item" if condition.shift.startswith("item") else "user"
    if condition.shift == "none":
        return Shift(np.zeros(len(events), bool), side, 1.0, 1.0, "Training and test are drawn alike.")
    if condition.shift == "region":
        return region_bias(events, condition, rng)
    if condition.shift.endswith("degree"):
        return degree_bias(events, side, condition.ratio)
    return feature_bias(events, side, condition)


def feature_bias(events: Events, side: Side, condition: ShiftCondition) -> Shift:
    """Two k-means clusters of the events, by their users' or items' features; the same for every seed."""
    table = events.table(side)
    rows = events.rows(side)
    rng = np.random.default_rng(0)
    features = encode(fit_encodings(table, events.columns(side), MOST_NAMED_VALUES, curves=False), table)
    sample = features[rng.permutation(rows)[:_CLUSTERED_EVENTS]].astype(np.float64)
    if not (sample != sample[0]).any():
        raise DataError(
            f"The {condition.shift} shift needs a {side} feature that varies, and there is none. "
            f"Add one to the {side}s table, or use --shift {side}-degree."
        )
    centroids, _ = kmeans(sample, 2, iter=10, rng=rng)
    clusters, _ = vq(features.astype(np.float64), centroids)
    second = clusters[rows] == 1
    ratio = condition.ratio
    return Shift(
        ~second if second.mean() > 0.5 else second,
        side,
        condition.training_share,
        1 - ratio,
        f"Two clusters of {side}s by their features. The larger has {condition.training_share:.0%} "
        f"of the training events and {1 - ratio:.0%} of the test events.",
        (1 - ratio, ratio) if condition.shift == "sweep" else (),
    )


def degree_bias(events: Events, side: Side, ratio: float) -> Shift:
    """Training keeps the data's own mixture; the test comes mainly from users or items with few events."""
    degrees = np.bincount(events.rows(side))[events.rows(side)]
    levels, counts = np.unique(degrees, return_counts=True)
    shares = counts.cumsum() / len(events)
    cut = int(np.abs(shares - TAIL_SHARE).argmin())
    if shares[cut] >= ratio:
        raise DataError(
            f"The {side}-degree shift needs {side}s with more and fewer events, but {shares[cut]:.0%} of the "
            f"events belong to {side}s with {levels[cut]} or fewer. Choose another shift."
        )
    description = (
        f"{side.title()}s with {levels[cut]} events or fewer have {shares[cut]:.0%} "
        f"of the training events and {ratio:.0%} of the test events."
    )
    return Shift(degrees <= levels[cut], side, 1 - float(shares[cut]), 1 - ratio, description)


def region_bias(events: Events, condition: ShiftCondition, rng: np.random.Generator) -> Shift:
    """The test has values of one column that training lacks: those named, or some drawn by the seed."""
    side, column, value = _find_column(events, condition.region or "")
    if condition.split == "transductive":
        raise DataError(f"A new region's {side}s are all new, so it cannot be transductive. Use `region`.")
    keys = _keys(events.table(side).get_column(column.name), column).gather(events.rows(side))
    present = keys.is_not_null().to_numpy()
    names, codes, counts = np.unique(keys.drop_nulls().to_numpy(), return_inverse=True, return_counts=True)
    if len(names) < 2:
        raise DataError(f"{column.name!r} has fewer than two values with events. Choose another --region.")
    if value is not None:
        chosen = _named(names.tolist(), column, value)
        what = f"is {value}"
    elif column.type == "number":
        chosen = _enough(np.arange(len(names))[::-1], counts)
        what = f"is {names[chosen[-1]]:g} or more"
    else:
        chosen = _enough(rng.permutation(len(names)), counts)
        what = "has values drawn by the seed"
    second = np.zeros(len(events), bool)
    second[present] = np.isin(codes, chosen)
    return Shift(
        second, side, 1.0, 0.0, f"Tested on {side}s whose {column.name} {what}; trained on the rest."
    )


def _find_column(events: Events, region: str) -> tuple[Side, Column, str | None]:
    sides: tuple[Side, ...] = ("item", "user")
    known = {column.name: (side, column) for side in sides for column in events.columns(side)}
    known |= {f"{side}.{column.name}": (side, column) for side in sides for column in events.columns(side)}
    if region in known:
        return *known[region], None
    for name in sorted(known, key=len, reverse=True):
        if region.startswith(f"{name}="):
            return *known[name], region[len(name) + 1 :]
    name = region.partition("=")[0]
    plain = {column.name for _, column in known.values()}
    raise DataError(f"--region {name!r} is not a column of the users or items. {suggestion(name, plain)}")


def _keys(values: pl.Series, column: Column) -> pl.Series:
    """One comparable value a row; of a list, the first."""
    if column.type == "number":
        return values
    texts = values.rename("key").list.first() if column.type == "list" else values
    return pl.Series([None if text is None else category_key(text) for text in texts], dtype=pl.String)


def _named(names: list[str | float], column: Column, value: str) -> Rows:
    spelled = [name if isinstance(name, str) else f"{name:.15g}" for name in names]
    if category_key(value) not in spelled:
        raise DataError(f"No event has {column.name} = {value!r}. {suggestion(value, spelled)}")
    return np.array([spelled.index(category_key(value))])


def _enough(order: Rows, counts: Rows) -> Rows:
    """The first few values of `order`, whose events come nearest to the test's share. One is always left."""
    shares = counts[order].cumsum()[:-1] / counts.sum()
    return order[: np.abs(np.log(shares / TEST_SHARE)).argmin() + 1]
