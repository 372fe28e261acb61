"""A partition's labelled requests: the newest of each stream, within bounds."""

from collections import Counter, OrderedDict, defaultdict

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from ulara.feedback.example import Example
from ulara.learning.eviction import Usage
from ulara.schemas.settings import Settings
from ulara.state.format import Changes, Fields, deserialise, serialise

EXAMPLE = "example:"
"""Begins the name of each labelled request's field. A hash, a colon and the stream follow."""
REVISION = "labelled:"
"""With a stream's name, a small field that holds how many times its labels have changed."""
MOST_EXAMPLES = 2000
"""Of one stream's judged requests, and again of its clicked ones."""
_STREAMS = "labelled-streams"

_Shelf = tuple[str, bool]
"""A stream, and whether the examples are clicks, which come too fast to share with judgments."""


def stored_examples(fields: Fields) -> dict[str, list[Example]]:
    """Each stream's examples in a checkpoint, or in any of its fields, oldest first."""
    by_stream = defaultdict(list)
    for name, serialised in fields.items():
        if name.startswith(EXAMPLE):
            by_stream[name.split(":", 2)[2]].append(deserialise(serialised, Example, name))
    return {name: sorted(own, key=lambda each: each.serial) for name, own in by_stream.items()}


def _field(stream: str, example: Example) -> str:
    key = f"{example.is_clicks}:{example.digest}:{example.request_id}"
    return f"{EXAMPLE}{xxh3_64_hexdigest(key.encode())}:{stream}"


class TrainingSet:
    """When bytes run short, the stream that holds the most gives up its oldest."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.revisions: dict[str, int] = {}
        """By stream: how many times its labels have changed."""
        self._shelves: dict[_Shelf, OrderedDict[tuple[str, int], Example]] = {}
        self._latest: dict[tuple[_Shelf, str], Example] = {}
        self._sizes = Counter[_Shelf]()
        self._size = 0
        self._usage = Usage()
        self._stored: set[str] = set()
        self._changed: dict[str, Example | int | None] = {}

    def examples(self, stream: str) -> list[Example]:
        """A copy, which another thread may fit."""
        return [each for shelf in self._own(stream) for each in self._shelves[shelf].values()]

    def count(self, stream: str) -> int:
        """How many examples the stream has."""
        return sum(len(self._shelves[shelf]) for shelf in self._own(stream))

    def find(self, shelf: _Shelf, request_id: str, digest: int | None) -> Example | None:
        """The example of the request with these lists; without a digest, the last one labelled."""
        if digest is None:
            return self._latest.get((shelf, request_id))
        return self._shelves[shelf].get((request_id, digest)) if shelf in self._shelves else None

    def adopt(self, stream: str, examples: list[Example]) -> None:
        """Take examples from elsewhere, oldest first. Only the limit on bytes applies."""
        for serial, example in enumerate(examples, self.revisions.get(stream, 0) + 1):
            self.put(stream, replace(example, serial=serial), is_adopted=True)

    def put(self, stream: str, example: Example, *, is_adopted: bool = False) -> None:
        """Keep an example, in place of any earlier one of its request."""
        while stream not in self.revisions and len(self.revisions) >= self._settings.max_streams:
            self.drop(self._usage.weakest(frozenset()) or "")
        shelf = stream, example.is_clicks
        if earlier := self.find(shelf, example.request_id, example.digest):
            self._remove(shelf, earlier)
        self._insert(stream, example)
        self._usage.use(stream, 1)
        self._changed[_field(stream, example)] = example
        self._changed[REVISION + stream] = self.revisions[stream] = example.serial
        if len(self._shelves[shelf]) > MOST_EXAMPLES and not is_adopted:
            self._remove(shelf, next(iter(self._shelves[shelf].values())))
        while self._size > self._settings.max_feedback_bytes:
            _, largest = max(zip(self._sizes.values(), self._sizes, strict=True))
            self._remove(largest, next(iter(self._shelves[largest].values())))

    def drop(self, stream: str) -> None:
        """Forget a stream's labels."""
        if self.revisions.pop(stream, None):
            for example in self.examples(stream):
                self._remove((stream, example.is_clicks), example)
            self._usage.evict(stream)
            self._delete(REVISION + stream)

    def _own(self, stream: str) -> list[_Shelf]:
        return [shelf for shelf in ((stream, False), (stream, True)) if shelf in self._shelves]

    def _insert(self, stream: str, example: Example) -> None:
        shelf, size = (stream, example.is_clicks), example.size
        self._shelves.setdefault(shelf, OrderedDict())[example.request_id, example.digest] = example
        self._latest[shelf, example.request_id] = example
        self._sizes[shelf] += size
        self._size += size

    def _remove(self, shelf: _Shelf, example: Example) -> None:
        del self._shelves[shelf][example.request_id, example.digest]
        if self._latest.get((shelf, example.request_id)) is example:
            del self._latest[shelf, example.request_id]
        self._sizes[shelf] -= (size := example.size)
        self._size -= size
        if not self._shelves[shelf]:
            del self._shelves[shelf], self._sizes[shelf]
        self._delete(_field(shelf[0], example))

    def _delete(self, name: str) -> None:
        """What was never written leaves no trace, so memory is bounded with no checkpoints too."""
        if name in self._stored:
            self._changed[name] = None
        else:
            self._changed.pop(name, None)

    def changes(self) -> Changes:
        """The examples that came, changed or went since the last call."""
        changed, self._changed = self._changed, {}
        self._stored.update(changed)
        self._stored.difference_update(name for name, value in changed.items() if value is None)
        changes = {
            name: None if value is None else serialise(value) for name, value in changed.items()
        }
        return changes | {_STREAMS: serialise(self._usage)} if changes else {}

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint. Call it on a new sample."""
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
