"""Which features a user left blank, as one more category.

Someone who skips the questions about work is no average user. Only the sets of blanks that many training
users share are values of it, so a profile that merely gives a few features still gets the average effect.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from causpref.data.columns import Value

LEFT_BLANK = "left_blank"
_NOTHING = "(nothing)"


def blanks_of_one(names: Sequence[str], values: Mapping[str, Value]) -> str:
    return ", ".join(name for name in names if values.get(name) is None) or _NOTHING


def with_blanks(names: Sequence[str], users: pl.DataFrame) -> pl.DataFrame:
    """`users` and `blanks_of_one` for each. It is missing for those who gave none of `names`."""
    if not names:
        return users
    absent = [pl.lit(users[name].is_null()) if name in users.columns else pl.lit(True) for name in names]
    listed = [pl.when(blank).then(pl.lit(name)) for name, blank in zip(names, absent, strict=True)]
    blanks = pl.concat_str(listed, separator=", ", ignore_nulls=True).replace("", _NOTHING)
    return users.with_columns(pl.when(~pl.all_horizontal(absent)).then(blanks).alias(LEFT_BLANK))
