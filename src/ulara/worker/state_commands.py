"""Export, import and reset of what streams have learned, with or without running learners."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from confluent_kafka import murmur2
from msgspec.structs import replace

from ulara.engine.local import LocalEngine
from ulara.engine.partition import Partition
from ulara.feedback.example import Example
from ulara.feedback.fitting import Fit
from ulara.fusion.batch import Batch
from ulara.kafka.changelog import Changelog
from ulara.kafka.checkpoint_backups import Backups
from ulara.kafka.cluster import Cluster
from ulara.kafka.errors import server_errors
from ulara.kafka.topics import ensure_topics
from ulara.kafka.writer import RecordWriter
from ulara.learning.statistics import Statistics
from ulara.schemas.config import Config
from ulara.schemas.errors import InputError, UnavailableError
from ulara.state.format import Changes, serialise
from ulara.state.position import Checkpoint, applied
from ulara.stores.checkpoints import COPY, FIT, CheckpointStore, FencedError
from ulara.stores.incidents import IncidentStore
from ulara.stores.live import LiveState
from ulara.stores.redis_client import check_redis
from ulara.stores.weights import WeightsReader, latest_weights
from ulara.worker.fitter import home_of

_ATTEMPTS = 10


class _Learned(NamedTuple):
    """What an import brings of one stream."""

    statistics: Statistics
    examples: list[Example]
    fit: Fit | None


def export_streams(config: Config, streams: Collection[str] = ()) -> bytes:
    """These streams, or all, in the form of `LocalEngine.save`, with their partitions added up."""
    return live_engine(config, streams).save()


def live_engine(config: Config, streams: Collection[str] = ()) -> LocalEngine:
    """An engine with the sums, every label and the fit of these streams, or of all."""
    for _ in range(_ATTEMPTS):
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
    live = LiveState(CheckpointStore(check_redis(config), config.prefix), config)
    statistics, training_set = reader.statistics(), engine.partition.labels.training_set
    with server_errors():
        if (revisions := live.revisions()) is None:
            raise UnavailableError("Redis has lost a partition; a learner restores it")
        for name in _chosen({*statistics, *revisions}, streams, "Redis"):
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
    return engine


def import_streams(
    config: Config, saved: bytes, place: str, streams: Collection[str] = ()
) -> list[str]:
    """Replace what is known of these streams, or of all in `saved`, and return their names.

    `saved` comes from `export_streams` or `LocalEngine.save`, and `place` names it in an error.
    """
    engine = LocalEngine(config, saved, place)
    training_set = engine.partition.labels.training_set
    names = _chosen({*engine.partition.learner.streams, *training_set.revisions}, streams, place)
    engine.refit()
    chosen = {
        name: _Learned(
            engine.planner.statistics(name),
            training_set.examples(name),
            engine.planner.fits.get(name),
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
    _edit(config, names, chosen)
    return names


def reset_stream(config: Config, stream: str) -> None:
    """Forget a stream's sums, labels and incidents. Requests that are still unread will count."""
    if not _edit(config, [stream], {}):
        raise InputError(f"nothing had been learned of stream {stream!r}")


def _chosen(known: set[str], streams: Collection[str], place: str) -> list[str]:
    if unknown := set(streams) - known:
        raise InputError(f"{place} holds nothing of stream {min(unknown)!r}")
    if not known:
        raise InputError(f"{place} holds no learned stream")
    return sorted(set(streams) or known)


def _partition_of(example: Example, partitions: int) -> int:
    """The partition on which a correction of the example's labels would arrive."""
    return int(murmur2(example.request_id.encode(), partitions))


def _adopt(
    state: Partition, partition: int, partitions: int, added: Mapping[str, _Learned]
) -> Changes:
    """Give a partition its share of the streams, and return the fields of the fits among it."""
    fits: Changes = {}
    for name, (statistics, examples, fit) in added.items():
        if partition == 0 and statistics.rankers:
            state.learner.adopt(name, statistics)
        own = [each for each in examples if _partition_of(each, partitions) == partition]
        state.labels.training_set.adopt(name, own)
        if fit and partition == home_of(name, partitions):
            fits[FIT + name] = serialise(replace(fit, revision=len(examples)))
    return fits


def _edit(config: Config, dropped: Collection[str], added: Mapping[str, _Learned]) -> set[str]:
    """Drop streams from every partition, and add some. Returns the dropped ones that it found.

    Each partition is taken over as by a new learner. Its own learner finds itself fenced out, and
    goes on from the edited checkpoint.
    """
    store = CheckpointStore(check_redis(config), config.prefix)
    cluster, backups = Cluster(config), Backups(config)
    topics, changelog = cluster.topics, Changelog(RecordWriter(cluster))
    batch, found = Batch(config), set()
    gone: Changes = dict.fromkeys(kind + name for kind in (FIT, COPY) for name in dropped)

    def edit(partition: int) -> None:
        writer = store.take_over(partition)
        position, fields = backups.best(partition, writer.stored)
        state = Partition(config, batch, fields)
        found.update({*state.learner.streams, *state.labels.training_set.revisions} & set(dropped))
        for name in dropped:
            state.drop(name)
        count = topics["requests"].partitions
        fits = _adopt(state, partition, count, added)
        position = replace(position, edits=position.edits + 1, partitions=count)
        edited = Checkpoint(position, applied(fields, state.changes() | gone | fits))
        writer.replace(edited)
        # This is done for each partition, since another's learner may put a record back.
        IncidentStore(store).drop(dropped)
        backups.save(changelog, partition, edited)

    with server_errors():
        backups.scan()
        partitions = {*range(topics["requests"].partitions), *store.versions(), *backups.partitions}
        # State that has to be refused must stop us before anything has changed.
        for partition in partitions:
            store.read(partition)
        for partition in sorted(partitions):
            for _ in range(_ATTEMPTS):
                try:
                    edit(partition)
                    break
                except FencedError:
                    continue
            else:
                raise UnavailableError(f"partition {partition} keeps changing hands; try again")
    return found
