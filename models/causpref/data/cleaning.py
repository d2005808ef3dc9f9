"""The rules that clean a value, for files and requests alike."""

import math
import re
import unicodedata
from calendar import isleap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

from causpref.data.columns import (
    LABEL_NAMES,
    MAX_TEXT_LENGTH,
    MAX_VECTOR_LENGTH,
    Column,
    Value,
    named_axis,
    names_a_code,
)

CLEANING_VERSION = 1  # stored in each checkpoint's schema

# `NA` is Namibia and `none` is an answer, so fewer spellings mean "missing" in a category than in a number.
MISSING_CATEGORIES = frozenset({"", "?", "null", "NULL", "N/A", "n/a", "#N/A", "\\N", "NaN", "nan", "<NA>"})
MISSING_NUMBERS = frozenset(
    {text.lower() for text in MISSING_CATEGORIES}
    | {"na", "n.a.", "nat", "none", "nil", "unknown", "missing", "-", "--", "–", "—", "."}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
CURRENCIES = "$€£¥₹₩₽₺₪₫฿₱"

_SYNONYMS = {"true": "yes", "false": "no"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
_WHOLE = re.compile(r"(-?\d+)\.0+")
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<before>[{CURRENCIES}]) ?(?P<inner>-)?)?"
    r"(?P<digits>[\d.,' ]{0,40}\d)(?P<exponent>[eE][-+]?\d{1,4})?"
    rf"(?: ?(?P<after>[%{CURRENCIES}])| (?P<word>°?[^\W\d_]{{1,12}}\d?))?(?P<close>[-)])?"
)
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}([, '])\d{3}(\2\d{3})*|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_BRACKETS = str.maketrans("[](){},;|", " " * 9)
_WORD = re.compile(
    r"[\u0e00-\u0e7f]{1,5}|[\u3040-\u9fff]{1,2}|\S+"
)  # Thai, Chinese and Japanese have no spaces
_PROSE_WORDS = 6  # on average
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def category_key(text: str) -> str:
    """What two spellings of one category have in common: ` Male` and `male`, `yes` and `True`."""
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).casefold()
        text = unicodedata.normalize("NFKC", folded)
    key = " ".join(text.lower().split())
    if "." in key and (whole := _WHOLE.fullmatch(key)):
        return whole[1]
    return _SYNONYMS.get(key, key)


def clean(column: Column, raw: object) -> Value:
    """The value to store for `raw`. Raises ValueError, with the remedy, if it cannot be one."""
    if raw is None:
        return None
    kind = column.type
    if kind == "category":
        return clean_label(raw) if column.role == "label" else clean_category(raw)
    if kind == "list":
        return clean_list(raw)
    if kind == "text":
        return clean_text(raw)
    if kind == "vector":
        return clean_vector(raw, column.length)
    number = raw if type(raw) is float else _number(raw)
    if not math.isfinite(number):
        return None
    if column.minimum is not None and number < column.minimum:
        return None
    return None if column.maximum is not None and number > column.maximum else number


def readable_features(columns: Iterable[Column], values: Mapping[str, object]) -> dict[str, Value]:
    """The values that a model with these columns learned from, but for any of a type that it cannot read."""
    readable = {}
    for column in columns:
        if column.role == "feature" and column.name in values:
            with suppress(ValueError):
                readable[column.name] = clean(column, values[column.name])
    return readable


def clean_label(raw: object) -> str | None:
    """Text as written, without surrounding space. Only an empty one is missing."""
    text = raw if type(raw) is str else _spelled(raw)
    if not text.isascii() or "\0" in text:
        text = _composed(text)
    return text.strip() or None


def clean_category(raw: object) -> str | None:
    text = clean_label(raw)
    return None if text in MISSING_CATEGORIES else text


def clean_list(raw: object) -> list[str] | None:
    """Distinct categories, in their order, from an array or from `a|b`."""
    parts = raw.split("|") if isinstance(raw, str) else raw if _is_many(raw) else [raw]
    distinct: dict[str, str] = {}
    for part in parts:  # type: ignore[attr-defined]
        if part is not None and (text := clean_category(part)) is not None:
            distinct.setdefault(category_key(text), text)
    return list(distinct.values()) or None


def clean_text(raw: object) -> str | None:
    text = clean_category(raw)
    if text is not None and len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"The text has {len(text):,} characters; shorten it to {MAX_TEXT_LENGTH:,}.")
    return text


