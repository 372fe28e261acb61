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
    for subject in range(12):
        lists = as_rankings({f"r{n}": hits(subject, first) for n, first in enumerate(firsts)})
        has_read = reader.read(batch.one(lists), [Message("", lists, query=latin(subject))])
    assert has_read == is_read
