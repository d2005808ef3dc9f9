"""Infer what a column holds and what it is for. Each answer comes with its reason."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from causpref.data.cleaning import MISSING_CATEGORIES, is_prose
from causpref.data.columns import LABEL_NAMES, ColumnType, Role, name_words, names_a_code
from causpref_training.tables.categories import NESTED, holds_lists
from causpref_training.tables.cells import as_text, masked
from causpref_training.tables.headers import UNNAMED
from causpref_training.tables.names import ALIASES, name_key
from causpref_training.tables.numbers import Parsed
from causpref_training.tables.quantities import is_quantities, parse_quantities
from causpref_training.tables.raw import RawTable
from causpref_training.tables.vectors import holds_vectors

_ENOUGH_ROWS = 20  # with fewer, all values being different says nothing
_NEARLY_ALL = 0.9
_FREE_TEXT = 80  # characters, on average
_KINDS = frozenset(  # whole numbers under such a name stand for kinds
    [
        "gender",
        "sex",
        "occupation",
        "profession",
        "job",
        "education",
        "ethnicity",
        "religion",
        "nationality",
        "country",
        "state",
        "region",
        "province",
        "county",
        "city",
        "district",
        "category",
        "subcategory",
        "type",
        "kind",
        "class",
        "genre",
        "group",
        "segment",
        "cluster",
        "brand",
        "store",
        "shop",
        "department",
        "channel",
        "device",
        "platform",
        "language",
        "locale",
        "status",
        "colour",
        "color",
        "cuisine",
    ]
)
_MEASURES = frozenset(
    [
        "age",
        "year",
        "years",
        "price",
        "cost",
        "rank",
        "rating",
        "score",
        "size",
        "weight",
        "height",
        "count",
        "total",
        "number",
        "amount",
        "spend",
        "income",
        "length",
        "duration",
        "level",
        "quantity",
        "distance",
    ]
)
_TEXT_NAMES = frozenset(
    {"description", "desc", "text", "summary", "overview", "synopsis", "plot", "abstract", "body", "bio"}
)
_ADDRESS = r"(?i)^((https?|ftp|s3|gs)://|www\.|data:\w+/)\S+$|^\S+\.(jpe?g|png|gif|webp|avif|svg|pdf|mp[34])$"
_ROW_NUMBERS = frozenset({"index", "idx", "row", "rownumber", "rownum", "indexlevel0", "#", "no", "nr"})


@dataclass(frozen=True)
class ColumnData:
    """One column's cells, and the readings of them, each worked out at most once."""

    table: RawTable
    cells: pl.Series
    name: str

    @cached_property
    def text(self) -> pl.Series:
        return as_text(self.cells)

    @cached_property
    def filled(self) -> pl.Series:
        text = self.text.str.strip_chars()
        return masked(text, text.is_in(list(MISSING_CATEGORIES))).drop_nulls()

    @cached_property
    def quantities(self) -> Parsed:
        return parse_quantities(self.table, self.cells)

    @cached_property
    def distinct_share(self) -> float:
        return self.filled.n_unique() / max(len(self.filled), 1)

    @property
    def recbole_type(self) -> str | None:
        return self.table.origin.declared.get(self.cells.name)

    @property
    def is_nested(self) -> bool:
        return self.cells.dtype == pl.String and self.cells.str.contains(NESTED).any()


def is_label(data: ColumnData, *, of_items: bool) -> bool:
    """`title` and `product_name` are labels. `author_name` is one only if nothing is better named."""
    ranks = [rank for name in data.table.columns if (rank := _label_rank(name)) is not None]
    rank = _label_rank(data.name)
    if rank is None or data.cells.dtype.is_nested() or not len(data.filled):
        return False
    if of_items and rank > min(ranks, default=rank):
        return False
    is_certain = name_key(data.name) == "name" or (of_items and rank < 2)
    return is_certain or data.distinct_share > 0.7


def _label_rank(name: str) -> int | None:
    key = name_key(name)
    words = name_words(name)
    subject = key.removesuffix("name").removesuffix("title")
    if not subject:
        return 0
    if subject != key and subject in ALIASES["item_id"] | {"display"}:
        return 1
    is_named_so = key in ("username", "fullname") or (bool(words) and words[-1] in LABEL_NAMES)
    return 2 if is_named_so and not _KINDS.intersection(words) else None


def infer_type(data: ColumnData) -> tuple[ColumnType, str]:
    kind = data.cells.dtype
    if not data.is_nested and data.recbole_type != "token_seq" and holds_vectors(data.cells):
        return "vector", "lists of numbers, of one length"
    if kind.is_nested() or data.recbole_type == "token_seq":
        return "list", "lists"
    if data.recbole_type == "float":
        return "number", "declared in the header"
    if kind == pl.String and not data.is_nested and holds_lists(data.text):
        return ("text", "free text") if is_text(data) else ("list", "lists")
    if names_a_code(data.name):
        return "category", "named like a code" if data.filled.str.contains(r"\d").any() else "text"
    quantities = data.quantities
    if not quantities.values.count() or not is_quantities(quantities):
        return ("text", "free text") if is_text(data) else ("category", "text")
    if reason := _why_codes(data):
        return "category", reason
    return "number", quantities.form


