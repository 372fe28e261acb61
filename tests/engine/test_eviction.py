from itertools import count

import pytest
from msgspec.structs import replace

from tests.worker.deployment import RANKERS, request
from ulara.engine.partition import Partition, make_room
from ulara.fusion.batch import Batch
from ulara.learning.eviction import narrowed
from ulara.learning.statistics import merged
from ulara.schemas.settings import Settings
from ulara.state.position import applied

LIMITS = Settings(max_streams=20, max_rankers=12, max_ranker_pairs=400)
BATCH = Batch(LIMITS)


class Owner:
    """Eight partitions, which take requests in turn."""

    def __init__(self, is_alone=True):
        self.partitions = [Partition(LIMITS, BATCH) for _ in range(8)]
        self._numbers, self._is_alone = count(), is_alone

    def send(self, stream="real", strangers=0):
        number = next(self._numbers)
        message, partition = request(number, stream), self.partitions[number % 8]
        more = [replace(message.rankings[0], ranker=f"{number}-{n}") for n in range(strangers)]
        message.rankings = [*message.rankings, *more]
        partition.learn(partition.intake.admit([message], [number]), [number])
        if self._is_alone:
            make_room(self.partitions, LIMITS)

    def parts(self, stream):
        held = (each.learner.streams.get(stream) for each in self.partitions)
        return [part.statistics for part in held if part]

    def streams(self):
        return {name for each in self.partitions for name in each.learner.streams}


def test_nothing_is_forgotten_within_the_limits():
    owner = Owner()
    for number in range(100):
        owner.send(f"young-{number % 20}")
    assert [merged(owner.parts(name)).queries for name in owner.streams()] == [5] * 20


@pytest.mark.parametrize(("strangers", "most"), [(0, 20), (7, 8)])
def test_a_flood_of_streams_pushes_out_only_its_own(strangers, most):
    owner = Owner()
    for number in range(200):
        owner.send("real" if number < 40 or number % 9 == 0 else f"flood-{number}")
        owner.send(f"wide-{number}", strangers)
    assert len(owner.streams()) <= most + 1
    assert merged(owner.parts("real")).queries == 40 + len(range(45, 200, 9))


def test_a_slow_stream_that_keeps_coming_back_outlasts_a_flood():
    owner = Owner()
    for number in range(2000):
        owner.send("slow" if number % 41 == 0 else f"flood-{number}")
    assert merged(owner.parts("slow")).queries > 30


def test_losing_rankers_does_not_count_as_being_used():
    owner = Owner()
    for _ in range(16):
        owner.send(strangers=7)
    assert [each.learner.usage.uses for each in owner.partitions] == [{"real": 2}] * 8


def test_abandoned_streams_do_not_lock_out_a_new_one():
    owner = Owner()
    for number in range(100):
        owner.send(f"abandoned-{number % 20}")
    for number in range(40):
        owner.send("new")
        owner.send(f"flood-{number}")
    assert merged(owner.parts("new")).queries == 40


def test_a_flood_of_rankers_is_bounded_and_what_is_left_can_be_restored():
    owner, stored = Owner(), {}
    for _ in range(200):
        owner.send(strangers=2)
        stored = applied(stored, owner.partitions[0].changes())
    total = merged(owner.parts("real"))
    assert total.queries == 200
    assert len(total.rankers) == 12 + 3
    assert set(RANKERS) < set(total.rankers)
    restored = Partition(LIMITS, BATCH, stored).learner.streams["real"].statistics
    assert restored.to_bytes() == owner.parts("real")[0].to_bytes()


def test_floods_of_rankers_in_many_real_streams_share_the_pairs():
    owner = Owner()
    for number in range(600):
        owner.send(f"real-{number % 9}", strangers=number > 300)
    assert all(len(merged(owner.parts(name)).rankers) <= 3 + 6 for name in owner.streams())
    assert sum(merged(owner.parts(name)).queries for name in owner.streams()) == 600


def test_a_reader_adds_up_no_more_rankers_than_the_limit():
    owners = Owner(is_alone=False)
    for _ in range(200):
        owners.send(strangers=2)
    whole, total = merged(owners.parts("real")), merged(narrowed(owners.parts("real"), 12))
    assert (len(whole.rankers), len(total.rankers), total.queries) == (8 * 9 + 3, 12, 200)
    for ranker in RANKERS:
        sums = [each.sums["paper"].own[each.rankers.index(ranker)] for each in (whole, total)]
        assert sums[0].tolist() == sums[1].tolist()
