"""What the report says about a column: its values in brief, and any way in which it may be misread."""

import polars as pl

from causpref.data.cleaning import shown_value
from causpref.data.columns import Column, name_words, named_axis, names_a_code
from causpref_training.tables.categories import holds_lists
from causpref_training.tables.cells import value_counts
from causpref_training.tables.report import EXAMPLES, Finding, quoted
from causpref_training.tables.type_inference import ColumnData, infer_role, is_long, is_text, names_a_measure

_LIST_SEPARATORS = (",", ";", "/")


def describe(column: Column, values: pl.Series) -> str:
    if values.dtype == pl.List(pl.Float64):
        return f"{len(values.drop_nulls()[0]):,} numbers each" if values.count() else ""
    known = (values.explode() if values.dtype.is_nested() else values).drop_nulls()
    if known.is_empty():
        return ""
    if column.format == "date":
        return " to ".join(str(shown_value(column, years))[:10] for years in known.sort()[[0, -1]])
    if known.dtype.is_float():
        return f"{known.to_numpy().min():.6g} to {known.to_numpy().max():.6g}"
    counts = value_counts(known)
    shown = [text if len(text) <= 16 else f"{text[:15]}…" for text in counts["value"].head(EXAMPLES)]
    return ", ".join(shown) + (f", … ({counts.height:,} in all)" if counts.height > EXAMPLES else "")


def warn_about(data: ColumnData, column: Column, values: pl.Series, *, is_inferred: bool) -> None:
    """For a column whose type and role the user has not declared."""
    if column.type == "category" and is_inferred:
        _on_mostly_numbers(data, column)
    if (
        data.cells.dtype == pl.String
        and column.type not in ("number", "vector")
        and not holds_lists(data.text)
    ):
        _on_hidden_lists(data, column)
    if column.type == "number" and column.role == "feature":
        _on_numbers_with_commas(data, column)
        _on_serial_dates(data, column, values)
        _on_coordinates(data, column, values)
    if column.type == "category" and column.role != "ignore":
        _on_na(data, column, values)
    if not is_inferred:
        _on_outdated_memory(data, column, values)


def _on_mostly_numbers(data: ColumnData, column: Column) -> None:
    parsed = data.quantities
    origin = data.table.origin
    is_mostly_numbers = parsed.values.count() > parsed.unread.count()
    has_few_words = parsed.unread.drop_nulls().n_unique() <= 2 < parsed.values.drop_nulls().n_unique()
    if (is_mostly_numbers or (has_few_words and names_a_measure(column.name))) and not _is_code(data):
        remedy = origin.setting("missing = [...]", column.name)
        message = f"without a number, so the column is a category. If they mean missing, {remedy}."
        finding = Finding("mostly_numbers", message, column=column.name)
        data.table.warn(finding, parsed.unread.is_not_null(), parsed.unread)


def _is_code(data: ColumnData) -> bool:
    return names_a_code(data.name) or data.filled.str.contains(r"^0\d+$").any()


def _on_hidden_lists(data: ColumnData, column: Column) -> None:
    """`a, b` cells are likely lists if there are far fewer different parts than different cells."""
    cells = data.filled.head(5_000).unique(maintain_order=True)
    for separator in _LIST_SEPARATORS:
        joined = cells.filter(cells.str.contains(separator, literal=True))
        parts = cells.str.split(separator).explode().str.strip_chars()
        # A column that is set aside for its length loses nothing by the doubt: shared parts are enough.
        is_too_long = column.role == "ignore" and separator != "/" and is_long(cells)
        most_parts = 0.75 * (len(parts) if is_too_long else len(cells))
        if len(joined) > len(cells) / 3 and parts.n_unique() < most_parts:
            remedy = data.table.origin.setting(f'separator = "{separator}"', column.name)
            message = f"A cell is read as one value. If it is a list, {remedy}."
            data.table.origin.warn("looks_like_list", message, column.name, examples=[quoted(joined[0])])
            return


def _on_numbers_with_commas(data: ColumnData, column: Column) -> None:
    """`28,2` is a number with a decimal comma, or two ids. A file with semicolons speaks for the number."""
    origin = data.table.origin
    if data.cells.dtype != pl.String or origin.settings.decimal or names_a_measure(column.name):
        return
    is_plural = column.name.lower().endswith("s")
    has_decimal_commas = "decimal comma" in data.quantities.form and origin.separator != ";"
    joined = data.filled.filter(data.filled.str.contains(r"^[1-9]\d*(,[1-9]\d*)+$"))
    if (
        len(joined)
        and (has_decimal_commas or is_plural)
        and data.filled.str.contains(r"^(\d+)(,[1-9]\d*|,0)*$").all()
    ):
        remedy = origin.setting('separator = ","', column.name)
        message = (
            f'A cell is read as one number. If it is a list, {remedy}; if not, set type = "number" there.'
        )
        origin.warn("looks_like_list", message, column.name, examples=[quoted(joined[0])])


def _on_serial_dates(data: ColumnData, column: Column, values: pl.Series) -> None:
    if "date" in name_words(column.name) and values.count() and values.is_between(10_000, 60_000).all():
        message = "It is read as plain numbers, which dates in requests will not match. Format it as dates."
        data.table.origin.warn("serial_dates", message, column.name)


def _on_coordinates(data: ColumnData, column: Column, values: pl.Series) -> None:
    if axis := column.axis or named_axis(column.name):
        limit = 90 if axis == "latitude" else 180
        message = (
            f"beyond ±{limit}, which no {axis} is. Give degrees, and check that the two are not swapped."
        )
        data.table.warn(Finding("not_degrees", message, column=column.name), values.abs() > limit, values)


def _on_na(data: ColumnData, column: Column, values: pl.Series) -> None:
    origin = data.table.origin
    remedy = origin.setting('missing = ["NA"]', column.name)
    finding = Finding(
        "na_is_a_value", f"with NA, kept as a value. If it means missing, {remedy}.", column=column.name
    )
    data.table.note(finding, values == "NA")


def _on_outdated_memory(data: ColumnData, column: Column, values: pl.Series) -> None:
    origin = data.table.origin
    if column.role == "ignore":
        kind = "text" if column.type == "category" and is_text(data) else column.type
        if len(values) < 20 or infer_role(data, kind, values)[0] != "feature":
            return
        remedy = origin.setting('role = "feature"', column.name)
        message = f"It stays set aside, as in earlier imports. To learn from it, {remedy}."
    elif column.type == "category" and holds_lists(data.text):
        remedy = origin.setting('type = "list"', column.name)
        message = f"It stays a category, as in earlier imports, but holds lists. To split them, {remedy}."
    else:
        return
    origin.warn("remembered", message, column.name)
