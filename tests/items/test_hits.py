import dataclasses
import json
from collections import namedtuple
from types import SimpleNamespace

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.drive import Pipeline
from ulara import Aggregator, InvalidMessageError, Ranking, UlaraError
from ulara.fusion.hits import first_texts
from ulara.producer.packing import Packer
from ulara.schemas.codec import encode_json
from ulara.schemas.decoder import Decoder
from ulara.schemas.hits import texts_of, without_hits
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

A = {"id": "a", "score": 9.0, "title": "Assam", "tags": ["black", {"malty": True}]}
B = {"id": "b", "score": 7.0, "title": "Bancha", "text": "A green tea."}
B_AGAIN = {"key": "b", "meta": {"similarity": 0.9}, "snippet": "…green…"}
C = {"key": 3, "meta": {"similarity": 0.2}, "snippet": None}
DENSE = {"id": "key", "score": "meta.similarity"}
BM25 = {"ranker": "bm25", "items": [A, B]}


def test_items_come_back_whole_and_fuse_as_their_ids_and_scores_do(send_anywhere):
    settings = {"method": "combsum"}
    dense = {"ranker": "dense", "items": [B_AGAIN, C], "fields": DENSE}
    fused = send_anywhere(BM25, dense, {"ranker": "title", "items": ["z", "a"]}, settings=settings)
    plain = Aggregator(**settings).fuse(
        {"bm25": {"a": 9, "b": 7}, "dense": {"b": 0.9, 3: 0.2}, "title": ["z", "a"]}
    )
    assert (fused["items"], fused["scores"]) == (plain.items, plain.scores)
    hits = {"a": A, "b": B_AGAIN, "3": C, "z": "z"}
    assert fused["hits"] == [hits[item] for item in plain.items]


def test_field_names_may_be_a_setting(send):
    settings = {"fields": {"dense": DENSE}}
    fused = send(BM25, {"ranker": "dense", "items": [B_AGAIN, C]}, settings=settings)
    assert fused["hits"] == [B_AGAIN, A, C]


def test_plain_ids_have_no_hits_unless_nothing_was_found(send):
    assert "hits" not in send({"ranker": "A", "items": ["a"]})
    assert send({"ranker": "A", "items": []})["hits"] == []


def test_distances_are_named_as_such(send):
    near = [{"id": item, "far": far} for item, far in zip("abc", (0, 1, 4), strict=True)]
    ranking = {"ranker": "A", "items": near, "fields": {"distance": "far"}}
    assert send(ranking, settings={"method": "combsum"})["scores"] == [1, 0.75, 0]


def test_a_later_page_is_a_slice_of_the_whole(send_anywhere):
    lists = BM25, {"ranker": "dense", "items": [{"id": each} for each in "cbde"]}
    whole = send_anywhere(*lists, explain=True)
    page = send_anywhere(*lists, explain=True, top=2, offset=2)
    for name in ("items", "scores", "hits", "explanations"):
        assert page[name] == whole[name][2:4]


@pytest.mark.parametrize(("top", "offset", "items"), [(None, 1, "bc"), (5, 2, "c"), (2, 3, "")])
def test_offset_on_plain_ids(send, top, offset, items):
    fused = send({"ranker": "A", "items": list("abc")}, top=top, offset=offset)
    assert fused["items"] == list(items)


def test_a_second_page_under_the_same_id_is_not_a_repeat():
    pipeline, first = Pipeline(), {"request_id": "r", "rankings": [BM25], "top": 1}
    pages = pipeline.send(first, first | {"offset": 1}, first | {"offset": 1})
    assert [page["hits"] for page in pages] == [[A], [B]]
    assert "reused_names" not in pipeline.counts


@pytest.mark.parametrize("offset", [-1, 1.5, "2", 2**40])
def test_a_bad_offset_is_named(offset):
    with pytest.raises(InvalidMessageError, match="offset"):
        Aggregator().fuse({"A": ["a"]}, offset=offset)


def test_the_parts_of_a_split_request_keep_their_hits_through_a_restart():
    pipeline, head = Pipeline(), {"request_id": "r", "expected": ["bm25", "dense", "late"]}
    pipeline.send(head | {"rankings": [{"ranker": "dense", "items": [C], "fields": DENSE}]})
    pipeline.restart()
    pipeline.send(head | {"rankings": [BM25]})
    [fused] = pipeline.wait(1)
    assert (fused["hits"], fused["missing"]) == ([A, C, B], ["late"])


def test_requests_with_and_without_hits_share_a_batch():
    plain = {"ranker": "A", "items": ["x"]}
    messages = [
        {"request_id": n, "rankings": [each]} for n, each in enumerate([plain, BM25, plain])
    ]
    assert [each.get("hits") for each in Pipeline().send(*messages)] == [None, [A, B], None]


@given(
    st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=1, max_size=4),
    st.sampled_from(["rrf", "ulara-robust", "condorcet"]),
    st.sampled_from([None, 1, 3]),
)
def test_each_hit_is_the_very_object_that_was_best_placed(lists, method, top):
    given = {f"r{r}": [SimpleNamespace(id=each) for each in ids] for r, ids in enumerate(lists)}
    fused = Aggregator(method=method).fuse(dict(reversed(given.items())), top=top)
    assert [str(hit.id) for hit in fused.hits] == fused.items
    for hit in fused.hits:
        places = [
            (list(dict.fromkeys(ids)).index(hit.id), r)
            for r, ids in enumerate(lists)
            if hit.id in ids
        ]
        best = min(places)[1]
        assert hit is given[f"r{best}"][lists[best].index(hit.id)]


