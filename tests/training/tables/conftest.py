import pytest

from causpref.errors import DataError
from causpref_training.tables import Sources, read_dataset


@pytest.fixture(autouse=True)
def _away_from_other_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    """Write the given tables, as text or bytes, and `causpref.toml` into a folder, and read it."""

    def read(toml=None, files=None, *, users=None, items=None, interactions=None, **options):
        tables = {"users.csv": users, "items.csv": items, "interactions.csv": interactions}
        for name, content in (tables | {"causpref.toml": toml} | (files or {})).items():
            if content is not None:
                (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(Sources(tmp_path), **{"partial": interactions is None} | options)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    """The message with which `read` refuses."""

    def refusal(*args, **options):
        with pytest.raises(DataError) as caught:
            read(*args, **options)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal


@pytest.fixture
def column(read):
    """Read cells as one items column: its type, role, values and warning codes."""

    def column(name, cells, toml=None, **options):
        rows = "".join(f"i{row}\t{cell}\n" for row, cell in enumerate(cells))
        reading = read(toml, items=f"item_id\t{name}\n{rows}", **options)
        (found,) = reading.dataset.item_columns
        warnings = [warning.code for warning in reading.report.tables[0].warnings]
        return found.type, found.role, reading.dataset.items[found.name].to_list(), warnings

    return column
