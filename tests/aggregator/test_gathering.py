import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from tests.aggregator.lists import LISTS
from tests.worker.deployment import eventually
from ulara import Aggregator, UlaraError
from ulara.aggregator.calling import MOST_OVERDUE


@pytest.fixture
def hang():
    released = threading.Event()
    yield lambda *_: released.wait()
    released.set()


@pytest.fixture(params=["threads", "asyncio"])
def gather(request):
    aggregator = Aggregator()

    def call(*arguments, **options):
        if request.param == "threads":
            return aggregator.gather(*arguments, **options)
        return asyncio.run(aggregator.gather_async(*arguments, **options))

    call.aggregator = aggregator
    return call


def test_rankers_run_at_once_in_the_caller_s_context(gather):
    barrier, user = threading.Barrier(3), contextvars.ContextVar("user")
    user.set("me")

    def ranker(name):
        def search(query):
            barrier.wait(30)
            assert (query, user.get()) == ("why", "me")
            yield from LISTS[name]

        return search

    fused = gather({name: ranker(name) for name in LISTS}, "why", deadline=60, top=4)
    assert fused == gather.aggregator.fuse(LISTS, top=4)


def test_every_kind_of_failure_is_one_ranker_s_and_is_recorded(gather, hang, caplog):
    def raises():
        raise RuntimeError("https://search/?key=secret")

    failing = {
        "declines": lambda: None,
        "hung": hang,
        "null": lambda: [None],
        "raises": raises,
        "text": lambda: "xyz",
    }
    fused = gather({"good": lambda: ["a", "b"], **failing}, deadline=1, learn=True)
    assert (fused.items, fused.missing) == (["a", "b"], list(failing))
    rankers = gather.aggregator.health()["rankers"]
    assert (rankers["good"]["answer_rate"], rankers["raises"]["answer_rate"]) == (1, 0)
    assert rankers["good"]["latency_ms"] > 0
    assert "fusing without" in caplog.text
    assert "secret" not in caplog.text


def test_a_hung_ranker_holds_few_threads_and_is_used_again_once_it_answers(gather, hang):
    calls = []
    for _ in range(4 * MOST_OVERDUE):
        gather({"hung": lambda: (calls.append(1), hang())}, deadline=0.002)
    assert len(calls) < 2 * MOST_OVERDUE
    assert gather({"good": lambda: ["a"]}, deadline=60).items == ["a"]
    eventually(lambda: gather({"hung": lambda: ["b"]}, deadline=60).items)
    assert gather({"hung": lambda: ["c"]}, deadline=60).items == ["c"]


def test_coroutines_run_on_the_loop_and_late_ones_are_cancelled():
    cancelled = asyncio.Event()

    async def quick(query):
        return [query]

    async def late(_):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def search():
        rankers = {"quick": quick, "wrapped": lambda query: quick(query * 2), "late": late}
        fused = await Aggregator().gather_async(rankers, "q", deadline=1)
        await asyncio.wait_for(cancelled.wait(), 30)
        return fused

    fused = asyncio.run(search())
    assert (fused.items, fused.missing) == (["qq", "q"], ["late"])


@pytest.mark.parametrize("deadline", [0, -1, None, float("nan"), "1"])
def test_a_bad_deadline(gather, deadline):
    with pytest.raises(UlaraError, match="deadline"):
        gather({}, deadline=deadline)


HUNG = """
import asyncio, os, threading
from ulara import Aggregator

aggregator, rankers = Aggregator(), {"good": lambda: ["a"], "hung": threading.Event().wait}
asyncio.run(aggregator.gather_async(rankers, deadline=0.05))
if os.fork():
    os.wait()
    print(aggregator.gather(rankers, deadline=0.5).missing)
else:
    print(aggregator.gather({"good": rankers["good"]}, deadline=30).items)
"""


def test_a_hung_ranker_blocks_neither_a_fork_nor_the_exit():
    output = subprocess.check_output([sys.executable, "-c", HUNG], text=True, timeout=100)
    assert output == "['a']\n['hung']\n"
