"""The reply of `GET /drift`, and the same facts as Prometheus gauges."""

from collections.abc import Callable
from math import isfinite

from prometheus_client.core import GaugeMetricFamily, Metric
from typing_extensions import TypedDict

from causpref import Recommender
from causpref.data.columns import ColumnType
from causpref.data.encoding import CategoryEncoding, ScalarEncoding
from causpref_service.drift.comparison import compare, unseen_in_training
from causpref_service.drift.histograms import Counts, HistogramLayout


class Shares(TypedDict):
    """`recent` is null while there is nothing to take a share of."""

    training: float
    recent: float | None


class Bin(Shares):
    label: str


class FeatureDrift(TypedDict):
    """`drifted` is `distance` > `limit`. `limit` is null while too few requests have `given` a value."""

    feature: str
    type: ColumnType
    parent: bool
    environment: bool
    drifted: bool
    distance: float | None
    limit: float | None
    given: int
    missing: Shares
    unseen: Shares | None
    bins: list[Bin]


class Drift(TypedDict):
    """`job_id` is the last job that drift queued, if that was within the window."""

    model_version: str
    window_seconds: int
    requests: int
    retrain_on_drift: bool
    job_id: str | None
    features: list[FeatureDrift]


def judge(recommender: Recommender, counts: Counts) -> list[FeatureDrift]:
    layout = HistogramLayout(recommender)
    graph = recommender.graph()
    parents = {edge["source"] for edge in graph["edges"]}
    if f"user.{recommender.pipeline.schema.place_node}" in parents:
        parents |= {f"user.{encoding.name}" for encoding in recommender.pipeline.schema.coordinates}
    requests = int(counts[0])
    users = recommender.metrics["data"]["users"]
    features = []
    for encoding, span in zip(layout.encodings, layout.blocks, strict=True):
        block = counts[span]
        found = compare(encoding, block, users)
        given = int(block[0])
        rows = zip(found.labels, found.training, found.recent, strict=True)
        features.append(
            FeatureDrift(
                feature=encoding.name,
                type=encoding.kind,
                parent=f"user.{encoding.name}" in parents,
                environment=encoding.name == graph["environment"],
                drifted=found.distance > found.limit,
                distance=round(found.distance, 4) if given else None,
                limit=round(found.limit, 4) if isfinite(found.limit) else None,
                given=given,
                missing=_shares(encoding.missing, 1 - given / max(requests, 1), requests),
                unseen=_unseen(encoding, block),
                bins=[Bin(label=label, **_shares(then, now, given)) for label, then, now in rows],
            )
        )
    return features


def changes_answers(feature: FeatureDrift) -> bool:
    """The environment is no parent, but it selects the edges."""
    return feature["parent"] or feature["environment"]


def gauges(drift: Drift) -> list[Metric]:
    def by_feature(name: str, meaning: str, read: Callable[[FeatureDrift], float | None]) -> Metric:
        gauge = GaugeMetricFamily(f"causpref_drift_{name}", meaning, labels=["feature", "used"])
        for feature in drift["features"]:
            if (value := read(feature)) is not None:
                gauge.add_metric([feature["feature"], str(changes_answers(feature)).lower()], value)
        return gauge

    return [
        GaugeMetricFamily("causpref_drift_requests", "Requests in the window.", value=drift["requests"]),
        by_feature("detected", "Whether the feature has drifted.", lambda f: int(f["drifted"])),
        by_feature("distance", "From the training users, 0 to 1.", lambda f: f["distance"]),
        by_feature("missing_ratio", "Requests without a value.", lambda f: f["missing"]["recent"]),
        by_feature(
            "unseen_ratio",
            "Values that the model does not know.",
            lambda f: f["unseen"]["recent"] if f["unseen"] else None,
        ),
    ]


def _unseen(encoding: ScalarEncoding, block: Counts) -> Shares | None:
    if not isinstance(encoding, CategoryEncoding):
        return None
    return _shares(unseen_in_training(encoding), block[-1] / max(block[0], 1), block[0])


def _shares(training: float, recent: float, among: int) -> Shares:
    return Shares(training=round(float(training), 4), recent=round(float(recent), 4) if among else None)
