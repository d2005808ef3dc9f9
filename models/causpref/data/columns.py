"""What a column of the users or items table holds, and what it is for."""

import re
from collections.abc import Iterable
from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

ColumnType = Literal["number", "category", "list", "text", "vector"]
Axis = Literal["latitude", "longitude"]
NumberFormat = Literal["date"]
Role = Literal["feature", "filter", "label", "ignore"]
Value = float | str | list[str] | list[float] | None  # a cleaned cell; None is missing

TASTE = "taste"  # the reserved name of the learned item factors
LOCATION = "location"  # the node that a latitude and a longitude make
SHARED_WORDS = "shared_words"  # what a history or a basket acts through, for an item that few have chosen
LABEL_NAMES = ("title", "name", "label")  # an item column with such a name is shown, not learned from
DTYPES: dict[ColumnType, pl.DataType] = {
    "number": pl.Float64(),
    "category": pl.String(),
    "list": pl.List(pl.String()),
    "text": pl.String(),
    "vector": pl.List(pl.Float64()),
}
MAX_TEXT_LENGTH = 100_000  # characters
MAX_VECTOR_LENGTH = 4_096
_AXES: dict[str, Axis] = {
    "latitude": "latitude",
    "lat": "latitude",
    "longitude": "longitude",
    "lon": "longitude",
    "lng": "longitude",
}
_CODE_WORDS = frozenset(
    [
        "id",
        "uuid",
        "code",
        "zip",
        "zipcode",
        "zip5",
        "postcode",
        "postalcode",
        "postal",
        "pincode",
        "plz",
        "cep",
        "fips",
        "sku",
        "isbn",
        "isbn10",
        "isbn13",
        "ean",
        "upc",
        "gtin",
        "barcode",
        "phone",
        "telephone",
        "fax",
    ]
)


class Column(BaseModel):
    """One column. A label, such as a title, has the type `category`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    type: ColumnType
    role: Role = "feature"
    minimum: float | None = None  # a number outside this range is missing
    maximum: float | None = None
    length: int | None = None  # of a vector
    axis: Axis | None = None  # where the settings name it as one half of a place
    format: NumberFormat | None = None  # a date is stored as a number of years, and shown as a date


def name_words(name: str) -> list[str]:
    """The lower-case words of a column name: `userID`, `User-ID` and `user id` have the same."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def names_a_code(name: str) -> bool:
    """Whether digits under this name tell things apart and measure nothing, as a postcode's do."""
    words = name_words(name)
    return bool(words) and words[-1] in _CODE_WORDS


def named_axis(name: str) -> Axis | None:
    """The coordinate that a name such as `Latitude` or `store_lng` stands for."""
    words = name_words(name)
    return _AXES.get(words[-1]) if words else None


def place_columns(columns: Iterable[Column]) -> tuple[str, str] | None:
    """The names of the latitude and the longitude: as the settings say, or else the first pair so named."""
    numbers = [column for column in columns if column.type == "number" and column.role == "feature"]
    pairs: dict[tuple[str, ...] | None, dict[Axis, str]] = {None: {}}
    for column in numbers:
        if column.axis:
            pairs[None][column.axis] = column.name
        elif axis := named_axis(column.name):
            pairs.setdefault(tuple(name_words(column.name)[:-1]), {}).setdefault(axis, column.name)
    return next(((pair["latitude"], pair["longitude"]) for pair in pairs.values() if len(pair) == 2), None)


def place_node(columns: Iterable[Column]) -> str:
    """What the graph calls a latitude and a longitude, among these columns of users and items."""
    taken = {column.name for column in columns if column.role == "feature"}
    return next(name for name in (LOCATION, "coordinates", "latitude and longitude") if name not in taken)


def is_pattern(name: str) -> bool:
    """Whether Polars would take this name for a regular expression, so that no column can have it."""
    return name.startswith("^") and name.endswith("$")
