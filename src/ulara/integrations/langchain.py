"""A LangChain retriever that replaces `EnsembleRetriever`. It needs `ulara[langchain]`."""

import asyncio
from contextvars import ContextVar
from typing import Any, Self

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever, RetrieverLike
from langchain_core.runnables import RunnableConfig, ensure_config, patch_config
from langchain_core.runnables.utils import ConfigurableFieldSpec, get_unique_config_specs
from pydantic import Field, model_validator
from xxhash import xxh3_64_hexdigest

from ulara.aggregator import Aggregator
from ulara.integrations.fusion import (
    Fusion,
    Integration,
    Retrieved,
    keeping_weights,
    ranker_names,
)
from ulara.schemas.messages import DEFAULT_STREAM

# `BaseRetriever` does not hand a call's config on, and the retrievers may be configurable.
_config: ContextVar[RunnableConfig | None] = ContextVar("config", default=None)


class UlaraRetriever(Integration, BaseRetriever):
    """Fuses several retrievers' documents, and learns how far to trust each retriever.

    It returns the retrievers' own `Document`s. A retriever that raises is left out of that search,
    unless all do. A search's request id is its run id.

    Args:
        retrievers: The retrievers, or any runnables from a query to documents.
        weights: If they are unequal, they stay in force, with RRF. Leave them out to learn them.
        c: RRF's constant, which applies only with such weights.
        id_key: The metadata field that identifies a document. By default its content does.
        score_key: The metadata field that holds a retriever's score, where it gives one.
        k: How many documents to return. The default is all.
        names: A name for each retriever, for weights and alerts. By default it is its `name`.
        learn: Whether to learn from each search.
        stream: The model to use.
        settings: The arguments of the `Aggregator` to make, such as `state`.
        aggregator: An `Aggregator` to use in place of a new one.
    """

    retrievers: list[RetrieverLike] = Field(min_length=1)
    weights: list[float] | None = None
    c: int = 60
    id_key: str | None = None
    score_key: str = "score"
    k: int | None = Field(None, ge=1)
    names: list[str] | None = None
    learn: bool = True
    stream_name: str = Field(DEFAULT_STREAM, alias="stream")  # Runnables have a method `stream`.
    settings: dict[str, Any] = Field({}, repr=False)
    shared_aggregator: Aggregator | None = Field(None, alias="aggregator", exclude=True, repr=False)
    # This is a field so that the copies that `configurable_fields` makes go on learning together.
    fusion: Fusion = Field(None, exclude=True, repr=False)  # type: ignore[assignment]

    model_config = {"populate_by_name": True}  # noqa: RUF012

    @model_validator(mode="after")
    def _open(self) -> Self:
        self.names = ranker_names(self.names, [each.get_name() for each in self.retrievers])
        settings = keeping_weights(self.names, self.weights, self.c) | self.settings
        known, wanted = self.fusion, (settings, self.stream_name, self.learn)
        if known is None or (known.settings, known.stream, known.learn) != wanted:
            self.fusion = Fusion(self.shared_aggregator, *wanted[:2], learn=self.learn)
            _ = self.aggregator  # Making it compiles the kernels, for which no search should wait.
        return self

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        """The configurable fields of all the retrievers."""
        specs: list[ConfigurableFieldSpec] = get_unique_config_specs(
            spec for retriever in self.retrievers for spec in retriever.config_specs
        )
        return specs

    def invoke(self, input: str, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Return the fused documents for a query."""
        token = _config.set(config := ensure_config(config))
        try:
            return super().invoke(input, config, **{"run_id": config.get("run_id")} | options)
        finally:
            _config.reset(token)

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        """Return the fused documents for a query, and ask all the retrievers at once."""
        token = _config.set(config := ensure_config(config))
        try:
            options = {"run_id": config.get("run_id")} | options
            return await super().ainvoke(input, config, **options)
        finally:
            _config.reset(token)

    def _get_relevant_documents(self, query: str, *, run_manager: Any) -> list[Document]:
        results = []
        for retriever, config in self._calls(run_manager):
            try:
                results.append(retriever.invoke(query, config))
            except Exception as error:
                results.append(error)
        return self.fuse(query, results, str(run_manager.run_id))

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any) -> list[Document]:
        calls = (each.ainvoke(query, config) for each, config in self._calls(run_manager))
        results = await asyncio.gather(*calls, return_exceptions=True)
        return self.fuse(query, results, str(run_manager.run_id))

    def _calls(self, run_manager: Any) -> list[tuple[RetrieverLike, RunnableConfig]]:
        return [
            (each, patch_config(_config.get(), callbacks=run_manager.get_child(f"retriever_{n}")))
            for n, each in enumerate(self.retrievers, 1)
        ]

    def fuse(self, query: str, results: list[Any], request_id: str = "") -> list[Document]:
        """Fuse the documents that each retriever has already returned for the query."""
        retrieved = {
            name: found if isinstance(found, BaseException) else self._read(found)
            for name, found in zip(self.names or (), results, strict=True)
        }
        return self.fusion.fuse(query, retrieved, self.k, request_id).hits or []

    def _read(self, documents: list[Any]) -> Retrieved:
        try:
            ids = self._ids_of(documents)
        except AttributeError:
            documents = [Document(each) if isinstance(each, str) else each for each in documents]
            ids = self._ids_of(documents)
        if documents and (key := self.score_key) in documents[0].metadata:
            return Retrieved(documents, ids, [each.metadata.get(key) for each in documents])
        return Retrieved(documents, ids)

    def _ids_of(self, documents: list[Document]) -> list[Any]:
        """Content is hashed, since it may be long, and ids are kept with what is learned."""
        if (key := self.id_key) is not None:
            return [each.metadata[key] for each in documents]
        try:
            return [xxh3_64_hexdigest(each.page_content.encode()) for each in documents]
        except UnicodeEncodeError:
            # A text that was cut within an emoji needs this slower way of encoding.
            texts = (each.page_content.encode(errors="surrogatepass") for each in documents)
            return list(map(xxh3_64_hexdigest, texts))

    def _id_of(self, document: Any) -> Any:
        if isinstance(document, Document):
            return self._ids_of([document])[0]
        return document if self.id_key else self._ids_of([Document(document)])[0]

    def _get_fusion(self) -> Fusion:
        return self.fusion
