"""A PyTerrier transformer that replaces `RRFusion`. It needs `ulara[pyterrier]`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt
from xxhash import xxh3_64_hexdigest

from ulara.aggregator import Aggregator
from ulara.integrations.fusion import Fusion, Integration, Retrieved, ranker_names
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import DEFAULT_STREAM, Ranking

# These columns mean something only to the ranker that wrote them.
_NOT_SHARED = {"docid", "score", "rank", "features"}
_NOTHING = Retrieved([], [])


class UlaraFusion(Integration, pt.Estimator):
    """Fuses several transformers' results, and learns how far to trust each transformer.

    Topics are fused in their order, each with the weights that the earlier ones led to. A topic
    that comes again with the same results is not learned from again.
    """

    schematic = {"inner_pipelines_mode": "combine", "label": "ulara"}  # noqa: RUF012

    def __init__(
        self,
        *transformers: pt.Transformer,
        num_results: int | None = 1000,
        names: Sequence[str] | None = None,
        learn: bool = True,
        stream: str = DEFAULT_STREAM,
        settings: Mapping[str, Any] | None = None,
        aggregator: Aggregator | None = None,
    ) -> None:
        """Make a transformer.

        Args:
            *transformers: The retrievers or rerankers to fuse.
            num_results: How many results to keep for each topic, or None for all.
            names: A name for each transformer, for weights and alerts. The default is its class.
            learn: Whether `transform` learns from each topic. `fit` always does.
            stream: The model to use.
            settings: The arguments of the `Aggregator` to make, such as `state`.
            aggregator: An `Aggregator` to use in place of a new one.
        """
        if not transformers:
            raise SettingsError("give at least one transformer to fuse")
        self.transformers, self.num_results = transformers, num_results
        self.names = ranker_names(names, [type(each).__name__ for each in transformers])
        self.learn, self.stream, self.settings = learn, stream, settings
        self._fusion = Fusion(aggregator, settings, stream)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Return the topics' columns, the documents' shared ones, and the fused score and rank."""
        return self._fused(inp, learn=self.learn, grades={})

    def fit(self, topics: pd.DataFrame, qrels: pd.DataFrame, *_validation: pd.DataFrame) -> None:
        """Learn from these topics' results, and from their judgments. Validation data is unused."""
        grades: dict[str, dict[str, float]] = {}
        for qid, docno, label in zip(qrels["qid"], qrels["docno"], qrels["label"], strict=True):
            grades.setdefault(str(qid), {})[docno] = label
        self._fused(topics, learn=True, grades=grades)

    def _fused(
        self, inp: pd.DataFrame, *, learn: bool, grades: Mapping[str, Mapping[str, float]]
    ) -> pd.DataFrame:
        pt.validate.columns(inp, includes=["qid"])
        frames = [transformer(inp) for transformer in self.transformers]
        for frame in frames:
            pt.validate.result_frame(frame, extra_columns=["score"])
        of_topics = [name for name in inp.columns if name in pt.model.query_columns(inp)]
        topics = inp[of_topics].drop_duplicates("qid")
        shared = set.intersection(*(set(frame.columns) for frame in frames))
        shared -= {*_NOT_SHARED, *pt.model.query_columns(frames[0]), *of_topics}
        columns = [name for name in frames[0].columns if name in shared]
        documents = pd.concat([frame[columns] for frame in frames], ignore_index=True)

        starts = np.cumsum([0, *map(len, frames)]).tolist()
        by_topic = list(map(_by_topic, frames, starts))
        queries = topics["query"].tolist() if "query" in topics else [None] * len(topics)
        rows: list[int] = []
        scores: list[float] = []
        counts = []
        for qid, query in zip(map(str, topics["qid"]), queries, strict=True):
            lists = {
                n: each.get(qid, _NOTHING) for n, each in zip(self.names, by_topic, strict=True)
            }
            # `search` gives every query the same qid.
            request_id = f"{qid}-{xxh3_64_hexdigest(str(query).encode(errors='replace'))}"
            fused = self._fusion.fuse(query, lists, self.num_results, request_id, learn=learn)
            rows += [hit["row"] if type(hit) is dict else hit for hit in fused.hits or ()]
            scores += fused.scores
            counts.append(len(fused.scores))
            if qid in grades:
                # With its lists, feedback also works for a topic that was fused long ago.
                rankings = [Ranking(name, each.ids, each.scores) for name, each in lists.items()]
                self.aggregator.feedback(
                    request_id,
                    judgments=grades[qid],
                    lists=rankings,
                    query=query,
                    stream=self.stream,
                )

        parts = topics.take(np.repeat(np.arange(len(topics)), counts)), documents.take(rows)
        result = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        result["score"] = np.array(scores, float)
        places = np.arange(len(rows)) - np.repeat(np.cumsum([0, *counts])[:-1], counts)
        result["rank"] = places + pt.model.FIRST_RANK
        return result

    def __repr__(self) -> str:
        return f"UlaraFusion({', '.join(map(repr, self.transformers))})"

    def _id_of(self, document: Any) -> Any:
        return document

    def _get_fusion(self) -> Fusion:
        return self._fusion


def _by_topic(frame: pd.DataFrame, first_row: int) -> dict[str, Retrieved]:
    """Each topic's results by falling score. A hit is a row's number, with any text for a judge."""
    topics, qids = pd.factorize(frame["qid"])
    scores = frame["score"].to_numpy(float)
    order = np.lexsort((-scores, topics))
    bounds = np.searchsorted(topics[order], np.arange(len(qids) + 1)).tolist()
    hits, ids = (order + first_row).tolist(), frame["docno"].to_numpy()[order].tolist()
    if "text" in frame:
        texts = frame["text"].to_numpy()[order].tolist()
        hits = [{"row": row, "text": text} for row, text in zip(hits, texts, strict=True)]
    falling = scores[order].tolist()
    return {
        str(qid): Retrieved(hits[start:end], ids[start:end], falling[start:end])
        for qid, start, end in zip(qids, bounds, bounds[1:], strict=False)
    }
