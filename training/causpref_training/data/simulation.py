"""A simulated dining-out market, like the paper's, for the demo. Its true graph is `TRUE_EDGES`."""

import numpy as np
import polars as pl

from causpref.data.columns import Column
from causpref.data.dataset import Dataset

TRUE_EDGES = {
    ("dining_spend", "price"),
    ("age", "cuisine"),
    ("has_car", "parking"),
    ("has_children", "ambience"),
}
EXAMPLE_FEATURES: dict[str, object] = {"age": 31, "dining_spend": 260, "has_car": "yes"}

# cuisine: the age that likes it best
_CUISINES = {"barbecue": 24, "hotpot": 30, "sushi": 37, "noodles": 44, "seafood": 52, "dim sum": 62}
_AMBIENCES = {"family": 1.3, "lively": 0.0, "quiet": -0.9}  # the pull on someone with children
_PLACES = (
    "Lakeside",
    "Old Town",
    "Garden",
    "Harbour",
    "Riverbank",
    "Market",
    "Hilltop",
    "Station",
    "Orchard",
    "Bridge",
)
_HOUSES = ("House", "Kitchen", "Table", "Corner", "Room", "Hall", "Yard")


def dining_market(users: int = 3000, items: int = 600, seed: int = 0, visits: int = 8) -> Dataset:
    """Diners choose by price, cuisine, parking and ambience, and by a taste that no feature shows.

    Hotel spend follows dining spend and causes nothing; neither does the phone.
    """
    rng = np.random.default_rng(seed)
    diners, restaurants = _diners(users, rng), _restaurants(items, rng)
    wants, offers = _wants(diners, rng), _offers(restaurants, rng)
    lengths = 1 + rng.poisson(visits - 1, users).clip(max=items - 1)
    chosen = []
    for start in range(0, users, 1000):
        nearby = rng.permutation(items)[
            :3000
        ]  # a large market is chosen from in part, to keep the cost linear
        utility = wants[start : start + 1000] @ offers[nearby].T
        utility -= np.log(rng.standard_exponential(utility.shape, np.float32).clip(1e-30))
        most = lengths.max()
        best = np.argpartition(-utility, most - 1, axis=1)[:, :most]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(utility, best, 1), axis=1), 1)
        chosen.append(nearby[best][np.arange(most) < lengths[start : start + 1000, None]])
    who = np.repeat(np.arange(users), lengths)
    order = np.lexsort((rng.random(len(who)), who))
    events = {
        "user_id": diners["user_id"].gather(who),
        "item_id": restaurants["item_id"].gather(np.concatenate(chosen)[order]),
    }
    return Dataset(diners, restaurants, pl.DataFrame(events), _columns(diners), _columns(restaurants))


def _diners(count: int, rng: np.random.Generator) -> pl.DataFrame:
    wealth = rng.normal(size=count)
    return pl.DataFrame(
        {
            "user_id": [f"u{n}" for n in range(count)],
            "age": rng.triangular(18, 32, 75, count).round(),
            "dining_spend": (190 + 50 * wealth).clip(30).round(),
            "hotel_spend": (800 + 160 * (0.85 * wealth + 0.5 * rng.normal(size=count))).clip(0).round(),
            "has_car": np.where(rng.random(count) < 0.45, "yes", "no"),
            "has_children": np.where(rng.random(count) < 0.35, "yes", "no"),
            "phone": rng.choice(["android", "ios"], count),
        }
    )


def _restaurants(count: int, rng: np.random.Generator) -> pl.DataFrame:
    cuisine = rng.choice(list(_CUISINES), count)
    names = zip(rng.choice(_PLACES, count), cuisine, rng.choice(_HOUSES, count), strict=True)
    return pl.DataFrame(
        {
            "item_id": [f"r{n}" for n in range(count)],
            "name": [f"{place} {food.title()} {house}" for place, food, house in names],
            "cuisine": cuisine,
            "price": (55 * np.exp(0.3 * rng.normal(size=count))).round(),
            "rating": (4 + 0.35 * rng.normal(size=count)).clip(2.5, 5).round(1),
            "parking": np.where(rng.random(count) < 0.4, "yes", "no"),
            "ambience": rng.choice(list(_AMBIENCES), count),
        }
    )


def _wants(diners: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    age, spend = diners["age"].to_numpy(), diners["dining_spend"].to_numpy()
    fondness = 1.8 * np.exp(-(((age[:, None] - np.array(list(_CUISINES.values()))) / 11) ** 2))
    flags = [(diners[name] == "yes").to_numpy() for name in ("has_car", "has_children")]
    hidden = 0.6 * rng.normal(size=(len(age), 2))
    return np.column_stack([(spend - 190) / 50, fondness, *flags, hidden, np.ones(len(age))]).astype(
        np.float32
    )


def _offers(restaurants: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    dearness = np.log(restaurants["price"].to_numpy() / 55) / 0.3
    cuisine = restaurants["cuisine"].to_numpy()[:, None] == np.array(list(_CUISINES))
    parking = 1.4 * (restaurants["parking"] == "yes").to_numpy()
    ambience = restaurants["ambience"].replace_strict(_AMBIENCES).to_numpy()
    hidden = rng.normal(size=(len(dearness), 3))
    appeal = 1.2 * restaurants["rating"].to_numpy() - 0.55 * dearness**2 + 0.3 * hidden[:, 2]
    return np.column_stack([1.1 * dearness, cuisine, parking, ambience, hidden[:, :2], appeal]).astype(
        np.float32
    )


def _columns(table: pl.DataFrame) -> tuple[Column, ...]:
    return tuple(
        Column(
            name=name,
            type="number" if dtype.is_numeric() else "category",
            role="label" if name == "name" else "feature",
        )
        for name, dtype in list(table.schema.items())[1:]
    )
