"""The responses of real search clients. `make clients` runs this in an environment of its own.

Qdrant and LanceDB really search. Elasticsearch's and OpenSearch's clients ask a server that has one
answer. The other clients are mocks that check their arguments, and return the real classes.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec
from uuid import UUID

import lancedb
import msgspec
import opensearchpy
import pytest
from chromadb.api.models.Collection import Collection
from chromadb.api.types import QueryResult
from chromadb.api.types import SearchResult as ChromaSearchResult
from elasticsearch import Elasticsearch, dsl
from pinecone import Index, QueryResponse, SearchRecordsResponse
from pymilvus import DataType, MilvusClient, SearchResult
from pymilvus.grpc_gen.schema_pb2 import SearchResultData
from qdrant_client import QdrantClient, models
from redis.commands.search.result import Result
from weaviate.collections.classes.internal import GroupByReturn, MetadataReturn, Object, QueryReturn
from weaviate.collections.query import _QueryCollection

from ulara import Aggregator, InvalidMessageError
from ulara.producer.packing import Packer
from ulara.schemas.decoder import Decoder
from ulara.schemas.hits import texts_of
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message

MANUAL = Path(__file__).parents[2] / "docs/how-to/search-clients.md"
# Each has an id, a text, and a distance from the query. Its similarity is 8 less that.
TEAS = [(2, "Bancha", 0.0), (3, "Ceylon", 1.0), (1, "Assam", 4.0)]
TEXTS = {str(number): text for number, text, _ in TEAS}
HITS = [
    {"_index": "teas", "_id": str(number), "_score": 8 - far, "_source": {"text": text, "id": 0}}
    for number, text, far in TEAS
]
SHARDS = {"total": 2, "successful": 2, "failed": 0}
WHOLE = {"timed_out": False, "_shards": SHARDS, "hits": {"total": {"value": 3}, "hits": HITS}}


class OneAnswer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), OneAnswer) as server:
        server.answer, server.url = WHOLE, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def lucene_responses(url):
    elastic, open_search = Elasticsearch(url), opensearchpy.OpenSearch(url)
    return [
        elastic.search(index="teas", query={"match_all": {}}),
        open_search.search(index="teas", body={"size": 3}),
        dsl.Search(using=elastic).query("match_all").execute(),
        opensearchpy.Search(using=open_search).query("match_all").execute(),
    ]


def qdrant():
    client = QdrantClient(":memory:")
    client.create_collection("teas", models.VectorParams(size=1, distance=models.Distance.EUCLID))
    points = [
        models.PointStruct(id=number, vector=[far], payload={"text": text})
        for number, text, far in TEAS
    ]
    client.upsert("teas", points)
    return client


def pinecone_matches():
    matches = [{"id": str(n), "score": 8 - far, "metadata": {"text": t}} for n, t, far in TEAS]
    return msgspec.convert({"matches": matches}, QueryResponse)


def pinecone_records(field="text"):
    hits = [{"_id": str(n), "_score": 8 - far, "fields": {field: text}} for n, text, far in TEAS]
    answer = {"result": {"hits": hits}, "usage": {"read_units": 1}}
    return msgspec.convert(answer, SearchRecordsResponse)


def milvus_batch(teas=TEAS, queries=1, key="sku", score=float):
    numbers, texts, distances = zip(*teas * queries, strict=True)
    column = {"field_name": "text", "type": DataType.VARCHAR}
    return SearchResult(
        SearchResultData(
            num_queries=queries,
            topks=[len(teas)] * queries,
            ids={"int_id": {"data": numbers}},
            scores=map(score, distances),
            fields_data=[column | {"scalars": {"string_data": {"data": texts}}}],
            primary_field_name=key,
        )
    )


def chroma_batch(teas=TEAS, queries=1):
    numbers, texts, distances = map(list, zip(*teas, strict=True))
    return QueryResult(
        ids=[list(map(str, numbers))] * queries,
        documents=[texts] * queries,
        distances=[distances] * queries,
        metadatas=[[None] * len(teas)] * queries,
        embeddings=None,
        uris=None,
        data=None,
        included=["documents", "distances", "metadatas"],
    )


def weaviate_objects(metadata=lambda far: MetadataReturn(distance=far, score=0.0)):
    return [
        Object(UUID(int=number), metadata(far), {"sku": number, "text": text}, None, {}, "Teas")
        for number, text, far in TEAS
    ]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = [{"id": n, "text": text, "vector": [far**0.5], "score": n % 2} for n, text, far in TEAS]
    return lancedb.connect(tmp_path_factory.mktemp("lance")).create_table("teas", rows)


def mock(client, method, answer):
    return SimpleNamespace(**{method: _bound(getattr(client, method), answer)})


def _bound(function, answer):
    checked = create_autospec(function, return_value=answer)
    return lambda *arguments, **options: checked(None, *arguments, **options)


def check(results, fields=None):
    """The order, the scores and the texts are right, in process and after a producer's packing."""
    aggregator, lists = Aggregator(method="combsum"), {"A": results}
    rankings = as_rankings(lists, fields)
    assert texts_of(rankings) == TEXTS
    record = Packer(aggregator.settings).pack(Message("r", rankings))[1]
    published = aggregator.process(Decoder(aggregator.settings).decode(record))
    gathered = aggregator.gather({"A": lambda: results}, deadline=60, fields=fields)
    for fused in (aggregator.fuse(lists, fields=fields), published, gathered):
        assert (fused.items, fused.scores) == (["2", "3", "1"], [1, 0.75, 0])
        assert len(fused.hits) == 3
    assert "Bancha" in str(published.hits[0])


