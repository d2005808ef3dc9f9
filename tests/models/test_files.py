from pathlib import Path

import pytest

from causpref import DataError
from causpref.files import atomic_write, new_folder


def write_file(path, text):
    path.write_text(text)


def write_folder(path, text):
    path.mkdir()
    (path / text).write_text(text)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_text() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("write", "expected"), [(write_file, {"out": "new"}), (write_folder, {"out": True, "out/new": "new"})]
)
def test_a_write_replaces_the_old_one_only_if_it_finishes(tmp_path, write, expected):
    write(tmp_path / "out", "old")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out") as draft:
        write(draft, "new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
    with atomic_write(tmp_path / "out") as draft:
        write(draft, "new")
    assert contents(tmp_path) == expected


def test_a_new_folder_may_be_the_empty_working_folder_but_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_folder(Path()) as draft:
        write_folder(draft, "first")
    with pytest.raises(DataError, match="not an empty folder"), new_folder(Path()) as draft:
        write_folder(draft, "second")
    assert contents(Path()) == {"first": "first"}
