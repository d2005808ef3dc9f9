"""A checkpoint's graph, without the cost of making it ready to serve."""

from functools import partial
from pathlib import Path

from causpref.checkpoint import Checkpoint
from causpref.errors import DataError
from causpref.responses import GraphReply
from causpref_service.checkpoints import read_checkpoint
from causpref_service.home import Home
from causpref_service.serving.loading import NO_MODEL
from causpref_service.storage.versions import find_version, live_version


def version_graph(home: Home, name: str | None) -> GraphReply:
    """Of the live version if `name` is None."""
    with home.database.reading() as connection:
        version = live_version(connection) if name is None else find_version(connection, name)
    if version is None:
        raise DataError(NO_MODEL)
    return read_checkpoint(home, version, partial(checkpoint_graph, version=version.name))


def checkpoint_graph(folder: Path, version: str | None = None) -> GraphReply:
    checkpoint = Checkpoint.load(folder)
    return checkpoint.graph.describe(checkpoint.schema, version or checkpoint.manifest.digest())
