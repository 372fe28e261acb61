"""A PyTerrier transformer that replaces `RRFusion`. It needs `ulara[pyterrier]`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt

from ulara.aggregator import Aggregator
from ulara.aggregator.probing import EVERY_SECONDS
from ulara.integrations.arguments import context_from, joined_settings, ranker_names
from ulara.integrations.fusion import Fusion, Results, Retrieved, SearchArguments
from ulara.integrations.integration import ContextSource, RetrievingIntegration
from ulara.integrations.original import best_first, reciprocal_rank_sums
from ulara.schemas.context import query_key
from ulara.schemas.errors import SettingsError
from ulara.schemas.hits import portable
from ulara.schemas.messages import DEFAULT_STREAM, Ranking

# These columns mean something only to the ranker that wrote them.
_NOT_SHARED = {"docid", "score", "rank", "features"}
_RRF_CONSTANT = 60
"""PyTerrier adds it to ranks that start at 0, so ours is 1 less."""
_NOTHING = Retrieved([], [])


class UlaraFusion(RetrievingIntegration, pt.Estimator):
    """Fuses several transformers' results, and learns how far to trust each transformer.

    Topics are fused in their order, each with the weights that the earlier ones led to. A topic
    that comes again with the same results is not learned from again. A topic's own columns, such
    as a user, are part of its context.
    """

    schematic = {"inner_pipelines_mode": "combine", "label": "ulara"}  # noqa: RUF012

    def __init__(
        self,
        *transformers: pt.Transformer,
        k: int = _RRF_CONSTANT,
        num_results: int | None = 1000,
        names: Sequence[str] | None = None,
        learn: bool = True,
        stream: str = DEFAULT_STREAM,
        context: ContextSource = None,
        versions: dict[str, Any] | None = None,
        deadline: float | None = None,
        probes: Sequence[str] | None = None,
        probe_every: float = EVERY_SECONDS,
        settings: Mapping[str, Any] | None = None,
        aggregator: Aggregator | None = None,
        **more_settings: Any,
    ) -> None:
        """Make a transformer.

        Args:
            *transformers: The retrievers or rerankers to fuse.
            k: RRF's constant. If it is not 60, it stays in force, with RRF.
            num_results: How many results to keep for each topic, or None for all.
            names: A name for each transformer, for weights and alerts. The default is its class.
            learn: Whether `transform` learns from each topic. `fit` always does.
            stream: The model to use.
            context: Whatever else changes the results, or a function that returns it.
            versions: Which deployment of each transformer answers, by its name.
            deadline: How many seconds to wait for the transformers, which are then run at once.
                One that is late is left out of all that call's topics.
            probes: Fixed queries to ask the transformers on a thread.
            probe_every: The seconds between two rounds of them.
            settings: The arguments of the `Aggregator` to make, such as `state`.
            aggregator: An `Aggregator` to use in place of a new one.
            **more_settings: More of `settings`.
        """
        if not transformers:
            raise SettingsError("give at least one transformer to fuse")
        if k < 1:
            raise SettingsError("k: it must be at least 1, since ranks start at 0")
        self.transformers, self.k, self.num_results = transformers, k, num_results
        self.names = ranker_names(names, [type(each).__name__ for each in transformers])
        self.learn, self.stream = learn, stream
        self.settings = joined_settings(settings, more_settings)
        self.context, self.versions, self.deadline = context, versions, deadline
        self.probes, self.probe_every = probes, probe_every
        self.fusion = Fusion(aggregator, self.settings, {}, k - 1, _RRF_CONSTANT - 1)
        self._start()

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
        answered, late = self._frames(inp)
        frames = list(answered.values())
        of_topics = [name for name in inp.columns if name in pt.model.query_columns(inp)]
        topics = inp[of_topics].drop_duplicates("qid")
        shared = set.intersection(*(set(frame.columns) for frame in frames))
        shared -= {*_NOT_SHARED, *pt.model.query_columns(frames[0]), *of_topics}
        columns = [name for name in frames[0].columns if name in shared]
        documents = pd.concat([frame[columns] for frame in frames], ignore_index=True)

        starts = np.cumsum([0, *map(len, frames)]).tolist()
        by_topic = dict(zip(answered, map(_by_topic, frames, starts), strict=True))
        queries = topics["query"].tolist() if "query" in topics else [None] * len(topics)
        rows: list[int] = []
        scores: list[float] = []
        counts = []
        for qid, query, own in zip(map(str, topics["qid"]), queries, _contexts(inp), strict=True):
            lists = {name: each.get(qid, _NOTHING) for name, each in by_topic.items()}
            context = self._context(own)
            # `search` gives every query the same qid.
            request_id = f"{qid}-{query_key(portable(str(query)), context):016x}"
            search = SearchArguments(
                query=query,
                stream=self.stream,
                learn=learn,
                top=self.num_results,
                weights={},
                k=self.k - 1,
                context=context,
                versions=self.versions,
                request_id=request_id,
            )
            results: Results = {**lists, **late}
            page = self.fusion.fuse(search, results, partial(_original_rrf, lists, search.k))
            rows += [hit["row"] if type(hit) is dict else hit for hit in page.documents]
            scores += page.scores
            counts.append(len(page.scores))
            if qid in grades:
                # With its lists, feedback also works for a topic that was fused long ago.
                rankings = [Ranking(name, each.ids, each.scores) for name, each in lists.items()]
                self.aggregator.feedback(
                    request_id,
                    judgments=grades[qid],
                    lists=rankings,
                    query=portable(query),
                    context=context,
                    stream=self.stream,
                )

        parts = topics.take(np.repeat(np.arange(len(topics)), counts)), documents.take(rows)
        result = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        result["score"] = np.array(scores, float)
        places = np.arange(len(rows)) - np.repeat(np.cumsum([0, *counts])[:-1], counts)
        result["rank"] = places + pt.model.FIRST_RANK
        return result

    def _frames(self, inp: pd.DataFrame) -> tuple[dict[str, pd.DataFrame], dict[str, Exception]]:
        """Return the results by name, and the errors of those that are late. Others are raised."""
        calls = [partial(transformer, inp) for transformer in self.transformers]
        frames, late = {}, {}
        for name, (found, _) in self._ask(dict(zip(self.names, calls, strict=True))).items():
            if isinstance(found, TimeoutError) and self.deadline is not None:
                late[name] = found
            elif isinstance(found, BaseException):
                raise found
            else:
                pt.validate.result_frame(found, extra_columns=["score"])
                frames[name] = found
        if not frames:
            raise TimeoutError("no transformer answered within the deadline")
        return frames, dict(late)

    def _retrieve_alone(self, name: str, query: str) -> Retrieved:
        frame = self.transformers[self.names.index(name)].search(query)
        return next(iter(_by_topic(frame, 0).values()), _NOTHING)

    def __repr__(self) -> str:
        return f"UlaraFusion({', '.join(map(repr, self.transformers))})"


def _contexts(inp: pd.DataFrame) -> list[dict[str, str]]:
    """Return each topic's other columns. Those of a frame of results describe its documents."""
    own = [] if "docno" in inp else [name for name in inp.columns if name not in ("qid", "query")]
    if not own:
        return [{}] * inp["qid"].nunique(dropna=False)
    return list(map(context_from, inp.drop_duplicates("qid")[own].to_dict("records")))


def _original_rrf(
    results: dict[str, Retrieved], k: int, weights: dict[str, float], top: int | None
) -> Retrieved:
    """Do as `RRFusion`, whose merging of frames puts tied documents in the order of their ids."""
    lists = [results[name] for name in weights]
    sums = reciprocal_rank_sums([each.ids for each in lists], weights.values(), k)
    hits = {item: hit for each in lists for hit, item in zip(*each[:2], strict=True)}
    best = best_first(dict(sorted(sums.items())), top)
    return Retrieved([hits[item] for item in best], best, [sums[item] for item in best])


def _by_topic(frame: pd.DataFrame, first_row: int) -> dict[str, Retrieved]:
    """Return each topic's results by falling score.

    A hit is a row's number, with any text for a judge.
    """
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
