"""The rules that clean a value, for files and requests alike."""

import math
import unicodedata

from causpref.columns import Column, Value

CLEANING_VERSION = 1  # stored in each checkpoint's schema


def category_key(text: str) -> str:
    """What two spellings of one category have in common."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def clean(column: Column, raw: object) -> Value:
    """The value to store for `raw`. Raises ValueError, with the remedy, if it cannot be one."""
    if raw is None or raw == "":
        return None
    if column.type == "list":
        parts = raw if isinstance(raw, list | tuple) else str(raw).split("|")
        return [text for part in parts if (text := str(part).strip())] or None
    if isinstance(raw, list | tuple | dict):
        raise ValueError(f"{column.name} takes one value; send a {column.type}.")
    if column.type == "category":
        return str(raw).strip() or None
    try:
        number = float(raw)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(f"{raw!r} is not a number; send one such as 31, or leave it out.") from None
    return number if math.isfinite(number) else None
