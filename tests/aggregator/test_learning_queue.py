import os
import threading
import time

import pytest

from tests.aggregator.lists import scored
from tests.monitor.traffic import Search
from ulara import Aggregator, InvalidMessageError
from ulara.aggregator import learning_queue
from ulara.aggregator.checks import new_request_id
from ulara.engine import local

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(autouse=True)
def grown_up_at_once(monkeypatch):
    monkeypatch.setattr(local, "_YOUNG", 1)


@pytest.fixture
def no_timer(monkeypatch):
    monkeypatch.setattr(learning_queue, "start", lambda *_: None)


def busy(aggregator, count=5, first=0):
    fused = [aggregator.fuse(scored(seed), learn=True) for seed in range(first, first + count)]
    assert aggregator._fusing._queue.waiting
    return fused


@pytest.mark.parametrize("options", [{}, {"identity": "url", "kappa": 5}, {"method": "ulara-add"}])
def test_results_are_those_of_learning_singly_whenever_the_queue_is_emptied(options, no_timer):
    batched, singly = Aggregator(**options), Aggregator(**options)
    for seed in range(150):
        lists, named = scored(seed), {"request_id": seed, "stream": "ab"[seed % 5 == 0]}
        assert batched.fuse(lists, learn=True, **named) == singly.fuse(lists, **named)
        singly.learn(lists, **named)
        if seed % 41 == 0:
            batched.counts()
    assert batched.weights("a") == pytest.approx(singly.weights("a"))


def test_the_default_s_stride_grows_with_a_young_stream(monkeypatch, no_timer):
    monkeypatch.setattr(local, "_YOUNG", 1024)
    for method, later in (
        ("ulara-robust", [*range(128, 256, 4), 256, 264]),
        ("ulara-add", range(128, 270)),
    ):
        fuse = Aggregator(method=method).fuse
        versions = {fuse(scored(seed), learn=True).weights_version for seed in range(270)}
        assert sorted(versions) == [*range(128), *later]


def test_an_old_stream_takes_longer_batches_unless_a_ranker_is_in_doubt(monkeypatch, no_timer):
    monkeypatch.setattr(local, "_YOUNG", 256)
    aggregator, sizes = Aggregator(on_alert=lambda _: None), []
    for seed in range(1024):
        lists = scored(seed) | ({"a": scored(0)["a"]} if seed >= 640 else {})
        aggregator.fuse(lists, learn=True, query=str(seed))
        sizes.append(len(aggregator._fusing._queue.waiting))
    assert [max(sizes[:256]), max(sizes[256:768]), max(sizes[768:])] == [15, 127, 31]
    assert aggregator.weights()["a"] == 0


def test_feedback_that_waits_for_its_request_does_not_end_the_batching(no_timer):
    aggregator = Aggregator()
    assert aggregator.feedback("unknown", judgments={"a": 1}).outcome == "no_request"
    busy(aggregator)


def test_reads_feedback_and_the_state_file_see_every_earlier_request(tmp_path, no_timer):
    with Aggregator(state=tmp_path / "state") as aggregator:
        busy(aggregator)
        assert aggregator.counts() == {"requests": 5}
        busy(aggregator)
        assert aggregator.report()["default"]["queries"] == 10
        last = busy(aggregator)[-1]
        assert aggregator.feedback(last.request_id, judgments={last.items[0]: 1}).matched == 1
        busy(aggregator)
    with Aggregator(state=tmp_path / "state") as reopened:
        assert reopened.counts()["requests"] == 20


def test_a_caller_may_change_its_lists_once_they_are_fused(no_timer):
    aggregator = Aggregator()
    busy(aggregator)
    fused = aggregator.fuse(lists := {"a": ["x"], "b": [{"id": "y"}]}, learn=True)
    lists["a"][0], lists["b"][0]["id"] = None, "z"
    assert aggregator.feedback(fused.request_id, judgments={"x": 1, "y": 0}).matched == 2


def test_a_mute_takes_effect_within_a_batch(no_timer):
    aggregator = Aggregator()
    busy(aggregator)
    aggregator.mute("a")
    assert aggregator.fuse({"a": ["x"], "b": ["y"]}, learn=True).items == ["y"]


def test_an_alert_comes_though_no_further_call_does(monkeypatch):
    monkeypatch.setattr(local, "_STRIDE", 10**6)
    monkeypatch.setattr(local, "_LONGEST_STRIDE", 10**6)
    monkeypatch.setattr(learning_queue, "_SHORTFALL_ITEMS", 10**6)
    heard = threading.Event()
    aggregator = Aggregator(on_alert=lambda _: heard.set())
    aggregator.fuse(scored(0), learn=True)
    with aggregator._fusing.lock:
        for seed in range(1, 300):
            aggregator.fuse(scored(seed) | ({"a": None} if seed > 150 else {}), learn=True)
        assert not heard.is_set()
    assert heard.wait(60)


def test_lists_that_stop_sharing_items_end_the_batch(monkeypatch, no_timer):
    monkeypatch.setattr(local, "_STRIDE", 10**6)
    monkeypatch.setattr(local, "_LONGEST_STRIDE", 10**6)
    aggregator, search = Aggregator(on_alert=(heard := []).append), Search("ab")
    for each in search.requests(300) + search.requests(20, b="stuck"):
        aggregator.fuse(each.rankings, learn=True)
    assert (heard[-1].kind, heard[-1].ranker) == ("degraded", "b")


def test_the_thread_ends_when_idle_and_starts_again(monkeypatch):
    monkeypatch.setattr(learning_queue, "_IDLE_ROUNDS", 1)
    aggregator = Aggregator()
    queue = aggregator._fusing._queue
    for seed in range(4):
        aggregator.fuse(scored(seed), learn=True)
        while queue.waiting or queue._watching.locked():
            time.sleep(0.01)
    assert aggregator.counts() == {"requests": 4}


def test_threads_lose_no_request():
    aggregator = Aggregator()

    def search(first):
        for seed in range(first, first + 100):
            aggregator.fuse(scored(seed), learn=True, top=3)

    threads = [threading.Thread(target=search, args=[100 * n]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert aggregator.counts() == {"requests": 400}


def test_a_forked_child_makes_its_own_request_ids():
    new_request_id()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, new_request_id().encode())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(reading, 99).decode() != new_request_id()


@pytest.mark.parametrize("options", [{"query": "\ud800"}, {"query": 5}, {"request_id": "r" * 3000}])
def test_a_bad_field_is_refused_before_it_is_queued(options):
    aggregator = Aggregator()
    with pytest.raises(InvalidMessageError):
        aggregator.fuse(scored(0), learn=True, **options)
    assert aggregator.counts() == {}