def test_each_line_of_the_manual(server, table):
    weaviate = mock(_QueryCollection, "near_vector", QueryReturn(weaviate_objects()))
    names = {
        "aggregator": Aggregator(),
        "query": "tea",
        "vector": [0.0],
        "elasticsearch": Elasticsearch(server.url),
        "opensearch": opensearchpy.OpenSearch(server.url),
        "qdrant": qdrant(),
        "pinecone_index": mock(Index, "query", pinecone_matches()),
        "milvus": mock(MilvusClient, "search", milvus_batch()),
        "chroma_collection": mock(Collection, "query", chroma_batch()),
        "weaviate_collection": SimpleNamespace(query=weaviate),
        "lancedb_table": table,
    }
    exec(re.search(r"```py\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1], names)
    assert (names["fused"].items, len(names["lists"])) == (["2", "3", "1"], 8)
    for name, results in names["lists"].items():
        check(results, {"id": "properties.sku"} if name == "weaviate" else None)


def test_the_dsl_of_elasticsearch_and_opensearch(server):
    for response in lucene_responses(server.url)[2:]:
        for results in (response, response.hits, list(response)):
            check(results)
        check(response, {"id": "meta.id", "score": "meta.score", "text": "text"})
        assert Aggregator().fuse({"A": response}).hits[0] is response.hits[0]


@pytest.mark.parametrize("fault", [{"timed_out": True}, {"_shards": SHARDS | {"failed": 1}}])
def test_a_partial_response_is_a_failure(server, fault):
    server.answer = WHOLE | fault
    for response in lucene_responses(server.url):
        fused = Aggregator().fuse({"A": response, "B": ["b"]})
        assert (fused.items, fused.missing) == (["b"], ["A"])
        assert Aggregator().gather({"A": lambda r=response: r}, deadline=60).missing == ["A"]


def test_one_id_in_two_indexes_is_refused_and_the_way_out_works(server):
    server.answer = WHOLE | {"hits": {"hits": [HITS[0], HITS[0] | {"_index": "pots"}]}}
    for response in lucene_responses(server.url):
        with pytest.raises(InvalidMessageError, match="'teas' and 'pots'") as refusal:
            Aggregator().fuse({"A": response})
        fields = eval(re.search(r"fields=(\{.*?\})", str(refusal.value))[1])
        assert Aggregator().fuse({"A": response}, fields=fields).items == ["teas/2", "pots/2"]


def test_qdrant():
    client = qdrant()
    check(client.query_points("teas", [0.0]).points)
    grouped = client.query_points_groups("teas", group_by="text", query=[0.0])
    check([group.hits[0] for group in grouped.groups])
    batch = client.query_batch_points("teas", [models.QueryRequest(query=[0.0])] * 2)
    for results, cause in [(grouped, "grouped"), (batch, "'points'"), (client.scroll("teas"), "")]:
        with pytest.raises(InvalidMessageError, match=f"ranker 'A': .*{cause}"):
            Aggregator().fuse({"A": results})


def test_pinecone():
    for response in (pinecone_matches(), pinecone_records()):
        check(response)
    check(pinecone_matches().to_dict())
    check(pinecone_matches().matches, {"text": "metadata.text"})
    check(pinecone_records("chunk").result.hits, {"text": "fields.chunk"})


def test_milvus():
    for results in (milvus_batch()[0], milvus_batch(score=lambda far: 8 - far)):
        check(results)
    check(list(map(dict, milvus_batch(key="id")[0])))


@pytest.mark.parametrize("batch", [milvus_batch, chroma_batch])
def test_a_batch_with_two_hits_is_no_pair(batch):
    assert Aggregator().fuse({"A": batch(TEAS[:2])}).items == ["2", "3"]
    with pytest.raises(InvalidMessageError, match="answers 2 queries"):
        Aggregator().fuse({"A": batch(TEAS[:2], queries=2)})
    for queries in (1, 2):
        answer = batch(TEAS[:2], queries)
        rows = answer["ids"] if batch is chroma_batch else list(map(list, answer))
        with pytest.raises(InvalidMessageError, match="A"):
            Aggregator().fuse({"A": rows})


def test_the_search_api_of_chroma():
    batch = chroma_batch()
    check(
        ChromaSearchResult(
            ids=batch["ids"],
            documents=batch["documents"],
            metadatas=[None],
            scores=batch["distances"],
        )
    )


def test_weaviate():
    check(weaviate_objects(lambda far: MetadataReturn(score=8 - far)), {"id": "properties.sku"})
    fused = Aggregator().fuse({"A": QueryReturn(weaviate_objects())})
    assert fused.items == [str(UUID(int=number)) for number, *_ in TEAS]
    with pytest.raises(InvalidMessageError, match="grouped"):
        Aggregator().fuse({"A": GroupByReturn([], {})})


def test_lancedb(table):
    search = table.search([0.0])
    check(search.to_arrow())
    check(search.to_pandas())
    with pytest.raises(InvalidMessageError, match="pass a list"):
        Aggregator().fuse({"A": search})


def test_redis():
    rows = [[str(n), ["score", f"{far:g}", "text", text]] for n, text, far in TEAS]
    result = Result([3, *(part for row in rows for part in row)], True)
    check(result)
    check(result.docs, {"distance": "score"})
