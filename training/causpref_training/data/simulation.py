"""Simulated dining-out markets, like the paper's. Their true graph is `TRUE_EDGES`.

`city_market`, the demo's, is `dining_market` with place and time.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from causpref.arrays import Floats, Rows
from causpref.data.columns import Column
from causpref.data.dataset import Dataset

TRUE_EDGES = {
    ("dining_spend", "price"),
    ("age", "cuisine"),
    ("has_car", "parking"),
    ("has_children", "ambience"),
}
EXAMPLE_FEATURES: dict[str, object] = {"age": 31, "dining_spend": 260, "has_car": "yes"}
CITY_FEATURES = EXAMPLE_FEATURES | {"latitude": 38.73, "longitude": -9.14}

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
_LANGUAGES = {"pt": 0.4, "en": 0.3, "es": 0.2, "fr": 0.1}  # each one's share of diners and of menus
_CENTRE = (38.73, -9.14)
_KM_A_DEGREE = (111.2, 86.7)
_START = 1_735_689_600  # 1 January 2025
_DAYS = 180
_LOGGED_DAYS = 60  # the last ones, for which `with_impressions` has lists
_LIST_LENGTH = 6
_CONSIDERED = 100  # a diner's nearest restaurants, and as many from anywhere
_RETURNS = 0.3  # the share of outings that go to a place that the diner knows
_GOES_ON = 0.3  # and that go on to a second place


def dining_market(users: int = 3000, items: int = 600, seed: int = 0, visits: int = 8) -> Dataset:
    """Diners choose by price, cuisine, parking and ambience, and by a taste that no feature shows.

    Hotel spend follows dining spend and causes nothing; neither does the phone.
    """
    rng = np.random.default_rng(seed)
    diners = _diners(users, rng)
    restaurants = _restaurants(items, rng)
    wants = _wants(diners, rng)
    offers = _offers(restaurants, rng)
    lengths = 1 + rng.poisson(visits - 1, users).clip(max=items - 1)
    chosen = []
    for start in range(0, users, 1000):
        # A large market is chosen from in part, to keep the cost linear.
        nearby = rng.permutation(items)[:3000]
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


def city_market(users: int = 3000, items: int = 600, seed: int = 0, visits: float = 6) -> Dataset:
    """Diners also choose what is near, in fashion and in their language, over half a year.

    They make `visits` outings on average. Some return to a place that they know, and some go on, within the
    half hour that makes a basket, to one of the two places next door.
    """
    rng = np.random.default_rng(seed)
    spread = 2.5 * (items / 600) ** 0.25  # km; a larger city is both wider and denser
    homes = rng.normal(0, spread, (users, 2))
    sites = rng.normal(0, spread, (items, 2))
    diners = _in_city(_diners(users, rng), "language", homes, rng)
    restaurants = _in_city(_restaurants(items, rng), "menu_language", sites, rng)
    wants = _wants(diners, rng)
    offers = _offers(restaurants, rng)
    tree = KDTree(sites)
    speaks, reads = (
        names.replace_strict(list(_LANGUAGES), range(len(_LANGUAGES))).to_numpy()
        for names in (diners["language"], restaurants["menu_language"])
    )
    peaks = rng.uniform(0, _DAYS, items)
    heights = rng.exponential(1.0, items).clip(max=3)
    who, days = _outings(users, visits, rng)
    chosen: Rows = np.empty(len(who), np.int64)
    for start in range(0, users, 1000):
        some = slice(start, start + 1000)
        outings = slice(*who.searchsorted([start, start + 1000]))
        nearest = tree.query(homes[some], [*range(1, min(_CONSIDERED, items) + 1)])[1]
        known = np.hstack([nearest, rng.integers(items, size=np.shape(nearest))])  # [diners, considered]
        liking = np.einsum("uf,uif->ui", wants[some], offers[known])
        liking += 1.2 * (speaks[some, None] == reads[known])
        liking -= 1.2 * np.log(0.3 + np.linalg.norm(homes[some, None] - sites[known], axis=2))
        known = known[who[outings] - start]  # [outings, considered]
        liking = liking[who[outings] - start]
        fashion = heights[known] * np.exp(-(((days[outings, None] - peaks[known]) / 15) ** 2))
        best = (liking + fashion + rng.gumbel(size=known.shape)).argmax(1)
        chosen[outings] = known[np.arange(len(known)), best]
    chosen = _with_returns(who, chosen, rng)
    on = np.flatnonzero(rng.random(len(who)) < _GOES_ON * (items > 2))
    next_door = np.asarray(tree.query(sites[chosen[on]], [2, 3])[1])
    events = pl.DataFrame(
        {
            "user_id": diners["user_id"].gather(np.r_[who, who[on]]),
            "item_id": restaurants["item_id"].gather(np.r_[chosen, next_door[np.arange(len(on)), on % 2]]),
            "timestamp": (_START + 86_400 * np.r_[days, days[on] + 25 / 1440]).round(),
        }
    ).sort("timestamp", maintain_order=True)
    return Dataset(diners, restaurants, events, _columns(diners), _columns(restaurants))


def with_impressions(market: Dataset, seed: int = 0) -> Dataset:
    """A `city_market` whose site has logged its lists for the last two months.

    Half of the visits then follow a list, by a minute, and its top slots are taken most. Its other
    restaurants are drawn at random, so what was shown confounds nothing.
    """
    rng = np.random.default_rng(seed)
    visits = market.events.with_columns(event=pl.lit("visit"))
    recent = visits.filter(pl.col("timestamp") > _START + 86_400 * (_DAYS - _LOGGED_DAYS))
    listed = recent.filter(rng.random(recent.height) < 0.5)
    slots = np.arange(1, _LIST_LENGTH + 1)
    taken_slot = rng.choice(slots, listed.height, p=(1 / slots) / (1 / slots).sum())
    taken = listed["item_id"].replace_strict(market.items["item_id"], range(market.items.height)).to_numpy()
    shown = rng.integers(market.items.height, size=(listed.height, _LIST_LENGTH))
    shown[np.arange(listed.height), taken_slot - 1] = taken
    impressions = listed[np.repeat(np.arange(listed.height), _LIST_LENGTH)].with_columns(
        item_id=market.items["item_id"].gather(shown.ravel()),
        timestamp=pl.col("timestamp") - 60,
        event=pl.lit("impression"),
        slot=pl.Series(np.tile(slots, listed.height)),
    )
    events = pl.concat([impressions, visits], how="diagonal").sort("timestamp", maintain_order=True)
    return replace(market, events=events)


def _in_city(table: pl.DataFrame, language: str, km: Floats, rng: np.random.Generator) -> pl.DataFrame:
    latitude, longitude = (km / _KM_A_DEGREE + _CENTRE).round(5).T
    spoken = pl.Series(language, rng.choice(list(_LANGUAGES), len(km), p=list(_LANGUAGES.values())))
    return table.with_columns(spoken, latitude=latitude, longitude=longitude)


def _outings(users: int, visits: float, rng: np.random.Generator) -> tuple[Rows, Floats]:
    """Who goes out, and on which evening; diner by diner, in time order. New diners keep arriving."""
    who = np.repeat(np.arange(users), 1 + rng.poisson(visits - 1, users))
    arrivals = rng.uniform(-_DAYS / 2, _DAYS, users).clip(0)[who]
    days = np.floor(rng.uniform(arrivals, np.minimum(arrivals + _DAYS / 2, _DAYS)))
    days += rng.uniform(18, 22, len(who)) / 24
    return who, days[np.lexsort((days, who))]


def _with_returns(who: Rows, chosen: Rows, rng: np.random.Generator) -> Rows:
    """Some outings go where an earlier one of the same diner's went."""
    outings = np.arange(len(who))
    firsts = who.searchsorted(who)
    earlier = firsts + (rng.random(len(who)) * (outings - firsts)).astype(np.int64)
    source = np.where(rng.random(len(who)) < _RETURNS, earlier, outings)
    while (source[source] != source).any():
        source = source[source]
    return chosen[source]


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
    age = diners["age"].to_numpy()
    spend = diners["dining_spend"].to_numpy()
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
