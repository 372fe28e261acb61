import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from tests.aggregator.lists import LISTS, scored, teach
from tests.producer.broker import python
from ulara import Aggregator, Fused, Ranking, UlaraError
from ulara.engine import local
from ulara.schemas.codec import encode
from ulara.schemas.decoder import Decoder
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message


def decoded(aggregator, *fields, **named):
    return Decoder(aggregator.settings).decode(encode(Message(*fields, **named)))


def test_fusing_learns_nothing():
    aggregator = Aggregator()
    aggregator.fuse(LISTS, request_id="r")
    assert (aggregator.report(), aggregator.streams(), aggregator.counts()) == ({}, [], {})


def test_variables_alone_connect_nothing(monkeypatch):
    monkeypatch.setenv("ULARA_KAFKA", "127.0.0.1:1")
    monkeypatch.setenv("ULARA_REDIS", "redis://127.0.0.1:1")
    assert teach(Aggregator(), 2).report()["default"]["queries"] == 2


def test_fusing_and_learning_at_once_equals_one_after_the_other():
    once, apart = Aggregator(), Aggregator()
    for seed in range(10):
        lists, name = scored(seed), f"r{seed}"
        single_use = {ranker: iter(items) for ranker, items in lists.items()}
        fused = once.fuse(single_use, request_id=name, learn=True)
        assert fused == apart.fuse(lists, request_id=name)
        apart.learn(lists, request_id=name)
    assert once.report() == apart.report()


def test_only_a_named_request_can_be_a_repeat_and_it_is_still_answered():
    aggregator = teach(teach(Aggregator(), 3), 2, request_id=7)
    assert aggregator.fuse(LISTS, request_id="7", learn=True).items[0] in "pq"
    assert aggregator.counts() == {"requests": 4, "repeated_requests": 2}


def test_feedback_can_name_a_made_up_id_and_review_finds_the_wrong_label():
    aggregator = Aggregator()
    for number in range(20):
        # Rankers that gave the same lists for different queries would be reported as stuck.
        lists = {ranker: [f"{item}{number}" for item in own] for ranker, own in LISTS.items()}
        name = aggregator.fuse(lists, learn=True, query=f"why {number}").request_id
        aggregator.feedback(name, judgments={f"{i}{number}": int(i in "zy") for i in "zyqrs"})
    assert aggregator.weights()["odd"] > 0.5
    aggregator.feedback("slip", judgments={"z": 0, "y": 1, "x": 1, "q": 0}, lists=LISTS)
    [worst] = aggregator.review(limit=1)
    assert (worst.request_id, worst.item, worst.looks) == ("slip", "z", "too low")
    assert aggregator.review("unknown") == []


def test_a_decoded_message_gives_the_same_as_an_object_and_as_bytes():
    aggregator = teach(Aggregator())
    message = decoded(aggregator, "r", [Ranking(*each) for each in LISTS.items()], top=3)
    fused = aggregator.fuse(LISTS, request_id="r", top=3)
    assert aggregator.process(message) == fused
    packed = aggregator.process(message, learn=True, encoded=True)
    assert msgspec.msgpack.decode(packed, type=Fused) == fused
    assert aggregator.counts() == {"requests": 21}


def test_parts_of_a_request_are_answered_as_partial_and_learned_as_one():
    aggregator = Aggregator(join_deadline_ms=60_000)
    for ranker, other in ("ab", "ba"):
        part = decoded(aggregator, "r", [Ranking(ranker, LISTS[ranker])], expected=["a", "b"])
        assert aggregator.process(part, learn=True).missing == [other]
    assert aggregator.report() == {"default": {"queries": 1, "weights": {"a": 0.5, "b": 0.5}}}


def test_a_broken_ranker_shows_in_alerts_and_health():
    heard, returned = [], []
    aggregator = Aggregator(on_alert=lambda alert: (heard.append(alert), 1 / 0))
    for seed in range(160):
        returned += aggregator.learn(scored(seed) | {"d": scored(min(seed, 100))["d"]})
    health = json.loads(json.dumps(aggregator.health()))
    assert [each["status"] for each in health["rankers"].values()] == [*["healthy"] * 3, "degraded"]
    for seed in range(160, 400):
        returned += aggregator.learn(scored(seed))
    assert [(each.ranker, each.kind) for each in heard] == [("d", "degraded"), ("d", "recovered")]
    assert aggregator.alerts() == heard[::-1] == returned[::-1]
    assert aggregator.alerts(1) == heard[-1:]
    assert aggregator.health("unknown")["rankers"] == {}


