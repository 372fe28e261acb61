"""A worker's metrics and readiness. They are worked out on the scraper's thread."""

from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import to_builtins

from ulara.engine.health import health_report
from ulara.experiments.verdict import result
from ulara.kafka.errors import server_errors
from ulara.schemas.errors import UnavailableError
from ulara.stores.weights import WeightsReader
from ulara.telemetry.metrics import Metrics
from ulara.telemetry.probes import probes
from ulara.telemetry.reading import Reading
from ulara.worker.fitter import home_of
from ulara.worker.fuser import FuserRole
from ulara.worker.fuser_task import FuserTask
from ulara.worker.learner import LearnerRole, LearnerTask
from ulara.worker.loop import Worker

# This is well within Prometheus's time-out, so that an outage of Kafka hides no other metric.
_LAG_SECONDS = 2


def fuser_probes(worker: Worker[FuserTask], role: FuserRole) -> AbstractContextManager[None]:
    """Answer probes for as long as the block lasts, if `metrics_port` is set."""
    output = role.output
    more = [
        Reading("answer_seconds", "From a request's first record.", lambda: output.since_first),
        Reading("fusing_seconds", "From a request's last record.", lambda: output.since_last),
        Reading(
            "replies_total", "Replies to callers.", output.replies.sender.counts.copy, "outcome"
        ),
    ]
    return _probes(worker, Metrics(age=lambda: role.weights.age, more=more))


def learner_probes(worker: Worker[LearnerTask], role: LearnerRole) -> AbstractContextManager[None]:
    """As for a fuser, and with the alerts, the fits, and the health of the streams it fits."""
    metrics = Metrics(
        age=lambda: role.age if worker.owned else 0,
        alerts=role.alert_log.counts,
        experiments=partial(_experiments, worker, role),
        health=partial(_health, worker, role, WeightsReader(role.config)),
        more=[
            *([role.webhook.posts] if role.webhook else []),
            Reading("fits_total", "Fits of labels.", lambda: role.fitter.counts, "outcome"),
        ],
    )
    return _probes(worker, metrics)


def _probes(worker: Worker[Any], own: Metrics) -> AbstractContextManager[None]:
    more = [
        Reading("lag_records", "Records not yet read.", partial(_lag, worker), "partition"),
        Reading("partitions", "Those this worker owns.", partial(_partitions, worker), "state"),
    ]
    metrics = replace(own, counts=worker.role.totals.read, more=more + own.more)
    return probes(worker.role.config, metrics, partial(_why_unready, worker))


def _partitions(worker: Worker[Any]) -> dict[str, int]:
    working = set(worker.tasks)
    return {"working": len(working), "waiting": len((worker.owned or set()) - working)}


def _why_unready(worker: Worker[Any]) -> str | None:
    if worker.owned is None:
        return "it has not joined its group yet"
    if waiting := _partitions(worker)["waiting"]:
        return f"partitions that wait for their state, or for Kafka or Redis: {waiting}"
    return None


def _lag(worker: Worker[Any]) -> dict[int, int]:
    if not (tasks := dict(worker.tasks)):
        return {}
    with server_errors():
        ends = worker.ask_ends(tasks)
        if wait(ends.values(), _LAG_SECONDS).not_done:
            raise UnavailableError("Kafka does not say where the partitions end")
        return {
            partition: max(0, end.result().offset - max(0, tasks[partition].position.offset))
            for partition, end in ends.items()
        }


def _experiments(worker: Worker[LearnerTask], role: LearnerRole) -> Iterator[tuple[str, Any]]:
    """Yield the experiments of the streams that this learner fits."""
    with server_errors():
        for stream, control in role.weights.planner.controls.copy().items():
            if (trial := control.experiment) and home_of(
                stream, role.topic.partitions
            ) in worker.tasks:
                found = result(trial, role.live.tallies(stream), running=not trial.stopped)
                yield stream, to_builtins(found)


def _health(
    worker: Worker[LearnerTask], role: LearnerRole, reader: WeightsReader
) -> Iterator[dict[str, Any]]:
    """Yield the health of the streams that this learner fits, so that each is reported once."""
    if not (owned := set(worker.tasks)):
        return
    reader.refresh()
    with server_errors():
        for stream, learned in reader.report().items():
            if home_of(stream, role.topic.partitions) in owned:
                parts, record = role.live.parts(stream), role.incidents.record(stream)
                yield health_report(stream, parts, record, learned["weights"])
