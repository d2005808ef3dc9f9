"""A request's features, checked and cleaned."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from causpref.data.blanks import LEFT_BLANK, blanks_of_one
from causpref.data.cleaning import clean
from causpref.data.columns import Column, Value, place_columns
from causpref.data.encoding import CategoryEncoding
from causpref.data.places import MOST_DEGREES
from causpref.data.schema import Schema
from causpref.errors import QueryError, suggestion
from causpref.responses import Notice


@dataclass(slots=True)
class Profile:
    values: dict[str, Value]  # every feature given, the environment aside; None if the model cannot read it
    environment: int | None  # None: missing, or never seen
    warnings: list[Notice]


class ProfileReader:
    """Reads features by a model's schema. `also` are names that are accepted and then left unused."""

    def __init__(self, schema: Schema, also: Iterable[str] = ()) -> None:
        self._columns = {column.name: column for column in schema.request_columns}
        self._by_terms = {name for term in schema.terms for name in term.user_columns}
        self._learned = {encoding.name for encoding in (*schema.given_users, *schema.user_encodings)}
        self._learned |= self._by_terms
        self._most_degrees = dict(zip(place_columns(schema.user_columns) or (), MOST_DEGREES, strict=False))
        self._learned.update(self._most_degrees)  # `near` reads them in any model
        self._categories = {
            encoding.name: encoding
            for encoding in (*schema.users, schema.environment)
            if isinstance(encoding, CategoryEncoding)
        }
        self._environment = schema.environment
        self._blanks = schema.blanks
        self.accepted = frozenset((*schema.request_names, *also))

    def read(self, features: Mapping[str, object], field: str = "features") -> Profile:
        if not hasattr(features, "items"):
            raise QueryError(field, 'Give names and values, such as {"age": 31}.')
        values: dict[str, Value] = {}
        warnings: list[Notice] = []
        for name, raw in features.items():
            if name not in self._learned:
                if name not in self.accepted:
                    hint = suggestion(str(name), self.accepted)
                    raise QueryError(f"{field}.{name}", f"There is no user feature {name!r}. {hint}")
                if raw is not None:
                    values[name] = None
                continue
            try:
                value = clean(self._columns[name], raw)
            except ValueError as error:
                raise QueryError(f"{field}.{name}", str(error)) from None
            if value is None:
                _warn_of_range(self._columns[name], raw, field, warnings)
                continue
            values[name] = value
            if name in self._categories:
                self._warn_of_unseen(self._categories[name], value, field, warnings)
            elif name in self._most_degrees:
                _warn_of_degrees(value, self._most_degrees[name], f"{field}.{name}", warnings)
        if self._blanks:
            blanks = blanks_of_one(self._blanks, values)
            if self._categories[LEFT_BLANK].code(blanks) is not None:
                values[LEFT_BLANK] = blanks
        return Profile(values, self._take_environment(values), warnings)

    def _take_environment(self, values: dict[str, Value]) -> int | None:
        if self._environment is None:
            return None
        name = values.get(self._environment.name)
        if self._environment.name not in self._by_terms:
            values.pop(self._environment.name, None)
        return self._environment.code(name) if isinstance(name, str) else None

    def _warn_of_unseen(
        self, encoding: CategoryEncoding, value: Value, field: str, into: list[Notice]
    ) -> None:
        for part in map(str, value if isinstance(value, list) else [value]):
            if encoding.code(part) is None:
                outcome = (
                    "only its match applies" if encoding.name in self._by_terms else "it counts as missing"
                )
                outcome = "only stable edges apply" if encoding is self._environment else outcome
                message = (
                    f"Training saw {part!r} seldom or never, so {outcome}. The schema lists known values."
                )
                into.append(
                    {"code": "unseen_category", "field": f"{field}.{encoding.name}", "message": message}
                )
                return


def _warn_of_degrees(value: Value, most: int, field: str, into: list[Notice]) -> None:
    if isinstance(value, int | float) and abs(value) > most:
        message = f"{value:g} is not within ±{most} degrees, so the user's location counts as missing."
        into.append({"code": "out_of_range", "field": field, "message": message})


def _warn_of_range(column: Column, raw: object, field: str, into: list[Notice]) -> None:
    """A number that cleaning made missing only because of the column's valid range."""
    if column.minimum is None and column.maximum is None:
        return
    if clean(Column(name=column.name, type=column.type), raw) is not None:
        message = f"{raw!r} is outside the valid range set for {column.name}, so it counts as missing."
        into.append({"code": "out_of_range", "field": f"{field}.{column.name}", "message": message})
