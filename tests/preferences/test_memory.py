import random

from tests.preferences.shop import page, taught, visit
from ulara import Aggregator
from ulara.preferences.memory import QueryMemory
from ulara.preferences.visit_log import VisitLog
from ulara.preferences.visits import Search, Visit
from ulara.schemas.settings import Settings
from ulara.state.position import applied

PAGE = list(range(100, 110))


def one(number, query, clicked=105):
    return Visit("s", number + 1, 1.0, Search(query), page=PAGE, values={clicked: 1.0})


def test_queries_that_come_once_take_bounded_room_and_leave_a_frequent_one():
    memory, fields, sizes = QueryMemory(Settings(max_feedback_bytes=2**23)), {}, []
    for number in range(6000):
        # All fall into one bucket.
        memory.add(
            one(number, 256 * (number + 2) if number % 10 else 256, 100 + 5 * (not number % 10)), ()
        )
        if number in (999, 5999):
            fields = applied(fields, memory.changes())
            sizes.append(sum(map(len, fields.values())))
    assert sizes[1] < 3 * sizes[0] < 3 * 2**15
    assert list(memory.shards["s"][0]) == [256]


def test_a_crash_between_partial_checkpoints_loses_and_doubles_nothing():
    rng, settings = random.Random(0), Settings()
    visits = [one(number, rng.randrange(1, 30), rng.choice(PAGE[4:6])) for number in range(900)]
    whole, crashed, fields = QueryMemory(settings), QueryMemory(settings), {}
    for number, each in enumerate(visits):
        whole.add(each, (), (number % 3, number))
        crashed.add(each, (), (number % 3, number))
        if not number % 50:
            fields = applied(fields, crashed.changes(4))
    (restored := QueryMemory(settings)).restore(fields)
    for number, each in enumerate(visits):
        restored.add(each, (), (number % 3, number))

    def counted(memory):
        entries = [x for bucket in memory._buckets.values() for x in bucket.entries.items()]
        return {query: entry.priority for query, entry in entries}

    assert counted(restored) == counted(whole)


def test_the_log_keeps_its_latest_visits_and_writes_only_the_new_ones():
    log, fields = VisitLog(), {}
    for number in range(9000):
        log.add(one(number, 1))
        if number % 1000 == 999:
            fields = applied(fields, log.changes())
    log.add(one(9000, 1))
    changes = log.changes()
    assert len(changes) == 2
    (restored := VisitLog()).restore(applied(fields, changes))
    assert (restored.latest(1), restored.latest(9001)) == (None, one(9000, 1))
    assert len(fields) == 129


def test_a_query_or_a_value_of_the_context_can_be_forgotten():
    aggregator = taught()
    for user in ("7", "8"):
        visit(aggregator, "f", 20, context={"user": user, "locale": "de"})

    def firsts_after(query, context):
        aggregator.forget(query=query, context=context)
        contexts = [None, *({"user": user, "locale": "de"} for user in ("7", "8"))]
        return [page(aggregator, context=each)[0] for each in contexts]

    assert firsts_after(None, {"user": "7"}) == ["f", "a", "f"]
    assert firsts_after("tea", None) == ["a", "a", "a"]


def test_the_least_used_stream_gives_way():
    aggregator = Aggregator(max_streams=2)
    for stream in "xyz":
        visit(aggregator, "f", 20, stream=stream)
    assert [page(aggregator, stream=stream)[0] for stream in "xyz"] == ["a", "f", "f"]
