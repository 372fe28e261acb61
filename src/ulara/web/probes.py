"""The routes that an orchestrator and Prometheus ask."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from ulara.aggregator.status import webhook_of
from ulara.judge.judge import judge_readings
from ulara.telemetry.alerts import AlertLog
from ulara.telemetry.metrics import CONTENT_TYPE, Metrics
from ulara.telemetry.reading import Reading
from ulara.web.service import NO_WEIGHTS_YET, Service

_PENDING = "pending"


def add_probes(router: APIRouter, service: Service, alerts: AlertLog | None) -> None:
    """Add the routes. `alerts` is where this process's own alerts go, if it raises any."""
    aggregator, webhook = service.aggregator, webhook_of(service.aggregator)
    pending = Reading(
        "messages_pending", "On their way to Kafka.", lambda: aggregator.counts().get(_PENDING, 0)
    )
    metrics = Metrics(
        lambda: {name: count for name, count in aggregator.counts().items() if name != _PENDING},
        lambda: aggregator.age,
        alerts.counts if alerts else None,
        lambda: map(aggregator.health, aggregator.streams()),
        [pending, *([webhook.posts] if webhook else [])],
    )
    metrics.experiments = lambda: ((s, aggregator.experiment(s)) for s in aggregator.streams())
    if aggregator.judge_status():
        metrics.more += judge_readings(aggregator.judge_status)

    @router.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        """Answer 200 for as long as the process runs. It needs no token."""
        return "ok\n"

    @router.get("/readyz", response_class=PlainTextResponse)
    async def readyz() -> Response:
        """Answer 503 until the weights have been read once, and 200 even in later outages."""
        if service.has_weights:
            return PlainTextResponse("ready\n")
        return PlainTextResponse(f"{NO_WEIGHTS_YET}\n", 503)

    @router.get("/metrics", response_class=PlainTextResponse)
    async def prometheus_metrics() -> Response:
        """Give counts by outcome, the weights' age, alerts, and each ranker's figures."""
        return Response(await service.aside(metrics.text), media_type=CONTENT_TYPE)
