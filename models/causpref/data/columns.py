"""What a column of the users or items table holds, and what it is for."""

import re
from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

ColumnType = Literal["number", "category", "list"]
Role = Literal["feature", "filter", "label", "ignore"]
Value = float | str | list[str] | None  # a cleaned cell; None is missing

TASTE = "taste"  # the reserved name of the learned item factors
LABEL_NAMES = ("title", "name", "label")  # an item column with such a name is shown, not learned from
DTYPES: dict[ColumnType, pl.DataType] = {
    "number": pl.Float64(),
    "category": pl.String(),
    "list": pl.List(pl.String()),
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
    """One column. Free text, such as a title, has the type `category`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    type: ColumnType
    role: Role = "feature"
    minimum: float | None = None  # a number outside this range is missing
    maximum: float | None = None


def name_words(name: str) -> list[str]:
    """The lower-case words of a column name: `userID`, `User-ID` and `user id` have the same."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def names_a_code(name: str) -> bool:
    """Whether digits under this name tell things apart and measure nothing, as a postcode's do."""
    words = name_words(name)
    return bool(words) and words[-1] in _CODE_WORDS


def is_pattern(name: str) -> bool:
    """Whether Polars would take this name for a regular expression, so that no column can have it."""
    return name.startswith("^") and name.endswith("$")
