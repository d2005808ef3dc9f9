"""Read the column of an items table that says which items are hidden."""

from collections.abc import Collection

import polars as pl

from causpref.data.cleaning import category_key
from causpref_training.tables.categories import categories
from causpref_training.tables.cells import as_text, map_distinct
from causpref_training.tables.ids import find_column
from causpref_training.tables.names import matching, name_key
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding
from causpref_training.tables.settings import Mapped

_NAMES = ("hidden", "ishidden")
_TRUTHS = {"yes": True, "1": True, "y": True, "no": False, "0": False, "n": False}


def read_hidden(
    table: RawTable, mapped: Mapped, in_use: Collection[str], *, partial: bool
) -> pl.Series | None:
    """From the column that the settings name, or else a yes/no `hidden` that is no ordinary column yet."""
    origin = table.origin
    header = list(table.columns)
    if mapped is False or origin.settings.exported or (mapped and partial and not matching(mapped, header)):
        return None
    likely = (name for name in header if name_key(name) in _NAMES and not matching(name, in_use))
    if (source := find_column(origin, header, "hidden", mapped) if mapped else next(likely, None)) is None:
        return None
    cells = table.columns[source]
    if cells.dtype.is_nested() and not mapped:
        return None
    text = categories(as_text(table.single(cells)), one_spelling=False)
    hidden = map_distinct(text, lambda cell: _TRUTHS.get(category_key(cell)), pl.Boolean)
    if (unread := text.is_not_null() & hidden.is_null()).any():
        if mapped:
            raise table.error(unread, text, "is not yes or no. Correct it, or name another column as hidden.")
        return None
    origin.report.fields["hidden"] = source
    remedy = origin.setting("hidden = false")
    message = f"hidden, and never recommended. To read it as an ordinary column, {remedy}."
    table.note(Finding("hidden", message, column=source), hidden)
    return hidden
