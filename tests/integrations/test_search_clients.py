"""Results as Elasticsearch's and Qdrant's clients return them."""

import pytest
from elastic_transport import ObjectApiResponse
from qdrant_client import QdrantClient, models

from tests.engine.drive import Pipeline
from ulara import Aggregator
from ulara.producer.packing import Packer
from ulara.schemas.hits import texts_of
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

HITS = [
    {"_index": "teas", "_id": "2", "_score": 9.1, "_source": {"sku": "b", "text": "Bancha"}},
    {"_index": "teas", "_id": "3", "_score": 4.0, "_source": {"sku": "c", "text": "Ceylon"}},
]
RESPONSE = {"took": 3, "timed_out": False, "hits": {"total": {"value": 2}, "hits": HITS}}


@pytest.fixture(scope="module")
def points():
    client = QdrantClient(":memory:")
    client.create_collection("teas", models.VectorParams(size=2, distance=models.Distance.DOT))
    stored = [(1, [1, 0], "a", "Assam"), (2, [0.5, 1], "b", "Bancha")]
    client.upsert(
        "teas",
        [
            models.PointStruct(id=n, vector=v, payload={"sku": s, "text": t})
            for n, v, s, t in stored
        ],
    )
    return client.query_points("teas", [1, 0])


@pytest.mark.parametrize("hits", [HITS, RESPONSE, ObjectApiResponse(body=RESPONSE, meta=None)])
def test_hits_and_whole_responses_need_no_field_names(hits, points):
    for dense in (points, points.points):
        fused = Aggregator(method="rrf").fuse({"bm25": hits, "dense": dense})
        assert fused.items == ["2", "1", "3"]
        assert list(map(id, fused.hits)) == [id(HITS[0]), id(points.points[0]), id(HITS[1])]
    gathered = Aggregator(method="rrf").gather(
        {"a": lambda: hits, "b": lambda: points}, deadline=60
    )
    assert gathered.hits == fused.hits


def test_nested_ids_scores_and_texts_are_found_and_published(points):
    fields = {"bm25": {"id": "_source.sku"}, "dense": {"id": "payload.sku"}}
    rankings = as_rankings({"bm25": RESPONSE, "dense": points}, fields)
    assert [each.scores for each in rankings] == [[9.1, 4], [1, 0.5]]
    assert texts_of(rankings) == {"a": "Assam", "b": "Bancha", "c": "Ceylon"}
    [fused] = Pipeline().send(Packer(Settings()).pack(Message("r", rankings))[1])
    assert fused["items"] == ["b", "a", "c"]
    assert (fused["hits"][0], fused["hits"][1]["payload"]) == (HITS[0], points.points[0].payload)
