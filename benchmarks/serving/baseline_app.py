"""What /recommend is held against: a route that does nothing, and an unexplained dot-product server."""

import os
import zlib
from typing import Any

import numpy as np
from fastapi import FastAPI, Response
from pydantic import BaseModel


class Question(BaseModel):
    features: dict[str, Any]
    k: int


def create_app() -> FastAPI:
    app = FastAPI()
    factors = np.random.default_rng(0).standard_normal((int(os.environ["CATALOGUE_SIZE"]), 32), np.float32)

    async def nothing(question: Question) -> Response:
        return Response(b"{}", media_type="application/json")

    async def every_item(question: Question) -> list[int]:
        losses = -(factors @ factors[zlib.crc32(repr(question.features).encode()) % len(factors)])
        best = losses.argpartition(question.k)[: question.k]
        return sorted(best.tolist(), key=losses.item)

    app.post("/empty")(nothing)
    app.post("/dot")(every_item)
    return app
