"""The evidence on all the frequent queries, within a bound, and the preferences drawn from it."""

from collections.abc import Callable, Collection
from itertools import islice
from math import inf

from msgspec import Struct, msgpack

from ulara.preferences import ordering
from ulara.preferences.click_model import ClickModel
from ulara.preferences.evidence import QuerySums
from ulara.preferences.ordering import NO_SHARDS, PREFERENCES, SHARDS, Shard
from ulara.preferences.visitors import DAY
from ulara.preferences.visits import Visit
from ulara.schemas.settings import Settings
from ulara.state.format import Changes, Fields, deserialise, serialise

_EVIDENCE, _MODEL = "evidence-", "click-model:"
_BUCKETS = 256
_OVERHEAD = 250
"""Python spends about this many bytes on a query beyond its encoded evidence."""
_JUDGED_VISITS = 16
"""A judged query holds on to its room as one with so many more visits does."""
_AGED_AT_ONCE = 256

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(QuerySums).decode


class _Entry(Struct, array_like=True, gc=False):
    stream: str
    priority: float
    evidence: bytes
    """It stays encoded between visits, which takes a tenth of the memory."""


class _Bucket(Struct):
    """The queries in one field of a checkpoint.

    The one with the lowest priority gives way. A priority is the query's visits, plus the priority
    that last gave way, so queries that come only once cannot push out a frequent one, and one that
    is no longer asked leaves in the end. This is LFU with dynamic aging (Arlitt and others, 2000).
    """

    entries: dict[int, _Entry] = {}
    size: int = 0
    floor: float = 0.0
    read: dict[int, tuple[float, int]] = {}
    """By partition, the time and the number of the last visit that was taken from its log."""


