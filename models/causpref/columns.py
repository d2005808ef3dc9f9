"""What a column of the users or items table holds, and what it is for."""

from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

ColumnType = Literal["number", "category", "list"]
Role = Literal["feature", "filter", "label", "ignore"]
Value = float | str | list[str] | None  # a cleaned cell; None is missing

TASTE = "taste"  # the reserved name of the learned item factors
DTYPES: dict[ColumnType, pl.DataType] = {
    "number": pl.Float64(),
    "category": pl.String(),
    "list": pl.List(pl.String()),
}


class Column(BaseModel):
    """One column. Free text, such as a title, has the type `category`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    type: ColumnType
    role: Role = "feature"
    minimum: float | None = None  # a number outside this range is missing
    maximum: float | None = None
