"""A LangChain retriever that replaces `EnsembleRetriever`. It needs `ulara[langchain]`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever, RetrieverLike
from langchain_core.runnables import RunnableConfig, ensure_config, patch_config
from langchain_core.runnables.utils import ConfigurableFieldSpec, get_unique_config_specs
from pydantic import Field, model_validator
from xxhash import xxh3_64_hexdigest

from ulara.aggregator import Aggregator
from ulara.aggregator.gathering import Answer, Rankers
from ulara.aggregator.probing import EVERY_SECONDS
from ulara.integrations.arguments import (
    context_from,
    joined_settings,
    ranker_names,
    weights_by_name,
)
from ulara.integrations.fusion import Fusion, Results, Retrieved, SearchArguments
from ulara.integrations.integration import ContextSource, RetrievingIntegration
from ulara.integrations.langchain_calls import (
    OWN_OPTIONS,
    lacks_coroutine,
    options_for,
    query_and_arguments,
)
from ulara.integrations.original import best_first, reciprocal_rank_sums
from ulara.integrations.searches import SCORE, Metadata, Origin, origin_in
from ulara.schemas.context import Context
from ulara.schemas.errors import SettingsError
from ulara.schemas.ids import ID_TYPES, as_id
from ulara.schemas.messages import DEFAULT_STREAM
from ulara.schemas.versions import Versions

_RRF_CONSTANT = 60
_set = object.__setattr__


class UlaraRetriever(RetrievingIntegration, BaseRetriever):
    """Fuses several retrievers' documents, and learns how far to trust each retriever.

    It returns copies whose metadata has `ulara_score` and `ulara_request_id`, which is the run's
    id. A retriever that raises or is late is left out of that search, unless all are.

    `invoke` takes `context`, `versions`, `weights`, `collapse`, `visitor`, `stream` and `k`.
    Any other keyword, such as `filter`, goes to every retriever and is part of the context.

    Args:
        retrievers: The retrievers, or any runnables from a query to documents.
        weights: If they are unequal, they stay in force, with RRF. Leave them out to learn them.
        c: RRF's constant. If it is not 60, it stays in force, with RRF.
        id_key: The metadata field that identifies a document. By default its content does.
        score_key: The metadata field that holds a retriever's score, where it gives one.
        k: How many documents to return. The default is all.
        collapse: A metadata field, such as `source`. Of the documents that share a value, only the
            best is kept.
        names: A name for each retriever, for weights and alerts. By default it is its `name`.
        learn: Whether to learn from each search.
        stream: The model to use.
        context: Whatever else changes the results, or a function that returns it for each search.
        versions: Which deployment of each retriever answers, by its name.
        deadline: How many seconds to wait for the retrievers, which are then asked at once.
        probes: Fixed queries to ask the retrievers on a thread.
        probe_every: The seconds between two rounds of them.
        settings: The arguments of the `Aggregator` to make. They may also be given as keywords.
        aggregator: An `Aggregator` to use in place of a new one.
    """

    retrievers: list[RetrieverLike] = Field(min_length=1)
    weights: list[float] | None = None
    c: int = Field(_RRF_CONSTANT, ge=0)
    id_key: str | None = None
    score_key: str = "score"
    k: int | None = Field(None, ge=1)
    collapse: str | None = None
    names: list[str] = []  # noqa: RUF012
    learn: bool = True
    stream_name: str = Field(DEFAULT_STREAM, alias="stream")  # Runnables have a method `stream`.
    context: ContextSource = Field(None, repr=False)
    versions: dict[str, Any] | None = None
    deadline: float | None = None
    probes: list[str] | None = Field(None, frozen=True, repr=False)
    probe_every: float = Field(EVERY_SECONDS, frozen=True)
    settings: dict[str, Any] = Field({}, frozen=True, repr=False)
    shared_aggregator: Aggregator | None = Field(
        None, alias="aggregator", frozen=True, exclude=True, repr=False
    )
    # This is a field so that the copies that `configurable_fields` makes go on learning together.
    fusion: Fusion = Field(None, exclude=True, repr=False)  # type: ignore[assignment]

    # The arguments may hold a token, which an error would otherwise quote.
    model_config = {"populate_by_name": True, "hide_input_in_errors": True}  # noqa: RUF012

    @model_validator(mode="before")
    @classmethod
    def _take_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = {*cls.model_fields, "stream", "aggregator"}
        own = {name: value for name, value in given.items() if name in known and value is not None}
        keywords = {name: value for name, value in given.items() if name not in known}
        return own | {"settings": joined_settings(given.get("settings"), keywords)}

    @model_validator(mode="after")
    def _open(self) -> Self:
        self.names = ranker_names(self.names or None, [each.get_name() for each in self.retrievers])
        weights = weights_by_name(self.names, self.weights)
        if self.fusion is None:
            aggregator = self.shared_aggregator
            self.fusion = Fusion(aggregator, self.settings, weights, self.c, _RRF_CONSTANT)
            self._start()
        elif self.fusion.settings != self.settings:
            raise SettingsError("settings cannot change from one call to the next; `stream` can")
        return self

    def configurable_fields(self, **fields: Any) -> Any:
        """Do as any runnable, and know the stream by the name of its argument."""
        renamed = {"stream_name" if name == "stream" else name: f for name, f in fields.items()}
        if fixed := [
            name for name in ("probes", "probe_every", "shared_aggregator") if name in fields
        ]:
            raise SettingsError(f"{fixed[0]} cannot change from one call to the next")
        return super().configurable_fields(**renamed)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        """The configurable fields of all the retrievers."""
        specs: list[ConfigurableFieldSpec] = get_unique_config_specs(
            spec for retriever in self.retrievers for spec in retriever.config_specs
        )
        return specs

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Return the fused documents for a query, or for any input that the retrievers take."""
        return super().invoke(input, config, **_with_config(config, options))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        """Do as `invoke`, and ask all the retrievers at once."""
        return await super().ainvoke(input, config, **_with_config(config, options))

    def _get_relevant_documents(
        self, query: Any, *, run_manager: Any, call_config: RunnableConfig, **options: Any
    ) -> list[Document]:
        answers = self._ask(self._calls(query, run_manager, call_config, options, is_async=False))
        return self._fuse_answers(query, answers, run_manager, call_config, options)

    async def _aget_relevant_documents(
        self, query: Any, *, run_manager: Any, call_config: RunnableConfig, **options: Any
    ) -> list[Document]:
        calls = self._calls(query, run_manager, call_config, options, is_async=True)
        answers = await self._ask_async(calls)
        return self._fuse_answers(query, answers, run_manager, call_config, options)

    def _calls(
        self,
        query: Any,
        run_manager: Any,
        config: RunnableConfig,
        options: dict[str, Any],
        *,
        is_async: bool,
    ) -> Rankers:
        options.pop("verbose", None)  # `BaseRetriever` has used it.
        if len(self.retrievers) != len(self.names):
            raise SettingsError(f"names: give {len(self.retrievers)}, one for each retriever")
        calls = {}
        for number, (name, each) in enumerate(zip(self.names, self.retrievers, strict=True), 1):
            own = options_for(name, each, options) if options else options
            # LangChain's stand-in for a missing coroutine drops options, and cannot be abandoned.
            needs_thread = is_async and (own or self.deadline) and lacks_coroutine(each)
            child = patch_config(config, callbacks=run_manager.get_child(f"retriever_{number}"))
            invoke = each.ainvoke if is_async and not needs_thread else each.invoke
            calls[name] = partial(invoke, query, child, **own)
        return calls

    def _fuse_answers(
        self,
        input: Any,
        answers: dict[str, Answer],
        run_manager: Any,
        config: RunnableConfig,
        options: dict[str, Any],
    ) -> list[Document]:
        query, arguments = query_and_arguments(input)
        if configured := config.get("configurable"):
            arguments |= {f.id: configured[f.id] for f in self.config_specs if f.id in configured}
        own = {name: value for name, value in options.items() if name in OWN_OPTIONS}
        arguments |= {name: options[name] for name in options if name not in own or name == "k"}
        search = self._search(query, str(run_manager.run_id), context_from(arguments), **own)
        latencies = {name: answer.latency_ms for name, answer in answers.items()}
        results = [answer.results for answer in answers.values()]
        return self._fuse(search._replace(latencies=latencies), results)

    def fuse(
        self, query: str, results: list[Any], request_id: str = "", **options: Any
    ) -> list[Document]:
        """Fuse the documents that each retriever has already returned for the query.

        `options` are those that `invoke` takes for itself.
        """
        return self._fuse(self._search(query, request_id, {}, **options), results)

    def _search(
        self,
        query: str | None,
        request_id: str,
        arguments: dict[str, str],
        *,
        context: Context | None = None,
        versions: Versions | None = None,
        weights: Sequence[float] | None = None,
        collapse: str | None = None,
        visitor: str | int | None = None,
        stream: str | None = None,
        k: int | None = None,
    ) -> SearchArguments:
        collapse = collapse or self.collapse
        return SearchArguments(
            query,
            self.stream_name if stream is None else stream,
            self.learn,
            self.k if k is None else k,
            weights_by_name(self.names, weights or self.weights),
            self.c,
            self._context(arguments, context),
            {**(self.versions or {}), **versions} if versions else self.versions,
            request_id,
            collapse and f"metadata.{collapse}",
            visitor,
        )

    def _fuse(self, search: SearchArguments, results: list[Any]) -> list[Document]:
        retrieved = {
            name: found if isinstance(found, BaseException) else self._read(found)
            for name, found in zip(self.names, results, strict=True)
        }
        original = partial(_original_rrf, retrieved, search)
        documents, scores, origin = self.fusion.fuse(search, retrieved, original)
        return list(map(partial(_marked_copy, origin.as_metadata()), documents, scores))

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
            ids = [each.metadata[key] for each in documents]
            return ids if ID_TYPES.issuperset(map(type, ids)) else list(map(_as_id, ids))
        try:
            return [xxh3_64_hexdigest(each.page_content.encode()) for each in documents]
        except UnicodeEncodeError:
            # A text that was cut within an emoji needs this slower way of encoding.
            texts = (each.page_content.encode(errors="surrogatepass") for each in documents)
            return list(map(xxh3_64_hexdigest, texts))

    def _retrieve_alone(self, name: str, query: str) -> Retrieved:
        return self._read(self.retrievers[self.names.index(name)].invoke(query))

    def _stream(self) -> str:
        return self.stream_name

    def _id_of(self, document: Any) -> Any:
        if isinstance(document, Document):
            return self._ids_of([document])[0]
        return _as_id(document) if self.id_key else self._ids_of([Document(document)])[0]

    def _origin_of(self, document: Any) -> Origin | None:
        return origin_in(document.metadata) if isinstance(document, Document) else None