def is_text(data: ColumnData) -> bool:
    """Whether the cells are free text, in which a `|` is punctuation. A few set phrases are categories."""
    if data.cells.dtype != pl.String or data.is_nested or data.recbole_type == "float_seq":
        return False
    if {"address", "street"}.intersection(name_words(data.name)):
        return False
    sample = data.filled.gather_every(len(data.filled) // 1000 + 1)
    if sample.is_empty() or _share(sample.str.contains(r"^[\[{].*[\]}]$")) > 0.5:
        return False
    parts = sample.str.split("|").explode()
    is_varied = data.distinct_share > 0.5
    if is_prose(parts.to_list()):
        return is_varied or is_long(parts)
    if _share(sample.str.contains("|", literal=True)) > 0.05:
        return False
    if _TEXT_NAMES.intersection(name_words(data.name)[-1:]):
        return is_varied
    is_phrases = _share(sample.str.count_matches(r"\p{L}{2,}(\s|$)") >= 3) > 0.5
    return is_phrases and len(sample) >= _ENOUGH_ROWS and data.distinct_share > _NEARLY_ALL


def infer_role(data: ColumnData, kind: ColumnType, values: pl.Series) -> tuple[Role, str | None]:
    """A feature, unless there is a reason to set the column aside. `values` are the cleaned cells."""
    known = values.drop_nulls()
    if known.is_empty():
        return "ignore", "empty"
    if len(values) > 1 and (known.head(1000).n_unique() == 1 == known.n_unique()):
        return "ignore", "constant" if len(known) == len(values) else "constant where it is filled"
    if kind in ("text", "vector"):
        return "feature", None
    if data.is_nested or data.recbole_type == "float_seq":
        return "ignore", "nested values"
    if (
        kind != "number"
        and _share((known.explode() if kind == "list" else known).head(1000).str.contains(_ADDRESS)) > 0.5
    ):
        return "ignore", "addresses of pages or files"
    if name_key(data.name) in ("userid", "itemid") or (kind == "number" and _is_numbering(data, known)):
        return "ignore", "id-like"
    if kind == "category" and len(values) >= _ENOUGH_ROWS and known.n_unique() > _NEARLY_ALL * len(known):
        return "ignore", "id-like: nearly every value differs"
    if kind != "number" and is_long(known.explode() if kind == "list" else known):
        return "ignore", "long values"
    return "feature", None


def _why_codes(data: ColumnData) -> str | None:
    numbers = data.quantities.values.drop_nulls()
    if data.quantities.form != "numbers" or not (numbers == numbers.floor()).all():
        return None
    words = name_words(data.name) or [""]
    if data.cells.dtype == pl.String and data.filled.str.contains(r"^0\d+$").any():
        return None if words[-1] in _MEASURES else "codes with leading zeros"
    if (
        words[-1] in _KINDS
        and not _MEASURES.intersection(words)
        and not {"per", "in", "n", "num"} & set(words)
    ):
        return "whole numbers under a name for kinds"
    is_numbered = words[-1] in ("no", "nr") or (
        words[-1] in ("number", "num") and _KINDS.intersection(words[-2:])
    )
    if len(words) > 1 and is_numbered and numbers.n_unique() < len(numbers):
        return "named like a code"
    if data.recbole_type == "token" and not _MEASURES.intersection(words):
        return "declared in the header"
    return None


def _is_numbering(data: ColumnData, known: pl.Series) -> bool:
    """Row numbers, account numbers and the like: whole, all different, and consecutive or so named."""
    if not (known == known.floor()).all() or known.n_unique() < len(known):
        return False
    if data.name.startswith(UNNAMED) or name_key(data.name) in _ROW_NUMBERS:
        return True
    words = name_words(data.name) or [""]
    if len(known) < _ENOUGH_ROWS:
        return False
    if words[-1] in ("number", "no", "nr", "key"):
        return True
    return (
        not _MEASURES.intersection(words) and len(known) >= 100 and np.ptp(known.to_numpy()) == len(known) - 1
    )


def names_a_measure(name: str) -> bool:
    return bool(_MEASURES.intersection(name_words(name)))


def is_long(text: pl.Series) -> bool:
    mean: Any = text.str.len_chars().mean()
    return float(mean or 0) > _FREE_TEXT


def _share(flags: pl.Series) -> float:
    return int(flags.sum()) / max(len(flags), 1)
