"""Prometheus metrics. With several workers, counts are summed over all of them."""

import os
from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from causpref_service.settings import MULTIPROCESS_FOLDER
from causpref_service.storage.conversions import ListGroup
from causpref_service.storage.jobs import Status

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "causpref_requests", "Requests answered.", ["route", "method", "status"], registry=registry
        )
        self._seconds = Histogram(
            "causpref_request_seconds", "Time to answer.", ["route"], buckets=BUCKETS, registry=registry
        )
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}
        self.events = Counter("causpref_feedback_events", "Feedback events stored.", registry=registry)
        self.tracking = Counter(
            "causpref_tracking_messages", "Messages to the tracking API.", ["outcome"], registry=registry
        )
        self.warnings = Counter(
            "causpref_warnings", "Warnings in recommendations.", ["code"], registry=registry
        )
        group = ["version", "placement"]
        self._lists = Counter("causpref_lists_served", "Lists served.", group, registry=registry)
        self.conversions = Counter("causpref_lists_converted", "Lists converted.", group, registry=registry)

    def count_lists(self, group: ListGroup, count: int) -> None:
        self._lists.labels(group.version, group.placement).inc(count)
        self.conversions.labels(group.version, group.placement)  # from 0, so that a rate sees the first

    def observe(self, route: str, method: str, status: int, seconds: float) -> None:
        key = (route, method if method in METHODS else "other", status)
        series = self._series.get(key)
        if series is None:
            series = self._series[key] = (self._requests.labels(*key), self._seconds.labels(route))
        series[0].inc()
        series[1].observe(seconds)

    def render(self, state: Iterable[Metric]) -> bytes:
        """`state` is read at each scrape: the shared files could never drop an old version's label."""
        counted = self._registry
        present = CollectorRegistry()
        if os.environ.get(MULTIPROCESS_FOLDER):
            counted = CollectorRegistry()
            multiprocess.MultiProcessCollector(counted)  # type: ignore[no-untyped-call]
        present.register(_Fixed(list(state)))
        return generate_latest(counted) + generate_latest(present)


class _Fixed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def flag(name: str, meaning: str, value: bool) -> Metric:
    return GaugeMetricFamily(f"causpref_{name}", meaning, value=int(value))


def model_info(version: str | None) -> Metric:
    gauge = GaugeMetricFamily("causpref_model_info", "The version being served.", labels=["version"])
    if version is not None:
        gauge.add_metric([version], 1)
    return gauge


def job_counts(counts: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily("causpref_jobs", "Retraining jobs on record.", labels=["status"])
    for status in get_args(Status):
        gauge.add_metric([status], counts.get(status, 0))
    return gauge
