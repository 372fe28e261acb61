"""Export, import and reset of what streams have learned, with or without running learners."""

import sys
import time
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from confluent_kafka import murmur2
from msgspec.structs import replace

from ulara.controls.override_map import OverrideMap, amended
from ulara.engine.local import LocalEngine
from ulara.engine.partition import Partition
from ulara.experiments.counting import TALLY
from ulara.experiments.holdout import added_up
from ulara.experiments.verdict import Tally
from ulara.feedback.example import Example
from ulara.feedback.fitting import Fit
from ulara.fusion.batch import Batch
from ulara.kafka.control_backups import ControlBackups
from ulara.kafka.errors import server_errors
from ulara.kafka.topics import ensure_topics
from ulara.learning.statistics import Statistics
from ulara.preferences.memory import QueryMemory
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.errors import InputError, UnavailableError
from ulara.state.format import Changes, Fields, serialise
from ulara.stores.checkpoints import COPY, FIT, CheckpointStore
from ulara.stores.incidents import MOST_RECENT, IncidentStore, NumberedRecord, open_alerts
from ulara.stores.live import LiveState
from ulara.stores.overrides import ControlStore
from ulara.stores.redis_client import check_redis
from ulara.stores.shared_records import all_records, leave_for_learner, put_records
from ulara.stores.weights import WeightsReader, latest_weights
from ulara.telemetry.webhook_bodies import closings
from ulara.worker.editing import ATTEMPTS, Editor
from ulara.worker.fitter import home_of
from ulara.worker.visit_reader import HOME


class _Learned(NamedTuple):
    """What an import brings of one stream."""

    statistics: Statistics
    examples: list[Example]
    fit: Fit | None
    incidents: bytes | None
    tally: Tally | None
    memory: QueryMemory


def export_streams(config: Config, streams: Collection[str] = ()) -> bytes:
    """These streams, or all, in the form of `LocalEngine.save`, with their partitions added up.

    That includes their controls, incidents, alerts and experiments.
    """
    engine = live_engine(config, streams)
    live = LiveState(CheckpointStore(check_redis(config), config.prefix), config)
    with server_errors():
        tallies = {
            TALLY + name: serialise(_added_up(live.tallies(name), control.experiment.seed))
            for name, control in engine.planner.controls.items()
            if control.experiment
        }
    snapshot: Any = engine.snapshot()
    return serialise(replace(snapshot, fields=snapshot.fields | tallies))


def _added_up(tallies: list[Tally], seed: int) -> Tally:
    own = [each for each in tallies if each.seed == seed]
    wins, losses, ties = (sum(getattr(x, n) for x in own) for n in ("wins", "losses", "ties"))
    return Tally(seed, wins, losses, ties, added_up([each.sums for each in own if each.sums]))


def live_engine(config: Config, streams: Collection[str] = ()) -> LocalEngine:
    """Return an engine with all that is known of these streams, or of all."""
    for _ in range(ATTEMPTS):
        reader = latest_weights(config)
        owners, engine = reader.owners(), _engine_from(config, reader, streams)
        # Labels that are read during a wipe would be incomplete. Restoring a partition gives it a
        # new owner's token, so unchanged tokens show that there was no wipe.
        reader.refresh()
        if reader.owners() == owners:
            return engine
    raise UnavailableError("the partitions keep changing hands; try again")


def _engine_from(config: Config, reader: WeightsReader, streams: Collection[str]) -> LocalEngine:
    limits = ["max_streams", "max_ranker_pairs", "max_feedback_bytes"]
    engine = LocalEngine(config.model_copy(update=dict.fromkeys(limits, sys.maxsize)))
    store, overrides = CheckpointStore(check_redis(config), config.prefix), reader.planner.overrides
    live, incidents = LiveState(store, config), IncidentStore(store)
    statistics, training_set = reader.statistics(), engine.partition.labels.training_set
    with server_errors():
        if (revisions := live.revisions()) is None:
            raise UnavailableError("Redis has lost a partition; a learner restores it")
        memory = QueryMemory(config)
        memory.restore(home.fields if (home := store.read(HOME)) else {})
        names = _chosen({*statistics, *revisions, *overrides, *memory.shards}, streams, "Redis")
        engine.follow({name: overrides[name] for name in names if name in overrides})
        records = incidents.records()
        engine.alerts.extendleft(
            each for each in incidents.recent(MOST_RECENT) if each.stream in names
        )
        for name in names:
            engine.partition.memory.adopt(name, memory)
            engine.reviews.follow(name, records.get(name))
            if name in statistics and statistics[name].rankers:
                engine.partition.learner.adopt(name, statistics[name])
            if name in revisions:
                training_set.adopt(name, sorted(chain(*live.samples(name)), key=attrgetter("time")))
            fit = reader.planner.fits.get(name)
            if fit and name in training_set.revisions:
                is_behind = fit.revision != revisions[name]
                engine.take_fit(
                    name, replace(fit, revision=training_set.revisions[name] - is_behind)
                )
    engine.follow_preferences()
    return engine


