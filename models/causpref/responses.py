"""What a Recommender answers: plain dictionaries, the same in Python and over HTTP."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from causpref.data.columns import Axis, ColumnType, Role, Value
from causpref.wording import Wording

# Any registered term may bring a kind of parent or a relation, so these are open sets.
ParentKind = str  # "feature", "history", "basket", "boost", "relevance" or "fatigue"
ReasonKind = str  # a parent's kind, "trending", "popular", "new" or "pinned"
Relation = str  # "effect", "distance" or "match"


class NamedItem(TypedDict):
    item_id: str
    label: str | None


class Via(TypedDict):
    """An item feature that a parent acts through, with the item's own value.

    A vector is null. So is `taste`, unless words placed a new item: then it names them.

    The keys after `missing` come only from `/explain`.
    """

    feature: str
    value: Value
    missing: NotRequired[bool]  # true if the item has no value for this feature
    counted: NotRequired[list[str]]  # of a list: the item's values that pulled the parent's way
    lacking: NotRequired[list[str]]  # of a list: the values whose absence did
    matched: NotRequired[list[str]]  # of a match edge: the values that the user and the item share
    examples: NotRequired[list[NamedItem]]  # of `taste`: well-known items that this parent raises most by it


class PastEvent(NamedItem):
    contribution: float
    negative: NotRequired[bool]  # true if the user's latest event on this item is a negative one


class Parent(TypedDict):
    """A user feature and its value, the history or the basket and its length, or a boost's columns."""

    kind: ParentKind
    feature: str
    value: Value
    contribution: float
    via: list[Via]
    events: NotRequired[list[PastEvent]]  # of a history or a basket: those that mattered most


class Notice(TypedDict):
    code: str
    field: str
    message: str


class ScoredItem(NamedItem):
    score: float
    fields: NotRequired[dict[str, Value]]
    pinned: NotRequired[bool]  # true if a pin gave it its slot


class Reason(TypedDict):
    """What did most to lift an item above the rest of the catalogue, in words for a shopper."""

    kind: ReasonKind
    item_id: NotRequired[str]  # of the history or the basket, if the text names one
    text: str


class Recommendation(ScoredItem):
    parents: list[Parent]
    explored: NotRequired[bool]  # true if exploration gave it its slot
    reason: NotRequired[Reason]


class Recommendations(TypedDict):
    model_version: str
    items: list[Recommendation]
    warnings: list[Notice]
    next_cursor: str | None


class WhatIf(TypedDict):
    score: float
    rank: int | None


class BaselineParts(TypedDict):
    """They add up to the baseline."""

    item: float  # its bias: how often it was chosen in training, or what its features predict
    trend: float
    click_rate: NotRequired[float]  # once impressions have come since training
    environment: float
    levelling: NotRequired[float]  # what a recipe takes off a best seller


class Explanation(TypedDict):
    model_version: str
    item_id: str
    label: str | None
    score: float
    rank: int | None
    baseline: float
    baseline_parts: BaselineParts
    parents: list[Parent]
    preference: dict[str, float | dict[str, float]]
    unused: list[str]
    what_if: WhatIf | None
    context_path: NotRequired[list[int]]  # sequence models: the likeliest unit of each layer
    fields: NotRequired[dict[str, Value]]
    reason: NotRequired[Reason]
    summary: str
    warnings: list[Notice]


class SimilarItems(TypedDict):
    model_version: str
    items: list[ScoredItem]
    warnings: list[Notice]


class GraphNode(TypedDict):
    id: str  # "user.age", "item.cuisine", "item.taste"
    side: Literal["user", "item"]
    feature: str
    type: Literal["number", "category", "list", "latent", "place"]
    used: bool  # whether any edge joins it


class GraphEdge(TypedDict):
    source: str
    target: str
    strength: float
    support: float | None
    stable: bool
    relation: Relation


class GraphReply(TypedDict):
    model_version: str
    environment: str | None
    nodes: list[GraphNode]
    edges: list[GraphEdge]
    wording: Wording  # how to put parents, vias and relations in words


class FeatureInfo(TypedDict):
    name: str
    type: ColumnType
    role: Role
    values: NotRequired[list[str]]  # categories and lists: those known, commonest first
    minimum: NotRequired[float]  # numbers: as seen in training
    maximum: NotRequired[float]
    median: NotRequired[float]
    axis: NotRequired[Axis]  # the two numbers that make the node `user.location`
    context: NotRequired[Literal["request", "timestamp"]]  # of the moment, and what gives its value


class SchemaReply(TypedDict):
    model_version: str
    environment: str | None
    user_features: list[FeatureInfo]
    item_features: list[FeatureInfo]