@pytest.mark.parametrize("has_callback", [False, True])
def test_an_alert_is_announced_once_though_a_bad_message_closed_its_join(has_callback, caplog):
    heard = []
    aggregator = Aggregator(join_deadline_ms=0.001, on_alert=heard.append if has_callback else None)
    for seed in range(130):
        lists = as_rankings(scored(seed, "d" * (seed >= 100)))
        aggregator.submit(decoded(aggregator, str(seed), lists, expected=[*"abcd", "late"]))
        with pytest.raises(UlaraError, match="scores"):
            aggregator.learn([Ranking("a", ["x"], [1.0, 2.0])])
    logged = [each for each in caplog.records if each.name == "ulara.aggregator.embedded"]
    assert (count := len(aggregator.alerts())) > 0
    assert (len(heard), len(logged)) == ((count, 0) if has_callback else (0, count))


@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *[({"top": top}, "top") for top in (0, -1, "3", 2.5, True, float("nan"), 2**70)],
        *[({"stream": name}, "stream") for name in ("", None, 3, ["web"], "s" * 257)],
        ({"stream": "\ud800"}, "encode"),
        ({"request_id": None}, "request_id"),
        ({"lists": {"a": [None]}}, "items"),
        ({"lists": {"a": ["x"], 3: ["x"]}}, "ranker"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(options, cause, learn):
    aggregator = Aggregator()
    with pytest.raises(UlaraError, match=cause):
        aggregator.fuse(**{"lists": LISTS} | options, learn=learn)
    assert aggregator.report() == {}
    assert len(aggregator.fuse(LISTS, top=np.int64(2), learn=learn).items) == 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda on: on.feedback("r"), "needs `judgments`"),
        (lambda on: on.feedback("", judgments={"p": 1}), "learn=True"),
        (lambda on: on.feedback("r", judgments={"p": float("nan")}), "judgments"),
        (lambda on: on.feedback("r", actions={"q": "wink"}), "action_values"),
        (lambda on: on.report("nonsense"), "unknown method"),
        (lambda on: on.alerts(-1), "limit"),
        (lambda _: Aggregator(kafka="127.0.0.1:1"), "not Redis"),
        (lambda _: Aggregator(redis="redis://127.0.0.1:1", state="file"), "state is for"),
        (lambda _: Aggregator(tpo=1), "no such setting"),
    ],
)
def test_other_mistakes(call, cause):
    with pytest.raises(UlaraError, match=cause):
        call(Aggregator())


def test_threads_get_their_own_answers_and_nothing_is_lost():
    aggregator, requests = Aggregator(method="rrf"), [scored(seed) for seed in range(40)] * 10
    expected = [aggregator.fuse(lists).items for lists in requests]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: aggregator.fuse(requests[n], learn=n % 2).items, range(400))
        assert list(answers) == expected
    assert aggregator.report()["default"]["queries"] == 200


def test_others_fuse_and_learn_while_labels_are_fitted(monkeypatch):
    aggregator, fit = teach(Aggregator()), local.fit
    begun, finish = threading.Event(), threading.Event()
    monkeypatch.setattr(local, "fit", lambda *all_: (begun.set(), finish.wait(), fit(*all_))[-1])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(aggregator.feedback, "r", judgments={"z": 1, "q": 0}, lists=LISTS)
        begun.wait()
        aggregator.fuse(LISTS, learn=True)
        during = aggregator.weights()["odd"]
        finish.set()
    assert aggregator.weights()["odd"] > during


NO_COMPILING = """
from ulara import Aggregator
from ulara.kernels.compiled import Kernel
import gc

aggregator = Aggregator(method="rrf")
print(sum(k.run == k._compile_and_run for k in gc.get_objects() if type(k) is Kernel))
"""


def test_no_kernel_is_left_for_a_request_to_compile():
    assert python("-c", NO_COMPILING).stdout == "0\n"


def test_feedback_on_another_processs_request_points_to_a_server(caplog):
    Aggregator().feedback("elsewhere", shown=["a"], clicks=["a"])
    assert "Aggregator(server=URL)" in caplog.text
