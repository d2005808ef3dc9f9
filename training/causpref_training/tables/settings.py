"""The part of `causpref.toml` that describes the data. Other top-level keys belong to the service."""

import codecs
import math
import tomllib
from typing import Annotated, Literal, Self

from charset_normalizer import from_bytes
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from causpref.data.columns import MAX_VECTOR_LENGTH, Axis, ColumnType, NumberFormat, Role
from causpref.errors import DataError, suggestion
from causpref.locations import Location

SETTINGS_FILE = "causpref.toml"
Kind = Literal["users", "items", "interactions"]
KINDS: tuple[Kind, ...] = ("users", "items", "interactions")
Mapped = str | Literal[False] | None  # a column's name; false: do not read one


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
    )


class FileSettings(_Section):
    """How one file is written. Whatever is left out is worked out from the file."""

    file: str | None = Field(None, repr=False)  # a path or a URL, of a file or a folder of parts
    url: str | None = Field(None, repr=False)  # of a database
    query: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = Field(None, pattern=r"^([\t !#-~]|::)$")
    quotes: bool = True
    header: tuple[str, ...] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    exported: Literal[1, 2, 3] | None = None  # the version of the export format that wrote the file

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError('use an encoding such as "utf-8", "cp1251" or "shift_jis"') from None
        return name and codecs.lookup(name).name

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.url is not None and self.query is None:
            raise ValueError("a url names a database and needs a query; a file's URL goes under file")
        if self.query is not None and self.url is None:
            raise ValueError('a query needs a url, such as "postgresql://reader@host/shop"')
        if self.file is not None and self.query is not None:
            raise ValueError("give either a file or a query")
        return self

    def for_another_file(self) -> Self:
        """The same columns, without what was said about the form of one particular file."""
        return self.model_copy(update=dict(FileSettings()))


class ColumnSettings(_Section):
    source: str | None = Field(None, alias="from")
    type: ColumnType | None = None
    role: Role | None = None
    minimum: float | None = None
    maximum: float | None = None
    length: int | None = Field(None, ge=1, le=MAX_VECTOR_LENGTH)
    axis: Axis | None = None
    format: NumberFormat | None = None
    missing: tuple[str, ...] = ()
    separator: str | None = Field(None, min_length=1)

    @property
    def has_range(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.has_range and (self.type not in (None, "number") or self.separator):
            raise ValueError("only a number has a minimum or a maximum")
        if self.axis and (self.type not in (None, "number") or self.separator):
            raise ValueError("only a number has an axis")
        if self.format and (self.type not in (None, "number") or self.separator):
            raise ValueError('only a number has a format; a date has type = "number"')
        if self.length and self.type != "vector":
            raise ValueError('only a column with type = "vector" has a length')
        if self.separator and self.type not in (None, "list"):
            raise ValueError("only a list has a separator")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("the minimum must not be above the maximum")
        return self


class ListSettings(FileSettings):
    """A side table of id and value."""

    id: str | None = None
    value: str | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.file is None and self.query is None:
            raise ValueError("a file is required, or a url and a query")
        return self


class EntitySettings(FileSettings):
    id: str | None = None
    columns: dict[str, ColumnSettings] = {}
    lists: dict[str, ListSettings] = {}


class ItemSettings(EntitySettings):
    hidden: Mapped = None


class EventSettings(FileSettings):
    user_id: str | None = None
    anonymous_id: str | None = None  # the column that stands in where the user id is missing
    guest_ids: tuple[str, ...] | None = None  # the user ids that mean missing
    item_id: str | None = None
    timestamp: Mapped = None
    position: Mapped = None
    rating: Mapped = None
    event: Mapped = None
    event_id: Mapped = None
    weight: Mapped = None
    basket_id: Mapped = None
    label: Mapped = None
    slot: Mapped = None
    value: Mapped = None
    recommendation_id: Mapped = None
    context: tuple[str, ...] = ()
    columns: dict[str, ColumnSettings] = {}  # of the context
    missing: tuple[str, ...] = ()


class DataSettings(_Section):
    model_config = ConfigDict(extra="ignore")

    min_rating: float | None = None
    positive_events: tuple[str, ...] | None = Field(None, min_length=1)
    events: dict[str, Annotated[float, Field(ge=-100, le=100)]] = {}  # weights by name
    users: EntitySettings = EntitySettings()
    items: ItemSettings = ItemSettings()
    interactions: EventSettings = EventSettings()


def load_settings(path: Location) -> DataSettings:
    try:
        return DataSettings.model_validate(tomllib.loads(settings_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise DataError(f'{path} is not valid TOML: {error}. Text needs quotes, as in a = "b".') from None
    except ValidationError as error:
        raise DataError(f"{path}: {_complaint(error.errors()[0])}") from None


def settings_text(path: Location) -> str:
    try:
        text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    if text is None:
        raise DataError(f"{path} is not UTF-8. Save it as UTF-8.")
    return str(text)


def _complaint(error: ErrorDetails) -> str:
    where = [str(part) for part in error["loc"]]
    if error["type"] == "extra_forbidden":
        sections: dict[str, type[_Section]] = {
            "users": EntitySettings,
            "items": ItemSettings,
            "interactions": EventSettings,
        }
        section = sections[where[0]]
        if len(where) > 2:
            section = ColumnSettings if where[1] == "columns" else ListSettings
        known = [field.alias or name for name, field in section.model_fields.items()]
        remedy = suggestion(where[-1], known)
        if isinstance(error["input"], dict) and len(where) == 2:
            remedy = f"A column is described under [{where[0]}.columns.NAME]."
        return f"{'.'.join(where)} is not a setting. {remedy}"
    remedies = {
        "tuple_type": 'write a list, such as ["a", "b"]',
        "model_type": f"write a section, such as [{'.'.join(where)}], with its settings below",
        "dict_type": f"write a section, such as [{'.'.join(where)}], with its settings below",
        "string_pattern_mismatch": 'use one character, such as ";" or "\\t", or "::"',
        "missing": "this is required",
    }
    return f"{'.'.join(where)}: {remedies.get(error['type'], error['msg'].removeprefix('Value error, '))}."
