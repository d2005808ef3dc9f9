"""Everything a model knows about columns: how each is cleaned and encoded, and where it lies."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from causpref.data.blanks import LEFT_BLANK
from causpref.data.cleaning import CLEANING_VERSION, shown_value
from causpref.data.columns import TASTE, Axis, Column, Value, place_node
from causpref.data.encoding import CategoryEncoding, Encoding, NumberEncoding, spans
from causpref.data.words import Vocabulary
from causpref.responses import FeatureInfo


class SequenceSettings(BaseModel):
    """The shape of a CaseQ network."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    unit: Literal["attention", "gru"] = "attention"
    width: int = Field(64, ge=4)  # d
    window: int = Field(64, ge=1)  # L: the latest events read
    units: int = Field(3, ge=1)  # K
    layers: int = Field(2, ge=1)  # D

    @property
    def gate_width(self) -> int:
        return self.width // 4


class TermSpec(BaseModel):
    """A term of the score beside NeuMF's. Its arrays are among the weights, under `terms.<name>`."""

    model_config = ConfigDict(frozen=True)

    kind: str
    user_columns: tuple[str, ...] = ()
    item_columns: tuple[str, ...] = ()
    settings: dict[str, Any] = {}

    @property
    def name(self) -> str:
        """Its kind, with its columns if it reads just one of the items', since a model may have many such."""
        if len(self.item_columns) != 1:
            return self.kind
        return f"{self.kind} of {' and '.join((*self.user_columns, *self.item_columns))}"


UserGroup = Literal["newcomers", "returning"]  # without a history, and with one


class Fallback(BaseModel):
    """A baseline that beat the model in validation, and is served instead: one signal of one term.

    That of a term which is the same for everyone replaces the whole model. Any other replaces only its term.
    """

    model_config = ConfigDict(frozen=True)

    term: str  # the name of one of the model's terms
    signal: str  # one of that term's `SLOPES`
    mid_visit: bool = True  # whether it is also served once a visit is under way


class Schema(BaseModel):
    """U is the `users` encodings side by side; V is the item nodes side by side, `taste` last."""

    model_config = ConfigDict(frozen=True)

    cleaning_version: int = CLEANING_VERSION
    user_columns: tuple[Column, ...]
    item_columns: tuple[Column, ...]
    users: tuple[Encoding, ...]
    items: tuple[Encoding, ...]
    named_widths: tuple[int, ...]  # how many leading columns of each item encoding are in V
    taste_width: int = 0
    blanks: tuple[str, ...] = ()  # the features whose blanks make up `left_blank`, if that is among `users`
    environment: CategoryEncoding | None = None
    sequence: SequenceSettings | None = None  # its columns are the last of an item's vector before its bias
    terms: tuple[TermSpec, ...] = ()
    fallbacks: dict[UserGroup, Fallback] = {}
    vocabulary: Vocabulary | None = None  # of the items
    coordinates: tuple[
        Encoding, ...
    ] = ()  # of a user's location: described and watched for drift, and not in U
    context_columns: tuple[Column, ...] = ()  # their encodings are the last of `users`
    clock: tuple[str, ...] = ()  # the context that a request's timestamp gives, whether a node or not

    @property
    def request_columns(self) -> tuple[Column, ...]:
        """What a request sends among `features`."""
        return (*self.user_columns, *self.context_columns)

    @property
    def request_names(self) -> list[str]:
        """Those, and the clock's, which are accepted whether or not they are nodes."""
        return list(dict.fromkeys([*(column.name for column in self.request_columns), *self.clock]))

    @property
    def user_encodings(self) -> tuple[Encoding, ...]:
        """Those that drift watches. The clock's are left out: the latest requests are never of all hours."""
        sent = (encoding for encoding in self.given_users if encoding.name not in self.clock)
        return (*sent, *self.coordinates, *filter(None, [self.environment]))

    @cached_property
    def given_users(self) -> tuple[Encoding, ...]:
        """The user features that a request can give."""
        return tuple(e for e in self.users if not (self.blanks and e.name == LEFT_BLANK))

    @cached_property
    def place_node(self) -> str:
        return place_node((*self.user_columns, *self.item_columns))

    @cached_property
    def user_widths(self) -> list[int]:
        return [encoding.width for encoding in self.users]

    @cached_property
    def item_nodes(self) -> list[str]:
        return [encoding.name for encoding in self.items] + [TASTE] * (self.taste_width > 0)

    @cached_property
    def via_nodes(self) -> list[str]:
        """What a parent can act through. A sequence model acts through taste, even if V has none."""
        return list(dict.fromkeys([*self.item_nodes, TASTE]))

    @cached_property
    def item_widths(self) -> list[int]:
        return [*self.named_widths, *[self.taste_width] * (self.taste_width > 0)]

    @cached_property
    def item_spans(self) -> list[slice]:
        return spans(self.item_widths)

    @cached_property
    def node_ids(self) -> list[str]:
        """The graph's nodes, in the order of the columns of [U|V]."""
        return [f"user.{e.name}" for e in self.users] + [f"item.{name}" for name in self.item_nodes]

    @property
    def environment_name(self) -> str | None:
        return self.environment.name if self.environment else None

    @cached_property
    def _vectors(self) -> dict[str, None]:
        return {encoding.name: None for encoding in self.users if encoding.kind == "vector"}

    @cached_property
    def _dates(self) -> list[Column]:
        return [column for column in self.request_columns if column.format == "date"]

    def shown(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        """A user's values as parents show them: a date as text, two coordinates as one, a vector as null."""
        for column in self._dates:
            values = {**values, column.name: shown_value(column, values.get(column.name))}
        if self._vectors:
            values = {**values, **self._vectors}
        if not self.coordinates:
            return values
        location: list[Any] = [values.get(encoding.name) for encoding in self.coordinates]
        return {self.place_node: location, **values}

    def describe_users(self) -> list[FeatureInfo]:
        encodings = (*self.given_users, *self.user_encodings)
        described = {info["name"]: info for info in _describe(self.request_columns, encodings)}
        for column in self.context_columns:
            described[column.name]["context"] = "timestamp" if column.name in self.clock else "request"
        for encoding, axis in zip(self.coordinates or (), get_args(Axis), strict=False):
            described[encoding.name]["axis"] = axis
        return list(described.values())

    def describe_items(self, columns: tuple[Column, ...]) -> list[FeatureInfo]:
        return _describe(columns, self.items)


def _describe(columns: tuple[Column, ...], encodings: tuple[Encoding, ...]) -> list[FeatureInfo]:
    by_name = {encoding.name: encoding for encoding in encodings}
    described = []
    for column in columns:
        info = FeatureInfo(name=column.name, type=column.type, role=column.role)
        encoding = by_name.get(column.name)
        if isinstance(encoding, NumberEncoding):
            info.update({"minimum": encoding.knots[0], "maximum": encoding.knots[-1]})
            info["median"] = encoding.median
        elif isinstance(encoding, CategoryEncoding):
            info["values"] = list(encoding.values)
        described.append(info)
    return described
