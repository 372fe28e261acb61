"""Erasing queries and contexts from a deployment on Kafka and Redis, on request and by age."""

import time
from collections import Counter
from collections.abc import Mapping

from ulara.engine.partition import Partition
from ulara.fusion.batch import Batch
from ulara.schemas.config import Config
from ulara.schemas.erased import Erased, Remaining, outside
from ulara.state import erasure
from ulara.state.erasure import Forgotten, Unwanted
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.stores.incidents import IncidentStore
from ulara.stores.shared_records import erase_shared, erased_copies, leave_for_learner
from ulara.worker.editing import Editor

_FORGOTTEN = "forgotten"
"""This field lists the calls of `forget`, since a learner may yet read their requests again."""
_IN_FLIGHT_SECONDS = 60
"""Messages that reach the topic within this time after a call may have been sent before it."""
_COMPACTION_SECONDS = 3 * 3600
"""Compaction waits for the learners' next hourly backup, and then for up to an hour."""


def forget(
    config: Config, query: str | None, context: Mapping[str, str] | None, stream: str | None
) -> Erased:
    """Erase the texts of the requests that have this query and these values of a context."""
    editor, batch, now = Editor(config), Batch(config), time.time()
    hashes, copies = erasure.hashes_of(query, context), Counter[object]()
    is_unwanted = erasure.unwanted(config, forgotten=[Forgotten(hashes, stream)])

    def change(partition: int, fields: Fields) -> Changes:
        state, records = Partition(config, batch, fields), erased_copies(fields, is_unwanted)
        copies[partition] = state.erase(is_unwanted) + len(records)
        state.forget_preferences(stream, query, context)
        listed = [*_listed(fields), Forgotten(hashes, stream, now + _IN_FLIGHT_SECONDS)]
        return state.changes() | records | {_FORGOTTEN: serialise(listed)}

    def erase_the_rest() -> None:
        erased, closed = erase_shared(incidents := IncidentStore(editor.store), is_unwanted)
        leave_for_learner(incidents, closed)
        copies["shared"] += erased

    editor.edit(change, erase_the_rest)
    remaining = []
    for kind, topic in editor.cluster.topics.items():
        lasts = _COMPACTION_SECONDS if kind == "checkpoints" else topic.retention
        if kind != "fused":
            remaining.append(Remaining(f"the topic {topic.name}", lasts and now + lasts))
    remaining.append(Remaining("Redis's own files, until it next rewrites them"))
    return Erased(copies.total(), remaining + outside(is_context=bool(context)))


def _listed(fields: Fields) -> list[Forgotten]:
    stored = fields.get(_FORGOTTEN)
    return deserialise(stored, list[Forgotten], _FORGOTTEN) if stored else []


class Sweeper:
    """Says when one partition's learner must erase texts, and which."""

    def __init__(self, config: Config, fields: Fields, clock: float) -> None:
        self._config, self._forgotten, self._clock = config, _listed(fields), clock
        self._swept_at: float | None = None
        self._is_pruned = False

    @property
    def is_hourly(self) -> bool:
        """Whether a sweep is due because of the time since the last one."""
        period = erasure.sweep_seconds(self._config)
        return self._swept_at is not None and abs(time.time() - self._swept_at) >= period

    def unwanted(self, clock: float) -> Unwanted | None:
        """What to erase now, if anything. `clock` is the time of the last record that was read."""
        before, self._clock = self._clock, clock
        # Records that are older than a call of `forget` may bring its text back.
        backlog = [each for each in self._forgotten if before < min(each.until, clock)]
        again = [Forgotten(each.hashes, each.stream) for each in backlog]
        if not (self._swept_at is None or self.is_hourly):
            return erasure.unwanted(self._config, forgotten=again) if again else None
        self._swept_at = time.time()
        oldest = erasure.oldest_kept(self._config, self._swept_at)
        kept = [each for each in self._forgotten if each.until >= oldest]
        self._is_pruned |= len(kept) < len(self._forgotten)
        self._forgotten = kept
        return erasure.unwanted(self._config, oldest, kept + again)

    def changes(self) -> Changes:
        """What the checkpoint must write. A call is dropped once its texts are too old anyway."""
        is_pruned, self._is_pruned = self._is_pruned, False
        return {_FORGOTTEN: serialise(self._forgotten)} if is_pruned else {}