def clean_vector(raw: object, length: int | None = None) -> list[float] | None:
    """Finite numbers, from an array or from text such as `[0.1, 0.2]` or `0.1|0.2`."""
    if isinstance(raw, str) or not _is_many(raw):
        raw = (clean_category(raw) or "").translate(_BRACKETS).split()
    try:
        numbers = [float(part) for part in raw]  # type: ignore[attr-defined]
    except (TypeError, ValueError, OverflowError):
        raise ValueError("A vector holds only numbers; send one such as [0.12, -0.5].") from None
    if not numbers:
        return None
    if length is not None and len(numbers) != length:
        raise ValueError(
            f"The vector's length is {len(numbers):,}; send {length:,} numbers, as for the others."
        )
    if len(numbers) > MAX_VECTOR_LENGTH:
        raise ValueError(
            f"The vector's length is {len(numbers):,}; send at most {MAX_VECTOR_LENGTH:,} numbers."
        )
    if not all(map(math.isfinite, numbers)):
        raise ValueError("The vector holds NaN or infinity; send finite numbers, or leave it out.")
    return numbers


def are_vectors(rows: Sequence[Sequence[float]]) -> bool:
    """Whether lists of numbers have one length, and are no sets such as ids or shoe sizes."""
    if len({len(row) for row in rows}) != 1 or not 2 <= len(rows[0]) <= MAX_VECTOR_LENGTH:
        return False
    return any(len(set(row)) < len(row) or any(part < 0 or 2 * part % 1 for part in row) for row in rows)


def is_prose(texts: Sequence[str]) -> bool:
    """Whether these are sentences, which say more by their words than as wholes."""
    return bool(texts) and sum(len(_WORD.findall(text)) for text in texts) >= _PROSE_WORDS * len(texts)


def infer_column(name: str, values: Iterable[object]) -> Column:
    """The type and role of a new column that arrives as JSON values."""
    given: list[Any] = [value for value in values if value is not None]
    is_numeric = all(_is_many(row) and all(type(part) in (int, float) for part in row) for row in given)
    if is_numeric and are_vectors(given):
        return Column(name=name, type="vector", length=len(given[0]))
    if any(_is_many(value) for value in given):
        return Column(name=name, type="list")
    if name.casefold() in LABEL_NAMES:
        return Column(name=name, type="category", role="label")
    if given and all(type(value) in (int, float) for value in given) and not names_a_code(name):
        return Column(name=name, type="number")
    texts = [value for value in given if isinstance(value, str)]
    if named_axis(name) and given and all(written_number(str(value)) for value in given):
        return Column(name=name, type="number")
    filled = [value for value in given if not (isinstance(value, str) and value in MISSING_CATEGORIES)]
    if filled and all(map(_is_date, filled)):
        return Column(name=name, type="number", format="date")
    if is_prose([part for text in texts for part in text.split("|")]):
        return Column(name=name, type="text")
    return Column(name=name, type="list" if any("|" in text for text in texts) else "category")


class WrittenNumber(NamedTuple):
    """What a text means if its decimal mark is a point, and if it is a comma; None where it cannot be."""

    point: float | None
    comma: float | None
    unit: str

    @property
    def is_ambiguous(self) -> bool:
        return self.point is not None and self.comma is not None and self.point != self.comma


