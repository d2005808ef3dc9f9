import json
import shutil

import pytest

from causpref import CheckpointError, Recommender
from causpref.checkpoint import Checkpoint
from causpref_training.data.simulation import EXAMPLE_FEATURES

FILES = [
    "graph.json",
    "items.parquet",
    "items.safetensors",
    "manifest.json",
    "schema.json",
    "weights.safetensors",
]


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "[copy]*")


def test_it_holds_no_pickle_and_no_user(checkpoint):
    assert sorted(file.name for file in checkpoint.iterdir()) == FILES
    assert not any(b'"u17"' in file.read_bytes() for file in checkpoint.iterdir())


def test_saving_and_loading_change_no_answer(copy, recommender, tmp_path):
    Checkpoint.load(copy).save(tmp_path / "again")
    assert Recommender.load(tmp_path / "again").recommend(EXAMPLE_FEATURES) == recommender.recommend(
        EXAMPLE_FEATURES
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["flipped", "cut", "deleted"])
def test_a_damaged_file_is_refused_by_name(copy, name, harm):
    content = (copy / name).read_bytes()
    middle = content.index(b"age", 40) if name == "manifest.json" else len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 2]) + content[middle + 1 :]
    (copy / name).write_bytes(flipped if harm == "flipped" else content[:middle])
    if harm == "deleted":
        (copy / name).unlink()
    with pytest.raises(CheckpointError, match=name):
        Recommender.load(copy)


def test_a_newer_format_is_refused_with_the_remedy(copy):
    (copy / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(CheckpointError, match=r"version 99.*Upgrade"):
        Recommender.load(copy)


def test_a_failed_save_leaves_the_old_checkpoint_and_nothing_else(copy, checkpoint, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("polars.DataFrame.write_parquet", disk_full)
    with pytest.raises(CheckpointError, match="No space"):
        Checkpoint.load(checkpoint).save(copy)
    assert Recommender.load(copy).recommend()["items"]
    assert list(copy.parent.iterdir()) == [copy]


def test_saving_replaces_a_checkpoint_but_never_other_files(copy, paper):
    paper.save(copy)
    assert Recommender.load(copy).settings["preset"] == "paper"
    assert list(copy.parent.iterdir()) == [copy]
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(CheckpointError, match="not a checkpoint"):
        paper.save(copy)
    assert (copy / "notes.txt").read_text() == "mine"
