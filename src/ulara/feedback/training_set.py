"""A partition's labelled requests: the newest of each stream, within bounds."""

from collections import Counter, OrderedDict, defaultdict

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from ulara.feedback.example import SOURCES, Example, Source
from ulara.learning.eviction import Usage
from ulara.schemas.settings import Settings
from ulara.state.erasure import Unwanted
from ulara.state.format import Changes, Fields, deserialise, serialise

EXAMPLE = "example:"
"""This begins the name of each labelled request's field. A hash, a colon and the stream follow."""
REVISION = "labelled:"
"""With a stream's name, this names the field that counts the changes of its labels."""
MOST_EXAMPLES = 2000
"""A stream keeps at most this many labelled requests from each source."""
_STREAMS = "labelled-streams"

_Group = tuple[str, Source]
"""Each source of a stream is kept apart, so that frequent clicks never push out judgments."""


def stored_examples(fields: Fields) -> dict[str, list[Example]]:
    """Return each stream's examples in a checkpoint, or in any of its fields, oldest first."""
    by_stream = defaultdict(list)
    for name, serialised in fields.items():
        if name.startswith(EXAMPLE):
            by_stream[name.split(":", 2)[2]].append(deserialise(serialised, Example, name))
    return {name: sorted(own, key=lambda each: each.serial) for name, own in by_stream.items()}


def _key(example: Example) -> str:
    """Examples with one key replace each other. Scores are kept once for each query."""
    if example.source == "scores":
        return f"scores:{example.query_key}"
    return f"{example.source == 'clicks'}:{example.digest}:{example.request_id}"


def _bare(example: Example) -> Example:
    return replace(example, query=None, context=None, query_hash=example.query_key)


def _field(stream: str, example: Example) -> str:
    return f"{EXAMPLE}{xxh3_64_hexdigest(_key(example).encode())}:{stream}"


