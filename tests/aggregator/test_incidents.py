"""What an operator sees and stores while a ranker is degraded."""

from tests.monitor.traffic import Search
from ulara import Aggregator


def learn(aggregator, messages):
    for message in messages:
        lists = {ranking.ranker: ranking.items for ranking in message.rankings}
        aggregator.learn(lists, query=f"private {message.query}")


def break_one(aggregator, search):
    learn(aggregator, search.requests(150) + search.requests(50, b="stuck"))
    assert aggregator.weights() == {"a": 1.0, "b": 0.0}


def test_a_degraded_ranker_has_the_weight_while_the_healthy_one_is_muted():
    aggregator = Aggregator()
    break_one(aggregator, Search("ab", topics=100))
    aggregator.mute("a")
    assert aggregator.weights() == {"a": 0.0, "b": 1.0}
    assert aggregator.fuse({"a": ["x"], "b": ["z", "y"]}).items == ["z", "y"]
    aggregator.release("a")
    assert aggregator.weights() == {"a": 1.0, "b": 0.0}


def test_turning_store_queries_off_removes_the_texts_that_were_stored(tmp_path):
    path, search = tmp_path / "state", Search("ab", topics=100)
    with Aggregator(state=path) as aggregator:
        break_one(aggregator, search)
    with Aggregator(state=path) as aggregator:
        assert "private" in str(aggregator.alerts())
        assert "private" in str(aggregator.health())
    assert b"private" in path.read_bytes()

    with Aggregator(state=path, store_queries=False) as aggregator:
        assert "private" not in str([aggregator.alerts(), aggregator.health()])
        assert aggregator.alerts()[0].evidence["examples"][0]["returned"]
        assert aggregator.weights() == {"a": 1.0, "b": 0.0}
    assert not any(b"private" in each.read_bytes() for each in tmp_path.iterdir())
