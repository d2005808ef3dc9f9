"""Simulated markets with a known graph, harder than the demo's."""

from dataclasses import replace

import numpy as np
import polars as pl

from causpref.arrays import Floats
from causpref.data.columns import Column
from causpref.data.dataset import Dataset

TANGLED_USER_EDGES = {
    ("n0", "size"),  # linear
    ("n1", "speed"),  # U-shaped: no linear correlation at all
    ("n2", "colour"),  # a step
    ("n3", "size"),  # a wave
    ("c0", "shape"),
    ("tags", "topics"),
}
TANGLED_ITEM_EDGES = {("size", "weight"), ("colour", "finish")}
DICE = frozenset({"dice_number", "dice_category", "dice_flag"})


def choose(users: pl.DataFrame, items: pl.DataFrame, utility: Floats, count: int, seed: int) -> Dataset:
    """Each user picks `count` items, with chances in proportion to exp(utility)."""
    noisy = utility + np.random.default_rng([seed, 1]).gumbel(size=utility.shape)
    picks = np.random.default_rng([seed, 2]).permuted(
        np.argpartition(-noisy, count, axis=1)[:, :count], axis=1
    )
    users = users.select(pl.format("u{}", pl.int_range(pl.len())).alias("user_id"), pl.all())
    items = items.select(pl.format("i{}", pl.int_range(pl.len())).alias("item_id"), pl.all())
    who = np.arange(users.height).repeat(count)
    events = pl.DataFrame([users["user_id"].gather(who), items["item_id"].gather(picks.ravel())])
    return Dataset(users, items, events, _columns(users), _columns(items))


def _columns(table: pl.DataFrame) -> tuple[Column, ...]:
    return tuple(
        Column(name=name, type="number" if t.is_numeric() else "list" if t.is_nested() else "category")
        for name, t in list(table.schema.items())[1:]
    )


def tangled_market(seed: int, users: int = 4000, items: int = 500) -> Dataset:
    """Thirty user features, of which six matter and four more merely follow those; two item → item edges."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(20, users))
    groups = rng.integers(4, size=(9, users))
    numbers[4:8] = 0.8 * numbers[:4] + 0.6 * numbers[4:8]
    tags = rng.random((users, 5)) < 0.4
    topics = rng.random((items, 5)) < 0.4
    people = {f"n{n}": values for n, values in enumerate(numbers)}
    people |= {f"c{n}": np.char.add("g", values.astype(str)) for n, values in enumerate(groups)}
    size, speed, age, charm = rng.normal(size=(4, items))
    colour = rng.integers(3, size=items)
    shape = rng.integers(4, size=items)
    things = {
        "weight": 0.8 * size + 0.6 * rng.normal(size=items),
        "finish": np.where(rng.random(items) < np.where(colour == 0, 0.85, 0.15), "gloss", "matt"),
        "size": size,
        "speed": speed,
        "age": age,
        "colour": np.array(["red", "green", "blue"])[colour],
        "shape": np.array(["round", "square", "flat", "long"])[shape],
    }
    utility = (
        np.outer(0.5 * numbers[0] + 0.4 * np.sin(2 * numbers[3]), size)
        + np.outer(0.3 * (numbers[1] ** 2 - 1).clip(max=3), speed)
        + np.outer(numbers[2] > 0.5, 1.2 * (colour == 0))
        + 0.9 * (groups[0][:, None] == shape)
        + 0.6 * tags.astype(float) @ topics.T
        + 0.5 * charm
    )
    user_table = pl.DataFrame(people).with_columns(tags=_lists(tags))
    return choose(user_table, pl.DataFrame(things).with_columns(topics=_lists(topics)), utility, 8, seed)


def _lists(flags: np.ndarray) -> pl.Series:
    return pl.Series([[f"t{n}" for n in np.flatnonzero(row)] or ["none"] for row in flags])


def shuffled(dataset: Dataset, seed: int) -> Dataset:
    """The same features, dealt out to other users, so that they cause nothing."""
    others = dataset.users[np.random.default_rng(seed).permutation(dataset.users.height)]
    return replace(dataset, users=others.with_columns(dataset.users["user_id"]))


def with_dice(dataset: Dataset, seed: int) -> Dataset:
    """The same data with the random columns `DICE` added to the users and to the items."""
    rng = np.random.default_rng([seed, 3])

    def rolled(table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            dice_number=rng.normal(size=table.height),
            dice_category=pl.Series(rng.choice(list("abcdef"), table.height)),
            dice_flag=pl.Series(rng.choice(["yes", "no"], table.height)),
        )

    users = rolled(dataset.users)
    items = rolled(dataset.items)
    added = _columns(users.select("user_id", *sorted(DICE)))
    return replace(
        dataset,
        users=users,
        items=items,
        user_columns=(*dataset.user_columns, *added),
        item_columns=(*dataset.item_columns, *added),
    )


def seasonal_market(seed: int, pulls: tuple[float, ...], users: int = 2400, items: int = 200) -> Dataset:
    """`income` moves `price` alike in every season; `advert` moves `sweet` by each season's pull."""
    rng = np.random.default_rng(seed)
    season = rng.integers(len(pulls), size=users)
    income, advert = rng.normal(size=(2, users))
    price, sweet, hot = rng.normal(size=(3, items))
    utility = np.outer(0.7 * income, price) + np.outer(np.array(pulls)[season] * advert, sweet)
    utility += np.outer(season == 0, hot)
    people = pl.DataFrame(
        {"season": np.char.add("s", season.astype(str)), "income": income, "advert": advert}
    )
    return choose(people, pl.DataFrame({"price": price, "sweet": sweet, "hot": hot}), utility, 6, seed)
