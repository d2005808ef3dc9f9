"""Layouts other than the plain table: MovieLens' and RecBole's files, and a row for each property."""

import re
from collections.abc import Collection

import polars as pl

from causpref.errors import DataError
from causpref_training.tables.names import matching, name_key
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import quoted

_EVENTS = ("user_id", "item_id", "rating", "timestamp")
_GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama",
    "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western",
)  # fmt: skip
_FILMS = ("item_id", "title", "release_date", "video_release_date", "url", *_GENRES)
_HEADERLESS = {  # file name: separator and columns
    r"u\.data|u[1-5ab]\.(base|test)": ("\t", _EVENTS),
    r"u\.user": ("|", ("user_id", "age", "gender", "occupation", "zip_code")),
    r"u\.item": ("|", _FILMS),
    r"ratings\.dat": ("::", _EVENTS),
    r"users\.dat": ("::", ("user_id", "gender", "age", "occupation", "zip_code")),
    r"movies\.dat": ("::", ("item_id", "title", "genres")),
}
_PROPERTY = re.compile(r"(property|attribute|feature|field|variable)(name|key)?|name|key")
_VALUE = re.compile(r"(property|attribute|feature|field)?value")
_ATOMIC = re.compile(r"(.+):(token|token_seq|float|float_seq)", re.IGNORECASE)


def movielens_layout(file_name: str, first_line: str) -> tuple[str, tuple[str, ...]] | None:
    """The separator and columns, if both the file's name and its first line are as MovieLens has them."""
    for pattern, (separator, header) in _HEADERLESS.items():
        cells = first_line.split(separator)
        is_named = re.fullmatch(rf"({pattern})(\.gz)?", file_name, re.IGNORECASE)
        if is_named and len(cells) == len(header) and cells[0].isdigit():
            return separator, header
    return None


def with_genres_as_list(table: RawTable) -> RawTable:
    """MovieLens' nineteen genre flags as one list."""
    if tuple(table.columns) != _FILMS:
        return table
    flagged = [pl.when(table.columns[genre] == "1").then(pl.lit(genre)).alias(genre) for genre in _GENRES]
    genres = pl.select(genres=pl.concat_list(flagged).list.drop_nulls()).to_series()
    others = {name: cells for name, cells in table.columns.items() if name not in _GENRES}
    return table.with_columns(others | {"genres": genres})


def without_atomic_types(table: RawTable) -> RawTable:
    """A RecBole table with plain names, such as `age` for `age:token`. Its origin keeps the types."""
    fields = {name: found for name in table.columns if (found := _ATOMIC.fullmatch(name))}
    names = {name: fields[name][1] if name in fields else name for name in table.columns}
    if not fields or len(set(names.values())) < len(names) or table.origin.settings.exported:
        return table
    table.origin.declared = {field[1]: field[2].lower() for field in fields.values()}
    return table.with_columns({new: table.columns[old] for old, new in names.items()})


def check_wide(table: RawTable, source: str, in_use: Collection[str]) -> None:
    """Refuse a table with a row for each id and property, of which only the last would be left."""
    names = [name for name in table.columns if not matching(name, in_use)]
    named, value = (
        next((name for name in names if pattern.fullmatch(name_key(name))), None)
        for pattern in (_PROPERTY, _VALUE)
    )
    if named is None or value is None:
        return
    pairs = pl.DataFrame({"id": table.columns[source], "name": table.columns[named]})
    if pairs.n_unique() > 1.5 * pairs["id"].n_unique():
        raise DataError(
            f"{table.origin.name} is in long layout: each row holds one {quoted(named)} and its value. "
            f"Pivot it to one row for each {quoted(source)} and one column for each {quoted(named)}."
        )
