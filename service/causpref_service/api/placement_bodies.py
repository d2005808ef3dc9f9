"""The shapes of placements and experiments, for the routes, the commands and imports."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import orjson
from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from causpref import Recommender
from causpref.errors import DataError, QueryError
from causpref.query import seconds
from causpref.recipes import layered
from causpref_service.api.bodies import (
    MOST_PLACEMENT,
    Body,
    Boosts,
    Filter,
    Id,
    K,
    ListOptions,
    Pins,
    PlacementName,
    RecommendQuery,
)
from causpref_service.api.problems import invalid
from causpref_service.results.counter import OTHER_PLACEMENTS
from causpref_service.results.experiments import LEAST_SHARE, MOST_SHARE
from causpref_service.storage.placements import Document, Placement

MOST_RULES = 100
MOST_PLACEMENT_BOOSTS = 100  # in its defaults and all its rules
MOST_PLACEMENT_BYTES = 100_000
MOST_RULE_NAME = 100


def _as_given_time(raw: object) -> object:
    """Kept as it is spelled, so that an editor reads back what they wrote."""
    if raw is not None:
        seconds(raw)
    return raw


def _has_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("This cannot hold a NUL character; remove it.")
    return text


GivenTime = Annotated[Any, PlainValidator(_as_given_time, json_schema_input_type=str | float | None)]


class PlacementDefaults(ListOptions):
    k: K = 10


class PlacementRule(Body):
    name: Annotated[str, Field(max_length=MOST_RULE_NAME), AfterValidator(_has_no_nul)] | None = None
    start: GivenTime = Field(
        None, alias="from", description="The first moment in force. A date alone is its midnight in UTC."
    )
    until: GivenTime = Field(None, description="The first moment no longer in force.")
    filter: Filter = None
    boost: Boosts = None
    pin: Pins = None

    @field_validator("until")
    @classmethod
    def _is_after_the_start(cls, until: object, info: ValidationInfo) -> object:
        start = info.data.get("start")
        if start is not None and until is not None and seconds(until) <= seconds(start):
            raise ValueError(
                "This must be later than `from`. A rule for one day ends on the next day's date."
            )
        return until


class PlacementSettings(Body):
    """What `GET` gives can be sent back as it is."""

    defaults: PlacementDefaults = Field(default_factory=lambda: PlacementDefaults.model_validate({}))
    rules: list[PlacementRule] = Field(default_factory=list, max_length=MOST_RULES)
    revision: str | None = Field(
        None,
        max_length=100,
        description="Save only if this is still the stored revision. `new` saves only if none is stored.",
    )
    name: str | None = Field(None, description="Ignored.")
    updated_at: str | None = Field(None, description="Ignored.")

    @field_validator("rules")
    @classmethod
    def _has_few_boosts(cls, rules: list[PlacementRule], info: ValidationInfo) -> list[PlacementRule]:
        layers = [info.data["defaults"], *rules] if "defaults" in info.data else rules
        if sum(len(layer.boost or ()) for layer in layers) > MOST_PLACEMENT_BOOSTS:
            raise ValueError(f"A placement holds at most {MOST_PLACEMENT_BOOSTS} boosts. Remove ended rules.")
        return rules

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        try:
            size = len(orjson.dumps(self.document()))
        except TypeError:
            raise ValueError("A filter holds a number that is too large. Give it as text.") from None
        if size > MOST_PLACEMENT_BYTES:
            raise ValueError(f"A placement takes at most {MOST_PLACEMENT_BYTES:,} bytes. Remove ended rules.")
        return self

    def document(self) -> Document:
        """The fields that were given, as they are stored."""
        defaults, *rules = (
            part.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)
            for part in (self.defaults, *self.rules)
        )
        return {"defaults": defaults, "rules": rules}


class PlacementPreview(Body):
    settings: PlacementSettings | None = Field(None, description="Default: those that are stored.")
    request: RecommendQuery = Field(
        default_factory=lambda: RecommendQuery.model_validate({}), description="As for `/recommend`."
    )


class NewExperiment(Body):
    """Give one treatment: `version`, `placement` with `settings`, or `holdout`."""

    version: Id | None = Field(None, description="The treatment. The live version is the control.")
    placement: PlacementName = Field(None, description="Only requests that name it take part.")
    settings: PlacementSettings | None = Field(None, description="They replace the stored ones, whole.")
    holdout: bool = Field(False, description="The treated users get no lists, in `placement` or anywhere.")
    share: float = Field(0.1, ge=LEAST_SHARE, le=MOST_SHARE, description="The treatment's part of the users.")


def check_name(name: str) -> None:
    """A request's `placement` is trimmed, so it could never name one with spaces around it."""
    if not 1 <= len(name) <= MOST_PLACEMENT or name != name.strip() or "\0" in name:
        remedy = f"Give a name of 1 to {MOST_PLACEMENT} characters, with no NUL and no spaces around it."
        raise QueryError("name", remedy)
    if name == OTHER_PLACEMENTS:
        raise QueryError("name", "Results use this name for the placements past their limit. Give another.")


def check_settings(
    settings: Document, recommender: Recommender | None, max_k: float, prefix: str = ""
) -> None:
    """Ask with the defaults and with each rule, whatever its dates. Columns are checked only with a model."""
    defaults, *rules = Placement("", settings).all_layers
    if defaults.get("k", 1) > max_k:
        raise QueryError(
            f"{prefix}defaults.k", f"This is over the limit of {max_k:,}. Lower it, or raise max_k."
        )
    if "near" in defaults:  # a real request may bring the user's location
        defaults = defaults | {"near": {"latitude": 0, "longitude": 0} | defaults["near"]}
    layers = {"defaults": defaults} | {f"rules.{n}": rule for n, rule in enumerate(rules)}
    for path, layer in layers.items():
        try:
            query = layered(layer | {"candidates": []})
            if recommender is not None:
                recommender.answer(query)
        except QueryError as error:
            raise QueryError(f"{prefix}{path}.{error.field}", error.message) from None


def parsed_settings(document: object) -> PlacementSettings:
    """From a file. Raises DataError."""
    try:
        return PlacementSettings.model_validate(document)
    except ValidationError as error:
        raise DataError(invalid(error.errors(include_input=False), PlacementSettings).detail) from None


def checked_placements(document: object) -> dict[str, Document]:
    """From an export: each placement's settings, by name. Raises DataError."""
    if not isinstance(document, Mapping):
        raise DataError('Give the placements by name, as in {"home": {"defaults": {"recipe": "discover"}}}.')
    checked = {}
    for name, settings in document.items():
        try:
            check_name(name)
            checked[name] = parsed_settings(settings).document()
            check_settings(checked[name], None, math.inf)
        except (DataError, QueryError) as error:
            raise DataError(f"The placement {name!r} cannot be stored. {error}") from None
    return checked
