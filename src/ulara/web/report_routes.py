"""The routes that read weights, health, alerts and doubtful labels."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct, defstruct

from ulara.feedback.review import Suspect, as_csv
from ulara.schemas.messages import DEFAULT_STREAM, Alert
from ulara.web.exchange import as_json
from ulara.web.service import AnyStream, Service, Stream

MOST_LISTED = 10_000
Limit = Annotated[int, Query(ge=1, le=MOST_LISTED)]


class StreamWeights(Struct):
    """How many requests a stream has learned from, and each ranker's share of its weight."""

    queries: int
    weights: dict[str, float]


class OpenIncident(Struct):
    """A fault that has not ended. One about a pair names the `other` ranker in its evidence."""

    kind: str
    since: float
    ranker: str
    evidence: dict[str, Any]


class PastIncident(OpenIncident):
    """A fault that has ended, with its examples."""

    ended: str
    until: float


class _Status(Struct):
    status: str
    since: float | None
    incidents: list[OpenIncident]
    is_judged: bool


class ScopeHealth(_Status):
    """The status of one version of a ranker, or of the ranker in one segment."""

    requests: int


class ProbeResults(Struct):
    """What the rankers last answered to the fixed queries."""

    queries: int
    last_time: float
    changed: dict[str, int]
    unanswered: dict[str, int]


class RankerHealth(_Status):
    """One ranker's status and figures, now and over time."""

    versions: dict[str, ScopeHealth]
    segments: dict[str, ScopeHealth]
    past_incidents: list[PastIncident]
    weight: float | None
    agreement: float | None
    answer_rate: float | None
    list_length: float | None
    latency_ms: float | None
    quality: float | None
    examples: list[dict[str, Any]]
    history: dict[str, list[float | None]]


class Alike(Struct):
    """How far each pair of rankers has lately held the same items near the top."""

    rankers: list[str]
    overlap: list[list[float | None]]


class Health(Struct):
    """A stream's rankers, now and over time. Times are Unix seconds."""

    stream: str
    queries: int
    rankers: dict[str, RankerHealth]
    last_request: float | None
    history_times: list[float]
    history_gaps: list[list[float]]
    alike: Alike
    probes: ProbeResults | None
    labels: dict[str, int]
    method: str
    is_learned: bool


_DoubtfulLabel: Any = defstruct(
    "DoubtfulLabel", Suspect.__annotations__.items(), namespace={"__doc__": Suspect.__doc__}
)


def add_reading(router: APIRouter, service: Service) -> None:
    """Add the routes."""
    aggregator, route = service.aggregator, service.document.route

    @router.get("/weights", **route(dict[str, StreamWeights]))
    async def weights(stream: AnyStream = None, method: str | None = None) -> Response:
        """Give the weights in force by stream, or those that another method would have."""
        report = await service.read(stream, lambda: aggregator.report(method))
        return as_json({name: own for name, own in report.items() if stream in (None, name)})

    @router.get("/health", **route(Health))
    async def ranker_health(stream: Stream = DEFAULT_STREAM) -> Response:
        """Give each ranker's status, figures and history, and which rankers are alike."""
        return await service.read(stream, lambda: as_json(aggregator.health(stream)))

    @router.get("/alerts", **route(list[Alert]))
    async def alerts(stream: AnyStream = None, limit: Limit = 100) -> Response:
        """List the latest alerts, newest first."""
        most = limit if stream is None else MOST_LISTED
        latest = await service.read(stream, lambda: aggregator.alerts(most))
        return as_json([alert for alert in latest if stream in (None, alert.stream)][:limit])

    @router.get("/review", **route(list[_DoubtfulLabel], also_gives="text/csv"))
    async def review(
        stream: Stream = DEFAULT_STREAM,
        limit: Limit = 50,
        form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
    ) -> Response:
        """List the judgments that are most likely to be wrong, with the evidence."""

        def answer() -> Response:
            found = aggregator.review(stream, limit)
            if form == "json":
                return as_json([each._asdict() for each in found])
            download = {"Content-Disposition": 'attachment; filename="doubtful-labels.csv"'}
            return Response(as_csv(found), headers=download, media_type="text/csv")

        return await service.read(stream, answer)
