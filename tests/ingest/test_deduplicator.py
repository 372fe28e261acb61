import random
import tracemalloc

from ulara.ingest.deduplicator import Deduplicator
from ulara.state.position import applied


def test_it_knows_the_latest_marks_of_each_name_through_restores():
    rng, recent, stored, added = random.Random(0), Deduplicator(1000), {}, []
    names = [rng.getrandbits(64) for _ in range(4000)]
    for turn in range(400):
        some = [(rng.choice(names), rng.randbytes(8)) for _ in range(rng.choice([1, 2, 60]))]
        if turn % 100 == 0:
            some = [(rng.getrandbits(64), rng.randbytes(8)) for _ in range(1700)]
        if not recent.add_if_all_new(*map(list, zip(*some, strict=True))):
            for name, mark in some:
                recent.add(name, mark)
        added += some
        if turn % 7 == 0:
            stored = applied(stored, recent.changes())
            recent = Deduplicator(1000)
            recent.restore(stored)
        assert all(mark in recent.marks(name) for name, mark in added[-1000::37])
        assert not any(mark in recent.marks(name) for name, mark in added[-2500:-2000:37])


def test_a_request_takes_few_bytes_even_if_names_are_used_again_and_again():
    Deduplicator(1).add(1, b"compiled")
    tracemalloc.start()
    recent, stored = Deduplicator(5000), {}
    for number in range(30_000):
        recent.add(number % 600 * 7919, number.to_bytes(8))
    stored = applied(stored, recent.changes())
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 70 * 5000


def test_a_name_that_is_forgotten_knows_only_later_marks():
    recent = Deduplicator(2000)
    recent.add(1, b"in a closed segment")
    recent.add_if_all_new(list(range(2, 600)), [b"another's"] * 598)
    recent.add(1, b"in the open one")
    recent.forget(1)
    restored = Deduplicator(2000)
    restored.restore(applied({}, recent.changes()))
    assert restored.marks(1) == b""
    restored.add(1, b"later on")
    assert (restored.marks(1), restored.marks(599)) == (b"later on", b"another's")