def written_number(text: str) -> WrittenNumber | None:
    """Read a number as people write it: `1.234,5`, `$1,200`, `(3.5)`, `12 kg`."""
    plain = unicodedata.normalize("NFKC", text).strip().replace("−", "-").replace("’", "'")
    parts = _NUMBER.fullmatch(plain)
    if parts is None or bool(parts["open"]) != (parts["close"] == ")"):
        return None
    sign = "-" if parts["sign"] == "-" or parts["inner"] or parts["close"] else ""
    point, comma = (
        float(sign + re.sub("[, ']", "", digits) + (parts["exponent"] or ""))
        if _WITH_POINT.fullmatch(digits)
        else None
        for digits in (parts["digits"], parts["digits"].translate(_SWAP_MARKS))
    )
    if point is None and comma is None:
        return None
    return WrittenNumber(point, comma, parts["before"] or parts["after"] or parts["word"] or "")


def decimal_year(moment: date) -> float:
    """A date as a number feature: 2 July 2024 is 2024.5. A time without a zone is in UTC."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    utc = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    elapsed = (utc - datetime(utc.year, 1, 1, tzinfo=UTC)).total_seconds()
    return utc.year + elapsed / (86_400 * (365 + isleap(utc.year)))


def shown_value(column: Column, value: Value) -> Value:
    """A stored value as a reply gives it: a date as ISO text in UTC, and anything else as it is."""
    if column.format != "date" or not isinstance(value, int | float) or not 1 <= value < 9999:
        return value
    year = int(value)
    elapsed = timedelta(milliseconds=round((value - year) * 86_400_000 * (365 + isleap(year))))
    moment = datetime(year, 1, 1) + elapsed
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds") + "Z"


def _is_date(raw: object) -> bool:
    if not isinstance(raw, str) or not _ISO_DAY.match(raw.strip()):
        return False
    try:
        datetime.fromisoformat(raw.strip())
    except ValueError:
        return False
    return True


def _number(raw: object) -> float:
    """`raw` as a float, NaN if it is missing."""
    if isinstance(raw, bool):
        raise ValueError(f"{str(raw).lower()} is not a number; send {int(raw)}.")
    try:
        if type(raw) is int or not (isinstance(raw, str) and "_" in raw):
            return float(raw)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        pass
    return _number_from_text(_spelled(raw).strip())


def _number_from_text(text: str) -> float:
    if text.lower() in MISSING_NUMBERS:
        return math.nan
    if _ISO_DAY.match(text):
        try:
            return decimal_year(datetime.fromisoformat(text))
        except (ValueError, OverflowError):
            raise ValueError(f"{text[:60]!r} is not a date; send one such as 2024-01-31.") from None
    written = written_number(text)
    if written is None or written.unit not in CURRENCIES + "%":
        raise ValueError(
            f"{text[:60]!r} is not a number; send one such as 31, a date such as 2024-01-31, or leave it out."
        )
    if written.is_ambiguous and "," in text:
        raise ValueError(f"{text!r} could be {written.point:g} or {written.comma:g}; send the one you mean.")
    return next(number for number in (written.point, written.comma) if number is not None)


def _is_many(raw: object) -> bool:
    if isinstance(raw, list | tuple):
        return True
    return isinstance(raw, Iterable) and not isinstance(raw, str | bytes | Mapping)


def _spelled(raw: object) -> str:
    """A single value as a file would have it."""
    if isinstance(raw, bool):
        return "true" if raw else "false"
    if isinstance(raw, int):
        return str(raw)
    if isinstance(raw, float):
        return "" if math.isnan(raw) else repr(float(raw)).removesuffix(".0")
    if isinstance(raw, Mapping) or _is_many(raw):
        raise ValueError("This takes single values, not a list or an object; send text or a number.")
    return str(raw)


def _composed(text: str) -> str:
    """In normal form C and without NUL, which PostgreSQL cannot store."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("The text holds half of a surrogate pair; send valid Unicode.") from None
    return unicodedata.normalize("NFC", text.replace("\0", ""))
