"""The routes that start, stop and read a stream's experiment."""

from fastapi import APIRouter, Response

from ulara.aggregator.experiments import HoldoutShare, TrafficShare
from ulara.experiments.verdict import Result
from ulara.schemas.messages import DEFAULT_STREAM, Name
from ulara.web.exchange import as_json
from ulara.web.operator_routes import OnStream, add_action
from ulara.web.service import Service, Stream


class NewExperiment(OnStream):
    """The method to try the stream's own against, and on what share of the requests."""

    against: Name = "rrf"
    share: TrafficShare = 1.0
    holdout: HoldoutShare | None = None


def add_experiments(router: APIRouter, service: Service) -> None:
    """Add the routes."""
    aggregator = service.aggregator
    add_action(
        router, service, "/experiment/start", aggregator.start_experiment, NewExperiment, Result
    )
    add_action(router, service, "/experiment/stop", aggregator.stop_experiment, OnStream, Result)

    @router.get("/experiment", **service.document.route(Result))
    async def experiment(stream: Stream = DEFAULT_STREAM) -> Response:
        """The latest experiment's counts, and a verdict that is valid however often you look."""
        return as_json(await service.read(stream, lambda: aggregator.experiment(stream)))
