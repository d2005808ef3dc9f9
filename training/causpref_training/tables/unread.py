"""Point out files that were left unread, in case a table is missing only because of its name."""

from pathlib import Path

from causpref.errors import DataError
from causpref.locations import Location
from causpref_training.tables.discovery import table_files
from causpref_training.tables.formats import read_chunks
from causpref_training.tables.ids import find_id
from causpref_training.tables.raw import Origin
from causpref_training.tables.report import Finding, Report
from causpref_training.tables.settings import FileSettings

_MOST = 5  # files


def unread_files(folder: Location, absent: dict[str, str], report: Report) -> list[Finding]:
    """`absent` has the id field of each table that was not found."""
    read = {Path(table.source).name for table in report.tables}
    unread = [name for name in table_files(folder) if name not in read][:_MOST]
    if not absent or not unread:
        return []
    flags = [
        f"--{kind} {name}"
        for kind, field in absent.items()
        for name in unread
        if isinstance(folder, Path)  # a hint is not worth a download
        and _lists(folder / name, field, [table.fields.get(field) for table in report.tables])
    ]
    advice = f" To read one, add {' or '.join(flags)}." if flags else ""
    return [Finding("unread_files", f"Some files are not read.{advice}", examples=unread)]


def _lists(path: Path, field: str, likely: list[str | None]) -> bool:
    """Whether the file starts with one row for each of some ids."""
    try:
        table = next(read_chunks(Origin(path, FileSettings(), path.name, {field: [None, *likely, "id"]})))
        ids = table.columns[find_id(table, field)]
    except DataError:
        return False
    return ids.n_unique() > 0.9 * len(ids)
