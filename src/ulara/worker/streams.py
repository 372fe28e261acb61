"""Export, import and reset of what streams have learned, with or without running learners."""

import sys
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ulara.engine.evidence import Evidence
from ulara.engine.local import LocalEngine
from ulara.engine.partition import Partition
from ulara.fusion.batch import Batch
from ulara.schemas.config import Config
from ulara.schemas.errors import InputError, UnavailableError
from ulara.worker.archive import Archive
from ulara.worker.backups import Backups
from ulara.worker.checkpoints import CheckpointStore, FencedError
from ulara.worker.connections import check_redis
from ulara.worker.outbox import Outbox
from ulara.worker.position import Checkpoint, applied
from ulara.worker.topics import ensure_topics
from ulara.worker.trouble import server_errors
from ulara.worker.weights import latest_weights

_ATTEMPTS = 10


def export_streams(config: Config, streams: Collection[str] = ()) -> bytes:
    """These streams, or all, in the form of `LocalEngine.save`, with their partitions added up."""
    unlimited = dict.fromkeys(["max_streams", "max_ranker_pairs"], sys.maxsize)
    engine = LocalEngine(config.model_copy(update=unlimited))
    for name, evidence in _chosen(latest_weights(config).evidence(), streams, "Redis").items():
        engine.partition.learner.adopt(name, evidence)
    return engine.save()


def import_streams(
    config: Config, saved: bytes, place: str, streams: Collection[str] = ()
) -> list[str]:
    """Replace what is known of these streams, or of all in `saved`, and return their names.

    `saved` comes from `export_streams` or `LocalEngine.save`, and `place` names it in an error.
    """
    learned = LocalEngine(config, saved, place).partition.learner.streams
    chosen = _chosen({name: each.evidence for name, each in learned.items()}, streams, place)
    widths = [len(evidence.rankers) for evidence in chosen.values()]
    for limit, needed in {
        "max_streams": len(widths),
        "max_rankers": max(widths),
        "max_ranker_pairs": sum(width**2 for width in widths),
    }.items():
        if needed > getattr(config, limit):
            raise InputError(f"{place} needs {limit} to be {needed} or more")
    _edit(config, chosen.keys(), chosen)
    return sorted(chosen)


def reset_stream(config: Config, stream: str) -> None:
    """Forget what a stream has learned. Requests that are still unread will count."""
    if not _edit(config, [stream], {}):
        raise InputError(f"nothing had been learned of stream {stream!r}")


def _chosen(
    known: dict[str, Evidence], streams: Collection[str], place: str
) -> dict[str, Evidence]:
    if unknown := set(streams) - known.keys():
        raise InputError(f"{place} holds nothing of stream {min(unknown)!r}")
    if not known:
        raise InputError(f"{place} holds no learned stream")
    return {name: known[name] for name in streams or known}


def _edit(config: Config, dropped: Collection[str], added: Mapping[str, Evidence]) -> set[str]:
    """Drop streams from every partition, and add some to the first. Returns those it found.

    Each partition is claimed as a new learner would claim it. Its learner finds itself fenced out,
    and goes on from the edited checkpoint.
    """
    store = CheckpointStore(check_redis(config), config.prefix)
    topics = ensure_topics(config)
    backups = Backups(Archive(config, topics["checkpoints"], Outbox(config)))
    batch, found = Batch(config), set()

    def edit(partition: int) -> None:
        claim = store.claim(partition)
        position, fields = backups.best(partition, claim.stored)
        state = Partition(config, batch, fields)
        found.update(state.learner.streams.keys() & dropped)
        for name in dropped:
            state.drop(name)
        for name, evidence in added.items() if partition == 0 else ():
            state.learner.adopt(name, evidence)
        position = replace(position, edits=position.edits + 1)
        edited = Checkpoint(position, applied(fields, state.changes()))
        claim.replace(edited)
        backups.save(partition, edited)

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
