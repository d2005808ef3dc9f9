"""The shapes of requests. The limits on their sizes are settings, and live in `limits`."""

import dataclasses
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, WithJsonSchema

from causpref.query import MOST_BASKET, Event, Query, seconds
from causpref.steering import MOST_BOOST, MOST_BOOSTS, MOST_FIELDS, MOST_PINNED_RANK, MOST_PINS

MOST_WEIGHT = 1e15
MOST_PLACEMENT = 100
_QUERY_FIELDS = {field.name for field in dataclasses.fields(Query)}
SCALAR = [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]
SCALARS = {"type": "array", "items": {"anyOf": SCALAR}}
BOUND = {"anyOf": SCALAR[:2]}
OPERATORS = {
    "eq": {"anyOf": SCALAR},
    "in": SCALARS,
    "not_in": SCALARS,
    "all": SCALARS,
    "gte": BOUND,
    "lte": BOUND,
}


def as_id(raw: object) -> str:
    """Text, byte for byte. A JSON integer is taken as its digits."""
    if type(raw) is int:
        return str(raw)
    if type(raw) is not str:
        raise ValueError('An id is text or an integer; send one such as "r17".')
    if not raw or "\0" in raw:
        raise ValueError("An id cannot be empty or hold a NUL character; send another.")
    return raw


def as_seconds(raw: object) -> float | None:
    return None if raw is None else seconds(raw)


def as_filter(raw: object) -> object:
    """The catalogue checks the rest, since it knows the columns."""
    if not (raw is None or isinstance(raw, dict | list)):
        raise ValueError('Send a JSON object such as {"price": {"lte": 80}}, or a list of them.')
    return raw


def as_name(raw: object) -> object:
    if isinstance(raw, str) and "\0" in raw:
        raise ValueError("This cannot hold a NUL character; remove it.")
    return (raw.strip() or None) if isinstance(raw, str) else raw


