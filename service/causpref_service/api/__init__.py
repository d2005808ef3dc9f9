"""The HTTP API: a thin gateway in front of FastAPI routes, over plain functions, over storage."""
