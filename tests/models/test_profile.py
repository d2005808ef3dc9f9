"""Reading a request's features."""

from causpref.data.columns import Column
from causpref.data.profile import ProfileReader


def test_a_latitude_or_longitude_that_cannot_be_one_gets_a_warning(recommender):
    coordinates = tuple(Column(name=name, type="number") for name in ("lat", "lon"))
    schema = recommender.pipeline.schema
    reader = ProfileReader(schema.model_copy(update={"user_columns": (*schema.user_columns, *coordinates)}))
    assert reader.read({"lat": -90, "lon": 350}).warnings == []
    warnings = reader.read({"lat": 999, "lon": -400}).warnings
    assert [(warning["code"], warning["field"]) for warning in warnings] == [
        ("out_of_range", "features.lat"),
        ("out_of_range", "features.lon"),
    ]
