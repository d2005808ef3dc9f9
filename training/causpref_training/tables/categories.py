"""Read a column as categories, lists of categories or labels, by the rules that clean a request."""

import ast
import csv
import re
import warnings

import orjson
import polars as pl

from causpref.data.cleaning import MISSING_CATEGORIES, category_key, clean_label
from causpref_training.tables.cells import map_distinct, masked, recoded, value_counts

_PLAIN = r"^[!-~]([ -~]*[!-~])?$"  # what cleaning leaves as it is
_ARRAY = r"""(?s)^\[\s*(["'\d-].*)?\]$"""  # JSON's, or Python's as pandas writes it
_POSTGRES_ARRAY = r"^\{[^:{}]*\}$"
NESTED = r"""^\s*(\{\s*["'][^"']*["']\s*:|\[\s*[\[{])"""


def labels(text: pl.Series) -> pl.Series:
    is_plain = text.str.contains(_PLAIN).fill_null(True)
    return text.zip_with(is_plain, map_distinct(masked(text, is_plain), clean_label, pl.String))


def categories(text: pl.Series, *, one_spelling: bool) -> pl.Series:
    """With `one_spelling`, each category takes the spelling that it has most often."""
    cleaned = labels(text)
    cleaned = masked(cleaned, cleaned.is_in(list(MISSING_CATEGORIES)))
    if not one_spelling:
        return cleaned
    spellings = value_counts(cleaned)["value"]
    chosen: dict[str, str] = {}
    usual = [chosen.setdefault(category_key(spelling), spelling) for spelling in spellings.to_list()]
    return recoded(cleaned, spellings, pl.Series(usual, dtype=pl.String))


def holds_lists(text: pl.Series) -> bool:
    """Whether any cell is `a|b` or an array."""
    if text.str.contains("|", literal=True).any():
        return True
    shaped = text.filter(text.str.contains(_ARRAY) | text.str.contains(_POSTGRES_ARRAY))
    return any(_array_as_json(cell) for cell in shaped.head(100))


def arrays_in(cells: pl.Series) -> pl.Series | None:
    """Every cell as a list, if some are arrays; a plain cell is a list of one. A `{GUID}` is no array."""
    if cells.dtype.is_nested():
        return cells
    if cells.dtype != pl.String or not cells.str.contains(r"^\s*(\[|\{.*,)").any():
        return None
    bracketed = masked(cells, ~cells.str.contains(r"^\s*[\[{]"))
    decoded = map_distinct(bracketed, _array_as_json, pl.String).str.json_decode(pl.List(pl.String))
    if not decoded.count():
        return None
    alone = cells.alias("cells").to_frame().select(pl.concat_list("cells")).to_series()
    return decoded.zip_with(decoded.is_not_null(), alone)


def lists(cells: pl.Series, separator: str | None, *, one_spelling: bool) -> pl.Series:
    name = cells.name
    cells = cells.alias("cells")
    parts = cells if cells.dtype.is_nested() else _split(cells, separator or "|", arrays=separator is None)
    written = parts.explode().drop_nulls()
    pairs = pl.DataFrame({"old": written, "new": categories(written, one_spelling=one_spelling)}).unique(
        "old"
    )
    if not pairs["new"].equals(pairs["old"]):
        parts = parts.list.eval(pl.element().replace_strict(pairs["old"], pairs["new"], default=None))
    parts = parts.list.drop_nulls().list.unique(maintain_order=True)
    return masked(parts, parts.list.len() == 0).alias(name)


def _split(text: pl.Series, separator: str, *, arrays: bool) -> pl.Series:
    parts = text.str.split(separator)
    bracketed = masked(text, ~text.str.contains(r"^\s*[\[{]"))
    if not (arrays and bracketed.count()):
        return parts
    decoded = map_distinct(bracketed, _array_as_json, pl.String).str.json_decode(pl.List(pl.String))
    return decoded.zip_with(decoded.is_not_null(), parts)


def _array_as_json(cell: str) -> str | None:
    """A JSON, Python or PostgreSQL array of plain values, as a JSON array of text."""
    parts = _array(cell.strip())
    if not isinstance(parts, list):
        return None
    try:
        return orjson.dumps([None if part is None else clean_label(part) for part in parts]).decode()
    except ValueError:
        return None


def _array(cell: str) -> object:
    try:
        if re.match(_POSTGRES_ARRAY, cell):
            return next(csv.reader([cell[1:-1]], escapechar="\\"), [])
        return orjson.loads(cell)
    except (orjson.JSONDecodeError, csv.Error):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell if "," in cell else re.sub(r"(?<=['\"])\s+(?=['\"])", ",", cell))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
