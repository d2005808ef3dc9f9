"""The graphs of versions that need not be live."""

from causpref.errors import CheckpointError
from causpref.responses import GraphReply
from causpref_service.api.routing import TheService, router
from causpref_service.errors import ConflictError
from causpref_service.serving.graphs import version_graph

routes = router("Models")


@routes.get("/models/{version}/graph")
async def get_version_graph(version: str, service: TheService) -> GraphReply:
    """What `GET /graph` would give if this version were live."""
    store = service.writable()
    try:
        return await store.swaps.run(lambda: version_graph(store.home, version))
    except CheckpointError as error:
        raise ConflictError(f"Version {version} has no graph to show. {error}") from None