def _marked_copy(added: dict[str, str], document: Document, score: float) -> Document:
    """Retrievers may return one object to several searches, so only a copy can name a search.

    This is the shallow copy of `model_copy`, which takes nearly twice as long.
    """
    copy, fields = object.__new__(type(document)), vars(document).copy()
    fields["metadata"] = metadata = Metadata(fields["metadata"])
    metadata.update(added)
    metadata[SCORE] = score
    extra, private = document.__pydantic_extra__, document.__pydantic_private__
    _set(copy, "__dict__", fields)
    _set(copy, "__pydantic_fields_set__", document.__pydantic_fields_set__.copy())
    _set(copy, "__pydantic_extra__", None if extra is None else extra.copy())
    _set(copy, "__pydantic_private__", None if private is None else private.copy())
    return copy


def _as_id(value: Any) -> Any:
    """LangChain takes whatever can be a dict's key, such as a tuple of a file and a page."""
    if value is None or type(value) in ID_TYPES:
        return value
    return repr(value) if (plain := as_id(value)) is None else plain


def _original_rrf(
    results: Results, search: SearchArguments, weights: dict[str, float], top: int | None
) -> Retrieved:
    """Do as `EnsembleRetriever`, which returns the first copy of each document."""
    lists: list[Any] = [results[name] for name in weights]
    if set(weights.values()) == {1}:
        weights = dict.fromkeys(weights, max(search.weights.values(), default=1 / len(weights)))
    sums = reciprocal_rank_sums([each.ids for each in lists], weights.values(), search.k)
    firsts: dict[Any, Document] = {}
    for documents, ids, _ in reversed(lists):
        firsts.update(zip(reversed(ids), reversed(documents), strict=True))
    best = best_first(sums, top)
    return Retrieved([firsts[item] for item in best], best, [sums[item] for item in best])


def _with_config(config: RunnableConfig | None, options: dict[str, Any]) -> dict[str, Any]:
    """`BaseRetriever` does not hand a call's config on, and the retrievers may be configurable."""
    config = ensure_config(config)
    return {"run_id": config.get("run_id"), **options, "call_config": config}
