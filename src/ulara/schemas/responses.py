"""Finding the hits in a search client's whole response. No client is imported."""

from collections.abc import Mapping
from typing import Any

from ulara.schemas.fields import field_of, is_object
from ulara.schemas.messages import Ranking

# Elasticsearch; Meilisearch; Qdrant; Pinecone, for vectors and for records; Weaviate; Redis;
# and Haystack.
_PLACES = ("hits.hits", "hits", "points", "matches", "result.hits", "objects", "docs", "documents")
_CLUSTER_FAULTS = ("skipped", "partial", "failed")
_CHROMA_MEASURES = {"distances", "scores"}
_CHROMA_COLUMNS = {"id": "ids", "document": "documents", "metadata": "metadatas"}


class PartialResponseError(Exception):
    """The search did not run to its end, so the best hits may be absent."""


def hits_in(response: Any, ranking: Ranking) -> list[Any] | None:
    """Return the hits of a response that is known, or None for anything else."""
    if isinstance(response, list) and type(response).__module__.startswith("pymilvus"):
        is_batch = bool(response) and isinstance(response[0], list)
        return list(only_query(response) if is_batch else response)
    # Elasticsearch's client wraps the JSON in an object.
    wrapped = getattr(response, "body", None)
    body: Any = wrapped if isinstance(wrapped, dict) else response
    if isinstance(hits := field_of(body, "hits"), Mapping) and isinstance(body, Mapping):
        _check_whole(body)
        # With `filter_path`, Elasticsearch leaves out a list of hits that is empty.
        if "total" in hits and "hits" not in hits:
            return []
    elif hasattr(type(body), "success") and hits is not None:
        # This is a response of `elasticsearch.dsl`, or of OpenSearch's copy of it.
        _check_whole(body.to_dict())
        return list(hits)
    elif isinstance(body, Mapping) and "ids" in body and body.keys() & _CHROMA_MEASURES:
        return _chroma_rows(body, ranking)
    elif isinstance(field_of(body, "groups"), list | Mapping):
        raise TypeError("its response is grouped: pass one list, such as each group's first hit")
    for place in _PLACES:
        if isinstance(hits := field_of(body, place), list) and (not hits or is_object(hits[0])):
            return hits
    return None


def only_query(batch: Any) -> Any:
    """Vector indexes take several queries at once, and answer even one with a list of lists."""
    if len(batch) != 1:
        raise ValueError(f"it answers {len(batch)} queries: pass the row of one query")
    return batch[0]


def _check_whole(body: Mapping[str, Any]) -> None:
    if body.get("timed_out"):
        raise PartialResponseError("its search timed out")
    if field_of(body, "_shards.failed"):
        raise PartialResponseError("some of its shards failed")
    clusters = body.get("_clusters")
    if clusters and any(field_of(clusters, name) for name in _CLUSTER_FAULTS):
        raise PartialResponseError("some of its clusters failed")


def _chroma_rows(body: Mapping[str, Any], ranking: Ranking) -> list[dict[str, Any]]:
    """Chroma answers in columns, with a row for each query. Its `scores` are distances too."""
    if not (isinstance(ids := body["ids"], list) and ids and isinstance(ids[0], list)):
        raise TypeError("its `ids` are not those of a Chroma query: pass the list of its results")
    names = _CHROMA_COLUMNS | {"distance": "scores" if "scores" in body else "distances"}
    columns = {name: only_query(body[key]) for name, key in names.items() if body.get(key)}
    columns = {name: values for name, values in columns.items() if values is not None}
    ranking.lower_is_better = True
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
