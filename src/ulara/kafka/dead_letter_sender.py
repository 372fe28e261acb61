"""Sends each unusable record to the dead-letter topic once, though two groups read it.

Whichever worker comes to it first sends it and then marks it in Redis, under a lock. The order
means that a failure can repeat a letter but never lose one.
"""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import Message
from redis import RedisError
from redis.exceptions import LockError
from xxhash import xxh3_64_hexdigest

from ulara.kafka.dead_letters import cut_short, dead_letter
from ulara.kafka.records import Headers, OutputFormat, trace_headers
from ulara.kafka.size_limits import TooLargeError
from ulara.kafka.writer import RecordWriter
from ulara.schemas.errors import UnavailableError
from ulara.schemas.messages import DeadLetter
from ulara.stores.redis_client import key, redis_client

_MOST_WAITING_BYTES = 2**22
_MOST_MARKS = 100_000
_MARK_SECONDS = 30 * 24 * 3600
_LOCK_SECONDS = 3
_REDIS_SECONDS = 1
_WITHOUT_REDIS_SECONDS = 10
_MOST_KEY_BYTES = 2048
_OVERHEAD = 500

_ARE_MARKED = """
local found = {}
for i, mark in ipairs(ARGV) do found[i] = redis.call('ZSCORE', KEYS[1], mark) and 1 or 0 end
return found
"""
# A mark begins with its record's offset, which is its score, so the oldest marks are trimmed.
_MARK = f"""
for _, mark in ipairs(ARGV) do redis.call('ZADD', KEYS[1], string.match(mark, '^-?%d+'), mark) end
redis.call('EXPIRE', KEYS[1], {_MARK_SECONDS})
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, {-_MOST_MARKS - 1})
"""

log = logging.getLogger(__name__)


class _Letter(NamedTuple):
    content: DeadLetter
    trace: Headers

    @property
    def key(self) -> bytes:
        return (self.content.key or b"")[:_MOST_KEY_BYTES]

    @property
    def mark(self) -> str:
        return f"{self.content.offset}:{xxh3_64_hexdigest(self.key)}"


class DeadLetterSender:
    """Letters wait here until `send`, which must come before their records are checkpointed."""

    def __init__(self, writer: RecordWriter, *, waits_for_redis: bool) -> None:
        self._writer, self._cluster, config = writer, writer.cluster, writer.cluster.config
        self._prefix, self._format = config.prefix, OutputFormat(config)
        self._topic = config.topic("dead")
        self.source = config.topic("requests")
        self._redis: Any = redis_client(config, _REDIS_SECONDS)
        self._are_marked, self._mark = map(self._redis.register_script, (_ARE_MARKED, _MARK))
        self._waits_for_redis = waits_for_redis
        self._blocked: set[int] = set()
        self._waiting: defaultdict[str, list[_Letter]] = defaultdict(list)
        self._size = 0
        self._redis_due = self._log_due = 0.0

    @property
    def blocked(self) -> set[int]:
        """The partitions that cannot go on until the dead-letter topic is online again."""
        if self._cluster.online("dead"):
            self._blocked.clear()
        return self._blocked

    def add(self, record: Message, cause: str, topic_id: str) -> None:
        """Note that a record of the topic with this id is unusable."""
        content = dead_letter(record, cause)
        if not self._cluster.online("dead"):
            self._blocked.add(content.partition)
            raise UnavailableError(f"partition {content.partition} waits for {self._topic}")
        marks = key(self._prefix, "dead", topic_id, content.partition)
        self._waiting[marks].append(_Letter(content, trace_headers(record)))
        self._size += len(content.value) + len(content.key or b"") + _OVERHEAD
        if self._size > _MOST_WAITING_BYTES:
            self.send()

    def send(self) -> None:
        """Return once the dead-letter topic has every letter so far."""
        for marks, letters in self._waiting.items():
            if time.monotonic() > self._redis_due:
                try:
                    self._send_unmarked(marks, letters)
                except RedisError:
                    if self._waits_for_redis:
                        raise
                    self._redis_due = time.monotonic() + _WITHOUT_REDIS_SECONDS
            self._deliver(letters)
        self.discard()

    def discard(self) -> None:
        """Forget the waiting letters, whose records will be read again."""
        self._waiting.clear()
        self._size = 0

    def _send_unmarked(self, marks: str, letters: list[_Letter]) -> None:
        lock = self._redis.lock(f"{marks}:lock", _LOCK_SECONDS, 0.005)
        if not lock.acquire(blocking_timeout=2 * _LOCK_SECONDS):
            raise LockError(f"{marks} stays locked")
        try:
            names = [letter.mark for letter in letters]
            found = self._are_marked([marks], names)
            letters[:] = [each for each, marked in zip(letters, found, strict=True) if not marked]
            self._deliver(letters)
            self._mark([marks], names)
        finally:
            with suppress(RedisError):
                lock.release()

    def _deliver(self, letters: list[_Letter]) -> None:
        if not letters:
            return
        for letter in letters:
            headers, encode = self._format.headers + letter.trace, self._format.encode
            try:
                self._writer.send("dead", encode(letter.content), letter.key, headers)
            except TooLargeError:
                self._writer.send("dead", encode(cut_short(letter.content)), letter.key, headers)
        self._writer.confirm()
        if time.monotonic() > self._log_due:
            self._log_due = time.monotonic() + 10
            log.warning(
                "unusable records go to %s, such as: %r", self._topic, letters[0].content.cause
            )
        letters.clear()
