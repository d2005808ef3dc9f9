"""Keep text from running as a formula when a CSV file is opened in a spreadsheet.

Such a cell gets a leading apostrophe. One that already begins so gets another, which makes it reversible.
"""

import polars as pl

_FORMULA = r"'*(?:[\t\r\n]|\s*[-=+@－＝＋＠])"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def escape_formulas(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_NEGATIVE_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)


def unescape_formulas(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'({_FORMULA})", "${1}")