class TrainingSet:
    """Holds the examples. When bytes run short, the largest stream gives up its oldest."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.revisions: dict[str, int] = {}
        """This counts, by stream, how many times its labels have changed."""
        self._groups: dict[_Group, OrderedDict[str, Example]] = {}
        self._latest: dict[tuple[_Group, str], Example] = {}
        self._sizes = Counter[_Group]()
        self._size = 0
        self._usage = Usage()
        self._stored: set[str] = set()
        self._changed: dict[str, Example | int | None] = {}

    def examples(self, stream: str) -> list[Example]:
        """Return the stream's examples in a new list, which another thread may fit."""
        return [each for group in self._own(stream) for each in self._groups[group].values()]

    def count(self, stream: str) -> int:
        """Return how many examples the stream has."""
        return sum(len(self._groups[group]) for group in self._own(stream))

    def latest(self, stream: str, source: Source, request_id: str) -> Example | None:
        """Return the example that was last labelled under this request id."""
        return self._latest.get(((stream, source), request_id))

    def all_named(self, stream: str, source: Source, request_id: str) -> list[Example]:
        """Return every example under this request id, newest first.

        It searches all of the source's.
        """
        group = self._groups.get((stream, source), OrderedDict())
        return [each for each in reversed(group.values()) if each.request_id == request_id]

    def amend(self, stream: str, example: Example) -> None:
        """Replace an example with a new version. Its id goes on naming the request that it did."""
        name = (stream, example.source), example.request_id
        latest = self._latest.get(name)
        self.put(stream, replace(example, serial=self.revisions[stream] + 1))
        if latest and latest.digest != example.digest and self.replaced_by(stream, latest):
            self._latest[name] = latest

    def replaced_by(self, stream: str, example: Example) -> Example | None:
        """Return the example whose place this one would take."""
        group = self._groups.get((stream, example.source))
        return group.get(_key(example)) if group else None

    def adopt(self, stream: str, examples: list[Example]) -> None:
        """Take examples from elsewhere, oldest first. Only the limit on bytes applies."""
        for serial, example in enumerate(examples, self.revisions.get(stream, 0) + 1):
            self.put(stream, replace(example, serial=serial), is_adopted=True)

    def put(self, stream: str, example: Example, *, is_adopted: bool = False) -> None:
        """Keep an example, in place of any earlier one of its request."""
        while stream not in self.revisions and len(self.revisions) >= self._settings.max_streams:
            self.drop(self._usage.weakest(frozenset()) or "")
        group, example = (stream, example.source), self._to_store(stream, example)
        if earlier := self.replaced_by(stream, example):
            self._remove(group, earlier)
        self._insert(stream, example)
        self._usage.use(stream, 1)
        self._changed[_field(stream, example)] = example
        self._changed[REVISION + stream] = self.revisions[stream] = example.serial
        if len(self._groups[group]) > MOST_EXAMPLES and not is_adopted:
            self._remove(group, next(iter(self._groups[group].values())))
        while self._size > self._settings.max_feedback_bytes:
            _, largest = max(zip(self._sizes.values(), self._sizes, strict=True))
            self._remove(largest, next(iter(self._groups[largest].values())))

    def mark_degraded(self, stream: str, ranker: str, since: float) -> None:
        """Note in the examples from this time on that a ranker was already broken.

        In a log without times, `since` is 0 and says nothing.
        """
        for example in self.examples(stream) if since else ():
            is_unmarked = ranker in example.rankers and ranker not in example.degraded
            if is_unmarked and example.time >= since:
                degraded, serial = (*example.degraded, ranker), self.revisions[stream] + 1
                self.put(stream, replace(example, degraded=degraded, serial=serial))

    def remove(self, stream: str, example: Example) -> None:
        """Forget one example that it holds."""
        self._remove((stream, example.source), example)

    def drop(self, stream: str) -> None:
        """Forget a stream's labels."""
        if self.revisions.pop(stream, None):
            for example in self.examples(stream):
                self.remove(stream, example)
            self._usage.evict(stream)
            self._delete(REVISION + stream)

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase queries and contexts, and return from how many examples. Their labels stay."""
        erased = 0
        for group, examples in self._groups.items():
            for key, example in examples.items():
                texts = example.query, example.context
                if is_unwanted(group[0], *texts, example.time, example.visitor):
                    examples[key] = self._changed[_field(group[0], example)] = bare = _bare(example)
                    if self._latest.get((group, example.request_id)) is example:
                        self._latest[group, example.request_id] = bare
                    self._sizes[group] -= (freed := example.size - bare.size)
                    self._size, erased = self._size - freed, erased + 1
        return erased

    def _to_store(self, stream: str, example: Example) -> Example:
        if example.query and not self._settings.stores_queries(stream):
            return _bare(example)
        return example

    def _own(self, stream: str) -> list[_Group]:
        return [(stream, source) for source in SOURCES if (stream, source) in self._groups]

    def _insert(self, stream: str, example: Example) -> None:
        group, size = (stream, example.source), example.size
        self._groups.setdefault(group, OrderedDict())[_key(example)] = example
        self._latest[group, example.request_id] = example
        self._sizes[group] += size
        self._size += size

    def _remove(self, group: _Group, example: Example) -> None:
        del self._groups[group][_key(example)]
        if self._latest.get((group, example.request_id)) is example:
            del self._latest[group, example.request_id]
        self._sizes[group] -= (size := example.size)
        self._size -= size
        if not self._groups[group]:
            del self._groups[group], self._sizes[group]
        self._delete(_field(group[0], example))

    def _delete(self, name: str) -> None:
        """Forget a field that was never written, so that memory is bounded without checkpoints."""
        if name in self._stored:
            self._changed[name] = None
        else:
            self._changed.pop(name, None)

    def changes(self) -> Changes:
        """Return the examples that came, changed or went since the last call."""
        changed, self._changed = self._changed, {}
        self._stored.update(changed)
        self._stored.difference_update(name for name, value in changed.items() if value is None)
        changes = {
            name: None if value is None else serialise(value) for name, value in changed.items()
        }
        return changes | {_STREAMS: serialise(self._usage)} if changes else {}

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint. Call it on a new training set."""
        if _STREAMS not in fields:
            return
        self._usage = deserialise(fields[_STREAMS], Usage, _STREAMS)
        for stream in self._usage.uses:
            name = REVISION + stream
            self.revisions[stream] = deserialise(fields.get(name, b""), int, name)
        for stream, examples in stored_examples(fields).items():
            for example in examples:
                self._insert(stream, example)
        self._stored = {name for name in fields if name.startswith((EXAMPLE, REVISION))}
