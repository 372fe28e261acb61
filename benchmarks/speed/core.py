"""The core from wire bytes to wire bytes, and `Aggregator.fuse` on Python lists."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, repeat

import msgpack
from msgspec.structs import replace

from benchmarks.speed import peers
from benchmarks.speed.timing import Row, cpu_seconds
from ulara import Aggregator
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_encoded
from ulara.ingest.intake import BATCH_BYTES, Intake
from ulara.schemas.codec import encode, packed
from ulara.schemas.decoder import Decoder
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings


def as_packed(message: Message) -> bytes:
    return encode(replace(message, rankings=list(map(packed, message.rankings))))


class Core:
    """What the workers do with a backlog, less Kafka and Redis."""

    def __init__(self, records: list[bytes], *, learn: bool, **settings: object) -> None:
        # A short memory, so that forgetting requests is timed too.
        self._settings = Settings(remembered_requests=1, **settings)
        self._engine, self._decoder = (
            LocalEngine(self._settings),
            Decoder(self._settings, opens=False),
        )
        self._records, self._learn = records, True
        self()  # So that what is timed fuses with learned weights.
        self._learn = learn

    def __call__(self) -> None:
        deque(self.outputs(), 0)

    def outputs(self) -> Iterator[list[bytes]]:
        engine, records, decode = self._engine, self._records, self._decoder.decode
        intake = Intake(self._settings, engine.batch)
        size = max(1, BATCH_BYTES // len(records[0]))
        for start in range(0, len(records), size):
            messages = list(map(decode, records[start : start + size]))
            times = [0.0] * len(messages)
            admitted = intake.admit(messages, times)
            for group in admitted.groups:
                yield fuse_encoded(group, engine.planner.plan(group.stream))
            if self._learn:
                engine.learn(admitted, times)


def _plain(records: list[bytes], top: int | None) -> Iterator[bytes]:
    return map(peers.plain_loop, records, repeat(top))


def _is_complete(encoded: bytes, message: Message, top: int | None) -> bool:
    """Whether it has the items of all the lists but those that the monitor has left out."""
    fused = msgpack.unpackb(encoded)
    used = (each for each in message.rankings if each.ranker not in fused.get("left_out", ()))
    return len(set(fused["items"])) == len(peers.dict_rrf([each.items for each in used], top))


def core_rows(case: str, messages: list[Message], top: int | None) -> Iterator[Row]:
    plain = [encode(message) for message in messages]
    pack = list(map(as_packed, messages))
    is_small = sum(len(ranking.items) for ranking in messages[0].rankings) < 800
    rivals = {
        ("Core, fusing, packed", 4): Core(pack, learn=False, top=top),
        ("Core, fusing, plain", None if is_small else 2): Core(plain, learn=False, top=top),
        ("Core, learning and fusing", 2): Core(pack, learn=True, top=top),
    }
    for name, rival in rivals.items():
        answers = zip(chain.from_iterable(rival.outputs()), messages, strict=True)
        if not all(_is_complete(*each, top) for each in answers):
            raise AssertionError(f"{name} on {case}: the output is incomplete")
    peer, *ours = cpu_seconds(lambda: deque(_plain(plain, top), 0), *rivals.values())
    each = 1e6 / len(messages)
    for (interface, target), seconds in zip(rivals, ours, strict=True):
        yield Row(interface, case, seconds * each, peer * each, "µs", target)


def aggregator_rows(case: str, messages: list[Message], top: int | None) -> Iterator[Row]:
    # Decoded afresh for each round, as ids from a ranker are: Python has not yet hashed them.
    stored = msgpack.packb([{r.ranker: r.items for r in m.rankings} for m in messages])
    rounds = [msgpack.unpackb(stored) for _ in range(14)]
    aggregator = Aggregator(top=top)
    for lists in msgpack.unpackb(stored)[:50]:
        aggregator.learn(lists)
        fused = aggregator.fuse(lists)
        used = (items for ranker, items in lists.items() if ranker not in (fused.left_out or ()))
        if len(fused.items) != len(peers.dict_rrf(used, top)):
            raise AssertionError(f"Aggregator.fuse on {case}: the output is incomplete")
    fresh = iter(rounds)

    def ours() -> None:
        for lists in next(fresh):
            aggregator.fuse(lists)

    def peer() -> None:
        for lists in next(fresh):
            peers.dict_rrf(lists.values(), top)

    entries = sum(map(len, rounds[0][0].values()))
    target = 2 if entries >= 700 else 1 if entries >= 60 else None
    costs = [seconds * 1e6 / len(messages) for seconds in cpu_seconds(ours, peer)]
    yield Row("Aggregator.fuse", case, *costs, "µs", target)
