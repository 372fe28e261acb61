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

from ulara.kafka.dead_letters import dead_letter
from ulara.kafka.topics import TopicState
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.stores.checkpoints import key
from ulara.stores.redis_client import redis_client

_MOST_WAITING_BYTES = 2**22
_MOST_MARKS = 100_000
_MARK_SECONDS = 30 * 24 * 3600
_LOCK_SECONDS = 3
_REDIS_SECONDS = 1
_WITHOUT_REDIS_SECONDS = 10
_MOST_KEY_BYTES = 2048

log = logging.getLogger(__name__)


class _Letter(NamedTuple):
    offset: int
    key: bytes
    value: bytes
    cause: str

    @property
    def mark(self) -> str:
        return f"{self.offset}:{xxh3_64_hexdigest(self.key)}"


class DeadLetterSender:
    """Letters wait here until `send`, which must come before their records are checkpointed."""

    def __init__(
        self, config: Config, topic: TopicState, writer: RecordWriter, *, waits_for_redis: bool
    ) -> None:
        self._prefix, self._topic, self._writer = config.prefix, topic, writer
        self._redis: Any = redis_client(config, _REDIS_SECONDS)
        self._waits_for_redis = waits_for_redis
        self._waiting: defaultdict[str, list[_Letter]] = defaultdict(list)
        self._size = 0
        self._redis_due = self._log_due = 0.0

    def add(self, record: Message, cause: str, topic_id: str) -> None:
        """Note that a record of the topic with this id is unusable."""
        value = dead_letter(record, cause, self._topic.max_bytes)
        letter = _Letter(
            record.offset() or 0, (record.key() or b"")[:_MOST_KEY_BYTES], value, cause
        )
        self._waiting[key(self._prefix, "dead", topic_id, record.partition())].append(letter)
        self._size += len(value)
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
            offsets = {letter.mark: letter.offset for letter in letters}
            found = self._redis.zmscore(marks, [letter.mark for letter in letters])
            letters[:] = [each for each, at in zip(letters, found, strict=True) if at is None]
            self._deliver(letters)
            marking = self._redis.pipeline().zadd(marks, offsets).expire(marks, _MARK_SECONDS)
            marking.zremrangebyrank(marks, 0, -_MOST_MARKS - 1).execute()
        finally:
            with suppress(RedisError):
                lock.release()

    def _deliver(self, letters: list[_Letter]) -> None:
        if not letters:
            return
        for letter in letters:
            self._writer.send(self._topic.name, letter.value, letter.key)
        self._writer.confirm()
        if time.monotonic() > self._log_due:
            self._log_due = time.monotonic() + 10
            log.warning(
                "unusable records go to %s, such as: %r", self._topic.name, letters[0].cause
            )
        letters.clear()
