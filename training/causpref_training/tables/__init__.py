"""Read the tables people have into a `Dataset`, and write tables out again.

`reading` leads the way: `discovery` finds the sources, `formats` turns each into raw rows, `events` and
`entities` account for every row, and `features` settles each column with the help of `type_inference`.
"""

from causpref.locations import without_secrets
from causpref_training.tables.discovery import Sources
from causpref_training.tables.exporting import describe_export, write_dataset, write_settings
from causpref_training.tables.profiles import read_profiles
from causpref_training.tables.reading import Reading, read_dataset
from causpref_training.tables.report import Report
from causpref_training.tables.writing import write_table

__all__ = [
    "Reading",
    "Report",
    "Sources",
    "describe_export",
    "read_dataset",
    "read_profiles",
    "without_secrets",
    "write_dataset",
    "write_settings",
    "write_table",
]
