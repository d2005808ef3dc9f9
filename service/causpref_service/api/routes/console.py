"""The routes of the two pages and their files. None needs a key, and none holds any data."""

from fastapi import APIRouter, Request, Response

from causpref_service.api.problems import Problem
from causpref_service.console.assets import Assets

PAGES = {"/": "index.html", "/docs": "docs.html", "/favicon.ico": "icon.svg"}


def page_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    assets = Assets()

    def send(request: Request) -> Response:
        asset = assets.find(PAGES.get(request.scope["path"]) or request.path_params.get("name", ""))
        if asset is None:
            raise Problem(404, "not_found", "There is no such file. The console is at /.")
        return asset.reply(request.headers)

    for path in (*PAGES, "/static/{name:path}"):
        routes.add_api_route(path, send, methods=["GET", "HEAD"])
    return routes
