"""The largest tables that are read. Anything beyond is refused before it fills the memory."""

from causpref.errors import DataError

MAX_COLUMNS = 2_000
MAX_CELL = 100_000  # characters
MAX_LINE = 4 * 2**20  # characters
MAX_ID = 1_000  # bytes, as over HTTP
MAX_TEXT = 16 * 2**30  # bytes, decompressed
MAX_WHOLE = 2**30  # bytes, decompressed, of formats that are parsed in one piece: xlsx and JSON arrays
MAX_EXPANSION = 200  # times the compressed size
ANY_EXPANSION = 64 * 2**20  # bytes up to which a file may compress as well as it likes
MAX_TABLE_CELLS = 2_000_000_000  # of a Parquet file, a folder of parts or a query
MAX_PARTS = 100_000
MAX_PART_DEPTH = 10  # folders
MAX_SHEET_CELLS = 50_000_000
MAX_SPARSE_CELLS = 20_000_000  # in one block of text


def check_columns(source: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{source} has {count:,} columns; the limit is {MAX_COLUMNS:,}. Leave some out, "
            "or put flags into one list column such as a|b."
        )


def check_size(source: str, expanded: int, stored: int, limit: int) -> None:
    if expanded > limit:
        raise DataError(
            f"{source} holds more than {limit // 2**20:,} MiB, the limit for its format. "
            "Save it as Parquet, or import it in parts."
        )
    if expanded > max(ANY_EXPANSION, MAX_EXPANSION * stored):
        raise DataError(
            f"{source} expands to more than {MAX_EXPANSION} times its size, the limit. "
            "If it really is a table, save it as plain CSV or Parquet."
        )


def check_cells(source: str, rows: int, columns: int, limit: int) -> None:
    check_columns(source, columns)
    if rows * columns > limit:
        raise DataError(
            f"{source} spans {rows:,} rows of {columns:,} columns; the limit is {limit:,} cells. "
            "Remove stray cells and unused columns, or import it in parts."
        )


def check_density(source: str, rows: int, columns: int, written: int) -> None:
    """Rows that leave out most columns take far more memory than their text."""
    check_columns(source, columns)
    if rows * columns > max(MAX_SPARSE_CELLS, 10 * written):
        raise DataError(
            f"{source} has {columns:,} columns, and its rows leave out nearly all of them. "
            "Remove the unused columns, or put flags into one list column such as a|b."
        )
