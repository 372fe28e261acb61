"""How large a record each topic takes, from its settings and from what its broker has refused.

A worker may have no right to read a topic's limit, and an operator may lower it at any time.
"""

from ulara.kafka.topics import TopicState
from ulara.schemas.errors import SettingsError, UlaraError
from ulara.schemas.servers import Topic

# A batch of this size fits a topic whose limit is "1 MB" in either sense.
_BATCH_BYTES = 900_000
_LEAST_BATCH_BYTES = 4096
_FRAMING = 1024


class TooLargeError(UlaraError):
    """A topic does not take this record. Nothing else was lost."""


class SizeLimits:
    """Each topic's limit on a record's key, value and headers together. It only ever falls."""

    def __init__(self, topics: dict[Topic, TopicState]) -> None:
        # Compression can add a little to what it cannot shrink.
        self.most = {
            kind: topic.max_bytes - topic.max_bytes // 128 - _FRAMING
            for kind, topic in topics.items()
        }
        """The largest record that may fit each topic."""
        outputs = [most for kind, most in self.most.items() if kind != "requests"]
        self.batch_bytes = max(_LEAST_BATCH_BYTES, min(_BATCH_BYTES, *outputs))
        self._known = {kind for kind, topic in topics.items() if topic.is_limit_known}

    def safe(self, kind: Topic) -> int:
        """Return the largest record that is expected to fit.

        A larger one is sent alone, to find out.
        """
        return self.most[kind] if kind in self._known else min(self.most[kind], self.batch_bytes)

    def note_refused_record(self, kind: Topic, size: int) -> None:
        """Learn from a record that was sent alone and refused."""
        self.most[kind] = min(self.most[kind], size - 1)

    def note_refused_batch(self, topic: str) -> None:
        """Learn from a refusal of records that were expected to fit. They must be sent again."""
        if self.batch_bytes <= _LEAST_BATCH_BYTES:
            raise SettingsError(f"{topic} refuses even small records; raise its max.message.bytes")
        self._known = set()
        self.batch_bytes = max(_LEAST_BATCH_BYTES, self.batch_bytes // 2)