def test_a_muted_ranker_s_copy_is_not_returned():
    aggregator = Aggregator()
    aggregator.learn(lists := {"broken": [{"id": "b", "title": "???"}], "bm25": [A, B]})
    aggregator.mute("broken")
    assert aggregator.fuse(lists).hits == [A, B]


@dataclasses.dataclass
class Page:
    url: str
    rank_score: float

    @property
    def text(self):
        return f"All about {self.url}"


def test_objects_pairs_and_named_tuples_in_one_request():
    row = namedtuple("row", "id title score")("c", "Ceylon", 1.0)
    pages = [Page("a", 2.0), Page("b", 1.0)]
    lists = {"web": pages, "pairs": [(B, 0.5)], "rows": (row for _ in "1")}
    fields = {"web": {"id": "url", "score": "rank_score"}}
    fused = Aggregator(method="rrf").fuse(lists, fields=fields)
    assert list(map(id, fused.hits)) == [id(B), id(row), id(pages[0])]


def test_the_producer_publishes_an_object_as_a_map_with_its_id_and_text():
    rankings = as_rankings({"web": [Page("a", 2.0)]}, {"id": "url"})
    _, record = Packer(Settings()).pack(Message("r", rankings))
    [fused] = Pipeline(fields={"id": "other"}).send(record)
    assert fused["hits"] == [{"url": "a", "rank_score": 2, "id": "a", "text": "All about a"}]


def test_fields_that_the_other_encoding_cannot_hold_become_text():
    aggregator = Aggregator()
    decode = Decoder(aggregator.settings).decode

    def request(**fields):
        return {"request_id": "r", "rankings": [{"ranker": "A", "items": [{"id": 1, **fields}]}]}

    huge = decode(json.dumps(request(n=2**70)).encode(), json=True)
    assert msgpack.unpackb(aggregator.process(huge, encoded=True))["hits"][0]["n"] == str(2**70)
    odd = decode(msgpack.packb(request(ext=msgpack.ExtType(1, b"x"), by={None: 1})))
    [hit] = json.loads(encode_json(aggregator.process(odd)))["hits"]
    assert hit == {"id": 1, "ext": "eA==", "by": {"None": 1}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (None, "'A': its items have no 'id'.*fields=.*'key', 'meta', 'snippet'"),
        ({"id": "kye"}, "have no 'kye'"),
        ({"identity": "key"}, "`fields` must name"),
        ({"A": {"id": 3}}, "`fields` must name"),
        ({"id": "key.__class__"}, "`fields` must name"),
        ("key", "`fields` must name"),
    ],
)
def test_a_misnamed_field_is_an_error_that_says_what_to_do(fields, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().fuse({"A": [B_AGAIN, C], "B": ["a"]}, fields=fields)


def test_a_misnamed_role_in_the_settings_is_refused_at_the_start():
    with pytest.raises(UlaraError, match="`fields` must name"):
        Aggregator(fields={"dense": {"idd": "key"}})


def test_gathered_results_keep_their_hits():
    rankers = {"bm25": lambda: iter([A]), "dense": lambda: [B_AGAIN], "odd": lambda: [{"x": 1}]}
    fused = Aggregator().gather(rankers, deadline=60, fields={"dense": DENSE})
    assert (fused.hits, fused.missing) == ([B_AGAIN, A], ["odd"])


def test_hits_stand_for_their_ids_in_feedback():
    aggregator = Aggregator(fields={"dense": DENSE})
    fused = aggregator.fuse({"bm25": [A, B], "dense": [B_AGAIN, C]}, learn=True)
    assert aggregator.feedback(fused.request_id, shown=fused.hits, clicks=[C]).matched == 3
    visit = {"request_id": "r", "shown": fused.hits, "clicks": [C]}
    message = Decoder(aggregator.settings).decode(json.dumps(visit).encode(), json=True)
    assert (message.shown, message.clicks) == (fused.items, ["3"])


def test_no_stored_state_holds_the_other_fields():
    pipeline, request = Pipeline(), {"request_id": "r", "rankings": [BM25]}
    early = {"request_id": "to come", "shown": [A, B], "clicks": [B]}
    pipeline.send(request, request | {"request_id": "s", "judgments": {"a": 1, "b": 0}}, early)
    assert (pipeline.counts["requests"], pipeline.counts["feedback"]) == (1, 1)
    assert b"bm25" in pipeline.engine.save()
    assert not any(text in pipeline.engine.save() for text in (b"Assam", b"Bancha", b"green"))


def test_texts_are_found_by_id_in_process_and_at_a_worker():
    lists = [
        Ranking("bm25", [A, B]),
        Ranking("dense", [B_AGAIN, C], fields=DENSE | {"text": "snippet"}),
    ]
    message = Message("r", as_rankings(lists))
    assert texts_of(message.rankings) == {"b": "A green tea."}
    pack = Packer(Settings()).pack
    assert b"green" not in pack(without_hits(message))[1]
    record = pack(message)[1]
    pipeline = Pipeline()
    [group] = pipeline.engine.partition.intake.admit([pipeline.decode(record)], [0.0]).groups
    found = first_texts(group.requests, group.messages[0], 1)
    assert found == {"bm25": [None], "dense": [B_AGAIN["snippet"]]}


def test_a_page_keeps_its_hit_when_its_cleanest_spelling_has_none():
    aggregator, clean = Aggregator(identity="url"), "https://example.org/tea"
    hit = {"id": "http://example.org/tea/?utm_source=x", "title": "Tea"}
    assert aggregator.fuse({"A": [hit], "B": [clean, "plain"]}).hits == [hit, "plain"]
    aggregator.mute("B")
    assert aggregator.fuse({"A": [hit], "B": [{"id": clean}]}).hits == [hit]
