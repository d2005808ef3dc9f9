"""What a Recommender answers: plain dictionaries, the same in Python and over HTTP."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from causpref.data.columns import Axis, ColumnType, Role, Value

ParentKind = Literal["feature", "history", "basket"]
Relation = Literal["effect", "distance", "match"]


class Via(TypedDict):
    """An item feature that a parent acts through, with the item's own value (null for `taste`)."""

    feature: str
    value: Value


class PastEvent(TypedDict):
    item_id: str
    label: str | None
    contribution: float


class Parent(TypedDict):
    """A user feature and its value, or the history or the basket (`value` is then its length)."""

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


class ScoredItem(TypedDict):
    item_id: str
    label: str | None
    score: float


class Recommendation(ScoredItem):
    parents: list[Parent]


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
    environment: float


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
    summary: str
    warnings: list[Notice]


class SimilarItems(TypedDict):
    model_version: str
    items: list[ScoredItem]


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


class FeatureInfo(TypedDict):
    name: str
    type: ColumnType
    role: Role
    values: NotRequired[list[str]]  # categories and lists: those known, commonest first
    minimum: NotRequired[float]  # numbers: as seen in training
    maximum: NotRequired[float]
    median: NotRequired[float]
    axis: NotRequired[Axis]  # the two numbers that make the node `user.location`


class SchemaReply(TypedDict):
    model_version: str
    environment: str | None
    user_features: list[FeatureInfo]
    item_features: list[FeatureInfo]