class QueryMemory:
    """Adds up the visits of all partitions. One partition holds it, and the others' stay empty.

    Counts alone could be added up by each reader. But a visitor must count once however many
    partitions their visits fall on, and an order must stay until a clearly better one is found.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._most_bytes = settings.max_feedback_bytes // 2 // _BUCKETS
        self.shards: dict[str, tuple[Shard, ...]] = {}
        """By stream, the preferences in force."""
        self.revised: set[str] = set()
        """The preferences of these streams have changed since the caller last emptied this."""
        self.aging_due = inf
        self._buckets: dict[int, _Bucket] = {}
        self._unaged: list[int] = []
        self._models: dict[str, ClickModel] = {}
        self._changed: set[str] = set()
        self._stored: set[str] = set()
        self._changed_buckets: dict[int, None] = {}

    def add(
        self, visit: Visit, frozen: Collection[str], source: tuple[int, int] | None = None
    ) -> None:
        """Take a visit. The preferences of the `frozen` streams stay as they are.

        With its `source`, a partition and its number there, a visit may safely be offered again.
        """
        stream, query = visit.stream, visit.search.query
        if not (query and self._settings.preferences):
            return
        bucket = self._buckets.setdefault(query % _BUCKETS, _Bucket())
        if source:
            partition, number = source
            if (visit.time, number) <= bucket.read.get(partition, (0, -1)):
                return
            bucket.read[partition] = visit.time, number
        entry, model = bucket.entries.get(query), self._model(stream)
        evidence = _decode(entry.evidence) if entry else QuerySums(query, visit.search.tags, 0)
        evidence.age(visit.time)
        if visit.time:
            self.aging_due = min(self.aging_due, visit.time + DAY)
        if visit.grades:
            evidence.judge(visit.grades)
        is_reordered = bool(self._in_force(stream, query))
        is_news = bool(visit.grades) or evidence.add(visit, model, is_reordered=is_reordered)
        if is_news and stream not in frozen:
            self._revise(stream, evidence, at_once=bool(visit.grades))
        priority = bucket.floor + evidence.visits + _JUDGED_VISITS * bool(evidence.grades)
        self._put(query, _Entry(stream, priority, _encode(evidence)))
        while bucket.size > self._most_bytes and len(bucket.entries) > 1:
            weakest = min(bucket.entries, key=lambda each: bucket.entries[each].priority)
            bucket.floor = bucket.entries[weakest].priority
            self._remove(weakest)

    def age(self, now: float, frozen: Collection[str]) -> None:
        """Let queries fade that are no longer asked. It does a part of the work in each call."""
        if now < self.aging_due:
            return
        self._unaged, done = self._unaged or sorted(self._buckets), 0
        while self._unaged and done < _AGED_AT_ONCE:
            for query, entry in list(self._buckets[self._unaged.pop()].entries.items()):
                evidence, done = _decode(entry.evidence), done + 1
                if entry.stream in frozen or not evidence.age(now):
                    continue
                self._put(query, _Entry(entry.stream, entry.priority, _encode(evidence)))
                if evidence.is_negligible:
                    self._remove(query)
                elif self._in_force(entry.stream, query):
                    self._revise(entry.stream, evidence, at_once=bool(evidence.grades))
        if not self._unaged:
            self.aging_due = now + DAY

    def forget(self, is_unwanted: Callable[[str, tuple[int, ...]], bool]) -> int:
        """Forget queries by their stream and their tags, and return how many there were."""
        unwanted = [
            query
            for bucket in self._buckets.values()
            for query, entry in bucket.entries.items()
            if is_unwanted(entry.stream, _decode(entry.evidence).tags)
        ]
        for query in unwanted:
            self._remove(query)
        return len(unwanted)

    def drop(self, stream: str) -> None:
        """Forget a stream."""
        if self._models.pop(stream, None):
            self._note(_MODEL + stream, is_held=False)
            for bucket in self._buckets.values():
                for query in [q for q, entry in bucket.entries.items() if entry.stream == stream]:
                    self._remove(query)

    def adopt(self, stream: str, other: "QueryMemory") -> None:
        """Take what another memory holds of a stream, in place of our own."""
        self.drop(stream)
        if model := other._models.get(stream):
            self._model(stream)
            self._models[stream], self.aging_due = model, 0.0
            for bucket in other._buckets.values():
                for query, entry in bucket.entries.items():
                    if entry.stream == stream:
                        self._put(query, entry)
                        self._publish(stream, query, other._in_force(stream, query))

    def _model(self, stream: str) -> ClickModel:
        """Return the stream's model, which is about to change.

        The one used longest ago gives way.
        """
        model = self._models.pop(stream, None) or ClickModel()
        if len(self._models) >= self._settings.max_streams:
            self.drop(next(iter(self._models)))
        self._models[stream] = model
        self._note(_MODEL + stream, is_held=True)
        return model

    def _in_force(self, stream: str, query: int) -> bytes:
        return self.shards.get(stream, NO_SHARDS)[query % SHARDS].get(query, b"")

    def _revise(self, stream: str, evidence: QuerySums, *, at_once: bool) -> None:
        model, old = self._models[stream], self._in_force(stream, evidence.query)
        if not ((new := evidence.preferences(model)) or old):
            return
        if at_once or evidence.is_worthwhile(new, ordering.unpacked(old)):
            self._publish(stream, evidence.query, ordering.packed(new))

    def _publish(self, stream: str, query: int, preferences: bytes) -> None:
        if preferences == self._in_force(stream, query):
            return
        shards, number = self.shards.pop(stream, NO_SHARDS), query % SHARDS
        shard = {**shards[number], query: preferences}
        if not preferences:
            del shard[query]
        if any(shards := ordering.with_shard(shards, number, shard)):
            self.shards[stream] = shards
        self.revised.add(stream)
        self._note(ordering.field_of(stream, number), is_held=bool(shard))

    def _put(self, query: int, entry: _Entry) -> None:
        bucket = self._buckets.setdefault(query % _BUCKETS, _Bucket())
        earlier = bucket.entries.get(query)
        bucket.size += len(entry.evidence) + (-len(earlier.evidence) if earlier else _OVERHEAD)
        bucket.entries[query] = entry
        self._changed_buckets[query % _BUCKETS] = None

    def _remove(self, query: int) -> None:
        bucket = self._buckets[query % _BUCKETS]
        entry = bucket.entries.pop(query)
        bucket.size -= len(entry.evidence) + _OVERHEAD
        self._changed_buckets[query % _BUCKETS] = None
        self._publish(entry.stream, query, b"")

    def _note(self, name: str, *, is_held: bool) -> None:
        """Skip a field that was never written, so that memory is bounded without checkpoints."""
        (self._changed.add if is_held or name in self._stored else self._changed.discard)(name)

    @property
    def has_changes(self) -> bool:
        """Whether there is anything left for a checkpoint to write."""
        return bool(self._changed or self._changed_buckets)

    def changes(self, most_buckets: int | None = None) -> Changes:
        """Return what a checkpoint must write. Buckets past `most_buckets` wait for a later one."""
        changes: Changes = {}
        for name in sorted(self._changed):
            held: ClickModel | Shard | None
            if name.startswith(_MODEL):
                held = self._models.get(name.removeprefix(_MODEL))
            else:
                stream, number = ordering.place_of(name)
                held = self.shards.get(stream, NO_SHARDS)[number]
            changes[name] = serialise(held) if held else None
            (self._stored.add if held else self._stored.discard)(name)
        self._changed = set()
        for number in list(islice(self._changed_buckets, most_buckets)):
            changes[f"{_EVIDENCE}{number}"] = serialise(self._buckets[number])
            del self._changed_buckets[number]
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        for name, stored in fields.items():
            if name.startswith(_EVIDENCE):
                number = int(name.removeprefix(_EVIDENCE))
                self._buckets[number], self.aging_due = deserialise(stored, _Bucket, name), 0.0
            elif name.startswith(_MODEL):
                self._models[name.removeprefix(_MODEL)] = deserialise(stored, ClickModel, name)
                self._stored.add(name)
            elif name.startswith(PREFERENCES):
                stream, number = ordering.place_of(name)
                shards, shard = self.shards.get(stream, NO_SHARDS), read_shard(stored, name)
                self.shards[stream] = ordering.with_shard(shards, number, shard)
                self._stored.add(name)
        self.revised.update(self.shards)
        # Buckets are written later than preferences, so a crash can leave these with no entry.
        for stream, shards in list(self.shards.items()):
            for query in (query for shard in shards for query in shard):
                if query not in self._buckets.get(query % _BUCKETS, _Bucket()).entries:
                    self._publish(stream, query, b"")


def read_shard(stored: bytes, name: str) -> Shard:
    """Return the shard in a field of a checkpoint."""
    return deserialise(stored, dict[int, bytes], name)