def import_streams(
    config: Config, saved: bytes, place: str, streams: Collection[str] = ()
) -> list[str]:
    """Replace what is known of these streams, or of all in `saved`, and return their names.

    `saved` comes from `export_streams` or `LocalEngine.save`, and `place` names it in an error.
    """
    engine = LocalEngine(config, saved, place)
    training_set = engine.partition.labels.training_set
    names = _chosen({*engine.partition.streams, *engine.planner.controls}, streams, place)
    engine.refit()
    chosen = {
        name: _Learned(
            engine.planner.statistics(name),
            training_set.examples(name),
            engine.planner.fits.get(name),
            engine.incidents.get(name),
            engine.partition.visits.tallies.get(name),
            engine.partition.memory,
        )
        for name in names
    }
    widths = [len(each.statistics.rankers) for each in chosen.values()]
    partitions, sizes = ensure_topics(config)["requests"].partitions, Counter[int]()
    for example in chain(*(each.examples for each in chosen.values())):
        sizes[_partition_of(example, partitions)] += example.size
    for limit, needed in {
        "max_streams": len(widths),
        "max_rankers": max(widths),
        "max_ranker_pairs": sum(width**2 for width in widths),
        "max_feedback_bytes": max(sizes.values(), default=0),
    }.items():
        if needed > getattr(config, limit):
            raise InputError(f"{place} needs {limit} to be {needed} or more")
    editor, controls = Editor(config), engine.planner.controls
    # The controls come first, so that a muted ranker is never without its mute.
    _put_controls(editor, {name: controls[name] for name in names if name in controls})
    _replace(config, editor, names, chosen)
    recent = IncidentStore(editor.store).recent_key
    alerts = [serialise(alert) for alert in engine.alerts if alert.stream in names]
    with server_errors():
        if alerts and not editor.store.redis.exists(recent):
            editor.store.redis.lpush(recent, *alerts)
    return names


def _put_controls(editor: Editor, controls: Mapping[str, Control]) -> None:
    def change(overrides: OverrideMap) -> OverrideMap:
        for stream, control in controls.items():
            overrides = amended(overrides, stream, control, time.time_ns())
        return overrides

    backups = ControlBackups(editor.cluster, editor.store.redis)
    backups.sync()
    with server_errors():
        ControlStore(editor.store.redis, editor.store.prefix).update(change)
    backups.sync()


def reset_stream(config: Config, stream: str) -> None:
    """Forget a stream's sums, labels and incidents. Requests that are still unread will count."""
    if not _replace(config, Editor(config), [stream], {}):
        raise InputError(f"nothing had been learned of stream {stream!r}")


def _chosen(known: set[str], streams: Collection[str], place: str) -> list[str]:
    if unknown := set(streams) - known:
        raise InputError(f"{place} holds nothing of stream {min(unknown)!r}")
    if not known:
        raise InputError(f"{place} holds no learned stream")
    return sorted(set(streams) or known)


def _partition_of(example: Example, partitions: int) -> int:
    """Return the partition on which a correction of the example's labels would arrive."""
    return int(murmur2(example.request_id.encode(), partitions))


def _adopt(
    state: Partition, partition: int, partitions: int, added: Mapping[str, _Learned]
) -> Changes:
    """Give a partition its share of the streams, and return the fields of fits and tallies."""
    own_fields: Changes = {}
    for name, (statistics, examples, fit, _, tally, memory) in added.items():
        if partition == HOME:
            state.memory.adopt(name, memory)
        if partition == 0 and statistics.rankers:
            state.learner.adopt(name, statistics)
        own = [each for each in examples if _partition_of(each, partitions) == partition]
        state.labels.training_set.adopt(name, own)
        if fit and partition == home_of(name, partitions):
            own_fields[FIT + name] = serialise(replace(fit, revision=len(examples)))
        if tally and partition == 0:
            own_fields[TALLY + name] = serialise(tally)
    return own_fields


def _replace(
    config: Config, editor: Editor, dropped: Collection[str], added: Mapping[str, _Learned]
) -> set[str]:
    """Drop streams from every partition, and add some. Returns the dropped ones that it found."""
    batch, found, incidents = Batch(config), set(), IncidentStore(editor.store)
    controls = ControlStore(editor.store.redis, config.prefix)
    with server_errors():
        controls.sync()
        records = _new_records(incidents, dropped, added)

    def change(partition: int, fields: Fields) -> Changes:
        state = Partition(config, batch, fields)
        # A stream that is added must know which retirements have already been acted on.
        state.learner.planner.follow(controls.held)
        found.update(state.streams.intersection(dropped))
        for name in dropped:
            state.drop(name)
        added_fields = dict.fromkeys(FIT + name for name in dropped)
        added_fields |= _adopt(state, partition, editor.count, added)
        copies = {COPY + name: None if partition else entry for name, entry in records.items()}
        return state.changes() | added_fields | copies

    editor.edit(change, lambda: put_records(incidents, records))
    return found


def _new_records(
    incidents: IncidentStore, dropped: Collection[str], added: Mapping[str, _Learned]
) -> dict[str, bytes | None]:
    """Return the streams' new entries, and have the incidents closed that those lack."""
    before, entries = all_records(incidents), {}
    for name in dropped:
        old = before.get(name, NumberedRecord())
        new = added[name].incidents if name in added else None
        entries[name] = serialise(NumberedRecord(old.writes + 1, new)) if new else None
        leave_for_learner(
            incidents, closings(open_alerts(old.record, name), open_alerts(new, name))
        )
    return entries
