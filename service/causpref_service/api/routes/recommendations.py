"""Ask the model."""

from fastapi import Request, Response

from causpref.responses import Explanation, GraphReply, SchemaReply
from causpref_service.api import answers
from causpref_service.api.bodies import ExplainQuery, RecommendQuery, SimilarQuery
from causpref_service.api.gateway import TRIAL
from causpref_service.api.routing import TheService, as_json, router

routes = router("Recommendations")

EXAMPLE: answers.ServedRecommendations = {
    "model_version": "3",
    "items": [
        {
            "item_id": "r17",
            "label": "Lakeside",
            "score": 4.21,
            "parents": [
                {
                    "kind": "feature",
                    "feature": "dining_spend",
                    "value": 260,
                    "contribution": 1.9,
                    "via": [{"feature": "price", "value": 84.0}],
                }
            ],
        }
    ],
    "warnings": [],
    "next_cursor": None,
    "recommendation_id": "WyIzIiwiaG9tZSJd.6b2e7f10.5f0c1d9a2b7e1a..Qm3x.c41d0be2a9f3776e05b8",
}


# The gateway takes a shorter way to `answers.recommend`. This declaration is what OpenAPI describes.
@routes.post(
    "/recommend",
    response_model=answers.ServedRecommendations,
    responses={200: {"content": {"application/json": {"example": EXAMPLE}}}},
)
async def recommend(query: RecommendQuery, service: TheService) -> Response:
    """Ranked items, each with the up to three parents that raised its score most."""
    return as_json(await answers.recommend(service, query))


@routes.post("/explain", response_model=Explanation)
async def explain(query: ExplainQuery, service: TheService) -> Response:
    """Why one item has its score: `baseline` and the parents' contributions add up to it."""
    return as_json(await answers.explain(service, query))


@routes.post("/similar", response_model=answers.ServedSimilarItems)
async def similar(query: SimilarQuery, service: TheService, request: Request) -> Response:
    """Substitutes for this item."""
    trial = request.headers.get("x-request-id", "").startswith(TRIAL.decode())
    return as_json(await answers.similar(service, query, trial))


@routes.get("/graph", response_model=GraphReply)
async def graph(service: TheService) -> Response:
    """The graph that the live model ranks by."""
    return as_json(service.model.current().graph())


@routes.get("/schema", response_model=SchemaReply)
async def schema(service: TheService) -> Response:
    """The features, their types and their known values."""
    return as_json(await service.scoring.run(service.model.current().schema))
