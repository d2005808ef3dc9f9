"""`causpref inspect`: show how the files are read, without storing anything."""

from pathlib import Path
from typing import Annotated

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, results, tell
from causpref_service.cli.sources import DataFolder, InteractionsFile, ItemsFile, UsersFile, sources

Write = Annotated[
    bool,
    typer.Option("--write", help="Write what was inferred to causpref.toml, keeping what it already says."),
]


def inspect(
    data: DataFolder = None,
    users: UsersFile = None,
    items: ItemsFile = None,
    interactions: InteractionsFile = None,
    write: Write = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Print how each file and column is read, with counts of the rows kept and set aside."""
    from causpref_training.tables import read_dataset, write_settings
    from causpref_training.tables.settings import SETTINGS_FILE

    is_one_side = data is None and interactions is None  # a users or items file can be looked at alone
    reading = read_dataset(sources(data, users, items, interactions), partial=is_one_side)
    report = reading.report
    if as_json:
        print_json(report.to_dict())
    else:
        results().print(report)
    if write:
        in_folder = None if reading.folder is None else reading.folder / SETTINGS_FILE
        target = in_folder or reading.settings_path or Path(SETTINGS_FILE)
        tell(f"Wrote {write_settings(report, target.parent, target.name)}")
