"""Erasing queries and contexts from a deployment on Kafka and Redis, on request and by age."""

import time
from collections import Counter
from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from ulara.engine.partition import Partition
from ulara.fusion.batch import Batch
from ulara.schemas.config import Config
from ulara.schemas.erased import OUTSIDE, Erased, Remaining
from ulara.schemas.messages import Message
from ulara.state.erasure import Forgotten, Unwanted, oldest_kept, sweep_seconds
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.stores.incidents import IncidentStore
from ulara.stores.shared_records import erase_shared, erased_copies, leave_for_learner
from ulara.worker.editing import Editor

_FORGOTTEN = "forgotten"
"""This field lists the calls of `forget`, since a learner may yet read their requests again."""
_IN_FLIGHT_SECONDS = 60
"""Messages that reach the topic within this time after a call may have been sent before it."""
_BEFORE_COMPACTION_SECONDS = 2 * 3600
"""Kafka compacts only once a later record comes, which the learners' hourly backup ensures."""


def forget(config: Config, forgotten: Forgotten) -> Erased:
    """Erase the texts of the requests that are meant, and keep learners from reading them again."""
    editor, batch, now = Editor(config), Batch(config), time.time()
    is_unwanted, copies = Unwanted(config, forgotten=[forgotten]), Counter[object]()

    def change(partition: int, fields: Fields) -> Changes:
        state, records = Partition(config, batch, fields), erased_copies(fields, is_unwanted)
        copies[partition] = state.erase(is_unwanted) + len(records)
        listed = [*_listed(fields), replace(forgotten, until=now + _IN_FLIGHT_SECONDS)]
        return state.changes() | records | {_FORGOTTEN: serialise(listed)}

    def erase_the_rest() -> None:
        erased, closed = erase_shared(incidents := IncidentStore(editor.store), is_unwanted)
        leave_for_learner(incidents, closed)
        copies["shared"] += erased

    editor.edit(change, erase_the_rest)
    remaining = []
    for kind, topic in editor.cluster.topics.items():
        start = now + _BEFORE_COMPACTION_SECONDS if kind == "checkpoints" else now
        if kind != "fused":
            expires = topic.retention and start + topic.retention
            remaining.append(Remaining(f"the topic {topic.name}", expires))
    remaining.append(Remaining("Redis's own files, until it next rewrites them"))
    return Erased(copies.total(), remaining + OUTSIDE)


def _listed(fields: Fields) -> list[Forgotten]:
    stored = fields.get(_FORGOTTEN)
    return deserialise(stored, list[Forgotten], _FORGOTTEN) if stored else []


class Sweeper:
    """Says when one partition's learner must erase texts, and which."""

    def __init__(self, config: Config, fields: Fields) -> None:
        self._config, self._forgotten = config, _listed(fields)
        self._unwanted = Unwanted(config, forgotten=self._forgotten)
        self._last_until = max((each.until for each in self._forgotten), default=-inf)
        self._swept_at: float | None = None
        self._is_pruned = False

    def strip(self, messages: Sequence[Message], arrivals: Sequence[float]) -> None:
        """Take the texts out of messages that came before a call of `forget`, but were unread."""
        for message, arrival in zip(messages, arrivals, strict=True) if self._forgotten else ():
            # A judge's scores come late, with the time of their request.
            came = min(arrival, message.time or inf)
            if came <= self._last_until and self._unwanted.has_forgotten(message, came):
                message.query = message.context = None

    @property
    def is_hourly(self) -> bool:
        """Whether a sweep is due because of the time since the last one."""
        period = sweep_seconds(self._config)
        return self._swept_at is not None and abs(time.time() - self._swept_at) >= period

    def due(self) -> Unwanted | None:
        """Return what to erase now, if anything.

        The first sweep takes the forgotten texts from the requests that a new owner has read again.
        """
        if not (self._swept_at is None or self.is_hourly):
            return None
        self._swept_at = time.time()
        oldest = oldest_kept(self._config, self._swept_at)
        kept = [each for each in self._forgotten if each.until >= oldest]
        self._is_pruned |= len(kept) < len(self._forgotten)
        self._forgotten = kept
        return Unwanted(self._config, oldest, kept)

    def changes(self) -> Changes:
        """Return what the checkpoint must write.

        A call is dropped once its texts are too old anyway.
        """
        is_pruned, self._is_pruned = self._is_pruned, False
        return {_FORGOTTEN: serialise(self._forgotten)} if is_pruned else {}
