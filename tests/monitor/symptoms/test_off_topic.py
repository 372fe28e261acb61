from functools import partial

import pytest

from tests.monitor.library import chinese, hits, latin, search
from ulara import Aggregator
from ulara.fusion.batch import Batch
from ulara.monitor.topics import TopicReader
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings


@pytest.mark.parametrize("words", [latin, chinese])
@pytest.mark.parametrize("past", [0, 200])
def test_texts_name_the_broken_one_of_two_even_with_no_past(past, words):
    alerts = []
    aggregator = Aggregator(on_alert=alerts.append)
    for subject in range(1, past + 61):
        fused = aggregator.fuse(
            **search(subject, is_broken=subject > past, words=words), learn=True
        )
    [alert] = [each for each in alerts if each.kind == "degraded"]
    assert (alert.ranker, alert.evidence["symptom"]) == ("dense", "off-topic")
    assert fused.left_out == ["dense"]
    assert aggregator.fuse(**search(999, words=words)).left_out is None


def heard(*spans):
    """Each span is a number of requests, and a function from a subject to its search."""
    searches = [make for count, make in spans for _ in range(count)]
    aggregator = Aggregator(on_alert=(alerts := []).append)
    for subject, make in enumerate(searches, 1):
        fused = aggregator.fuse(**make(subject), learn=True)
    aggregator.health()
    return [(each.kind, each.ranker) for each in alerts], fused.left_out


def unfamiliar(subject):
    return search(subject, is_broken=True, is_familiar=False)


def test_a_ranker_whose_texts_are_in_another_language_keeps_its_lists():
    alerts, left_out = heard((700, unfamiliar))
    assert ({kind for kind, _ in alerts}, left_out) == ({"no-overlap"}, None)


@pytest.mark.parametrize("past", [40, 200])
def test_texts_that_match_no_query_are_off_topic_if_the_rankers_used_to(past):
    assert heard((past, search), (700, unfamiliar)) == ([("degraded", "dense")], ["dense"])


def test_a_word_in_common_with_a_foreign_query_does_not_make_keyword_search_right():
    def foreign(subject):
        usual = search(subject, is_broken=True)
        return usual | {"query": f"{latin(subject).split()[0]} {latin(-subject)}"}

    alerts, left_out = heard((200, search), (100, foreign))
    assert "degraded" not in {kind for kind, _ in alerts}
    assert left_out is None


def test_a_ranker_has_not_recovered_because_its_peer_has_broken_too():
    def both_broken(subject):
        usual = search(subject, is_broken=True)
        return usual | {"lists": dict.fromkeys(usual["lists"], usual["lists"]["dense"])}

    broken = partial(search, is_broken=True)
    alerts, _ = heard((200, search), (60, broken), (300, both_broken))
    assert alerts[0] == ("degraded", "dense")
    assert ("recovered", "dense") not in alerts


def test_no_item_text_is_stored(tmp_path):
    with Aggregator(state=tmp_path / "state", on_alert=repr) as aggregator:
        for subject in range(1, 60):
            aggregator.fuse(**search(subject, is_broken=True), learn=True)
        assert aggregator.health()["rankers"]["dense"]["status"] == "degraded"
    assert not any(b"The story of" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("firsts", "is_read"),
    [([0, 4, 5, 6, 10], False), ([0, 0, 0, 50, 50], True), ([0, 5, 10], True), ([0, 5], False)],
)
def test_texts_are_read_where_a_list_is_apart_from_half_its_peers(firsts, is_read):
    reader, batch = TopicReader(), Batch(Settings())
    for subject in range(70):
        lists = as_rankings({f"r{n}": hits(subject, first) for n, first in enumerate(firsts)})
        has_read = reader.read(batch.one(lists), [Message("", lists, query=latin(subject))])
    assert has_read == is_read
