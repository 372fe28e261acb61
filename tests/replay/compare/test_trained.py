import pytest

from tests.feedback.world import World
from ulara.replay.compare import Question, compare
from ulara.replay.timeline import as_entries
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings


def maps(messages, qrels, methods=()):
    report = compare(as_entries(messages, "a test"), Settings(), Question(methods, qrels))
    return {name: m.quality.means["map"] for name, m in report.streams["default"].methods.items()}


def test_trained_methods_join_the_usual_ones_and_beat_rrf():
    world = World()
    requests, grades = zip(*(world.request() for _ in range(20)), strict=True)
    found = maps(requests, {r.request_id: own for r, own in zip(requests, grades, strict=True)})
    assert min(found["ulara-trained"], found["probfuse"]) > found["rrf"]


@pytest.mark.parametrize("method", ["probfuse", "ulara-trained:base=listnet,remedy=sigmoid"])
def test_no_query_is_scored_with_its_own_labels(method):
    """Each topic teaches the opposite of what the other needs."""
    lists = [Ranking("A", ["a", "b"]), Ranking("B", ["b", "a"])]
    qrels = {"1": {"a": 1}, "2": {"b": 1}}
    assert maps([Message(topic, lists) for topic in qrels], qrels, [method])[method] == 0.5


@pytest.mark.parametrize(
    ("method", "cause"), [("probfuse", "needs --qrels"), ("ulara-trained:base=x", "base=unsup")]
)
def test_a_trained_method_that_cannot_run_is_refused(method, cause):
    with pytest.raises(SettingsError, match=cause):
        maps([], {}, [method])