Id = Annotated[
    str,
    BeforeValidator(as_id),
    WithJsonSchema({"anyOf": [{"type": "string", "minLength": 1}, {"type": "integer"}]}),
]
Ids = Annotated[list[Id], Field(fail_fast=True)]
Features = dict[str, Annotated[Any, WithJsonSchema({"anyOf": [*SCALAR, SCALARS, {"type": "null"}]})]]
Condition = Annotated[
    Any, WithJsonSchema({"type": "object", "properties": OPERATORS, "additionalProperties": False})
]
AllOf = dict[str, Condition]
Filter = Annotated[
    Any,
    PlainValidator(as_filter, json_schema_input_type=AllOf | list[AllOf] | None),
    Field(description="On items' current values. All conditions must hold; of a list of filters, any."),
]
Fields = Annotated[
    list[str] | None,
    Field(max_length=MOST_FIELDS, description="Item columns to return, under each item's `fields`."),
]
RecipeName = Literal["for-you", "discover", "bought-together", "buy-again", "feed", "rerank"]
K = Annotated[int, Field(ge=1, description="Exactly this many come back whenever this many are eligible.")]
Time = Annotated[
    float | None,
    BeforeValidator(as_seconds),
    WithJsonSchema(
        {"anyOf": [{"type": "number"}, {"type": "string", "format": "date-time"}, {"type": "null"}]}
    ),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class HistoryEvent(Body):
    item_id: Id
    timestamp: Time = Field(None, description="Seconds or milliseconds since 1970, or ISO 8601.")
    event: Annotated[str | None, BeforeValidator(as_name)] = None
    rating: float | None = None
    weight: float | None = Field(None, ge=-MOST_WEIGHT, le=MOST_WEIGHT, description="Such as a quantity.")


def as_entry(raw: object) -> str | Event:
    return Event(**HistoryEvent.model_validate(raw).__dict__) if isinstance(raw, dict) else as_id(raw)


Entry = Annotated[str | Event, PlainValidator(as_entry, json_schema_input_type=Id | HistoryEvent)]


class Near(Body):
    km: float
    latitude: float | None = Field(None, description="With `longitude`. Default: the user's location.")
    longitude: float | None = None


class Boost(Body):
    filter: Filter
    by: float = Field(
        ge=-MOST_BOOST, le=MOST_BOOST, description="Added to the scores of the items that pass."
    )


class Pin(Body):
    item_id: Id
    rank: int = Field(ge=1, le=MOST_PINNED_RANK)


Boosts = Annotated[list[Boost] | None, Field(max_length=MOST_BOOSTS)]
Pins = Annotated[
    list[Pin] | None,
    Field(max_length=MOST_PINS, description="Items put at a rank of the first page, if they are eligible."),
]
PlacementName = Annotated[
    Annotated[str, Field(max_length=MOST_PLACEMENT)] | None,
    BeforeValidator(as_name),
    Field(description="Where the list is shown, such as `home`. A stored placement brings its settings."),
]


class LayerBody(Body):
    """A body that gives some of a query's fields."""

    def layer(self) -> dict[str, Any]:
        """The fields of a `Query` that were sent, as `Recommender.query` takes them."""
        sent = {name: getattr(self, name) for name in self.model_fields_set & _QUERY_FIELDS}
        if sent.get("near"):
            sent["near"] = sent["near"].model_dump(exclude_none=True)
        for name in ("boost", "pin"):
            if sent.get(name):
                sent[name] = [vars(entry) for entry in sent[name]]
        return sent


class ListOptions(LayerBody):
    """What shapes a list, whoever asks for it: a request or a placement may set each."""

    recipe: RecipeName | None = Field(None, description="A named set of defaults. Fields that are sent win.")
    only_seen: bool = Field(False, description="Rank only what this user has chosen before.")
    near: Near | None = Field(None, description="Only items within this distance.")
    filter: Filter = None
    boost: Boosts = None
    pin: Pins = None
    max_per: dict[str, int] | None = Field(
        None, description="By item column, the most of one value on a page, unless it cannot be filled so."
    )
    explore: float | None = Field(
        None, ge=0, le=1, description="The share of slots given to promising items with little evidence."
    )
    fatigue: bool | None = Field(
        None, description="An item that was only shown to this user sinks for a while, and is not left out."
    )
    fields: Fields = None
    reasons: bool = Field(False, description="Give each item a `reason` that a shopper could be shown.")
    candidates: Ids | None = Field(None, description="Rank only these items.")
    exclude: Ids | None = Field(None, description="Never these items.")
    exclude_seen: bool | None = Field(
        None, description="True unless the recipe or the settings say otherwise."
    )
    popularity: float = Field(1.0, ge=0, description="The weight of an item's general appeal.")
    exhaustive: bool = Field(False, description="Score every item instead of retrieving.")


class QueryBody(ListOptions):
    features: Features | None = Field(None, description="Any subset. A missing one has its average effect.")
    user_id: Id | None = Field(
        None, description="A stored user's features and history; `features` overrides."
    )
    history: Annotated[list[Entry], Field(fail_fast=True)] | None = Field(
        None, description="Item ids or events, oldest first, after any stored history."
    )
    timestamp: Time = Field(None, description="When the user is asking, as in feedback. Default: now.")
    basket: Ids | None = Field(
        None, description=f"Up to {MOST_BASKET} ids. What is chosen with them rises, and they are left out."
    )
    relevance: dict[str, float] | None = Field(
        None, description="A search engine's scores for `candidates`, by item id. They add to the model's."
    )
    placement: PlacementName = None


class RecommendQuery(QueryBody):
    k: K = 10
    cursor: str | None = Field(None, description="From `next_cursor`, with the same query.")


class ExplainQuery(QueryBody):
    item_id: Id
    what_if: Features | None = Field(None, description="Feature values to try instead.")


class SimilarQuery(LayerBody):
    item_id: Id
    k: K = 10
    filter: Filter = None
    fields: Fields = None
    exclude: Ids | None = Field(None, description="Never these items.")
    user_id: Id | None = Field(None, description="Who is shown the list. What they rejected is left out.")
    placement: PlacementName = None
