"""A Haystack component that replaces `DocumentJoiner`'s RRF. It needs `ulara[haystack]`."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from haystack import Document, component, default_from_dict, default_to_dict
from haystack.core.component.types import Variadic
from haystack.utils import Secret

from ulara.aggregator import Aggregator
from ulara.integrations.arguments import (
    context_from,
    joined_settings,
    ranker_names,
    weights_by_name,
)
from ulara.integrations.fusion import Fusion, Retrieved, SearchArguments
from ulara.integrations.integration import ContextSource, Integration
from ulara.integrations.original import best_first, reciprocal_rank_sums
from ulara.integrations.searches import Metadata, Origin, origin_in
from ulara.schemas.errors import SettingsError, check_rankers
from ulara.schemas.messages import DEFAULT_STREAM

_RRF, _RRF_CONSTANT = "reciprocal_rank_fusion", 60
_OTHER_INPUTS = {
    "documents",
    "query",
    "top_k",
    "request_id",
    "filters",
    "context",
    "versions",
    "visitor",
}
_SAVED = ("names", "weights", "top_k", "sort_by_score", "collapse", "learn", "stream")

log = logging.getLogger(__name__)


@component
class UlaraJoiner(Integration):
    """Fuses several lists of documents, and learns how far to trust each list's retriever.

    Haystack does not say who sent each list of the input `documents`. Their order is fixed when a
    pipeline runs synchronously and every retriever answers, and only then are they learned from.
    With `names`, each retriever has an input of its own, and every search is learned from.
    """

    def __init__(
        self,
        join_mode: str | list[str] | None = _RRF,
        weights: list[float] | None = None,
        top_k: int | None = None,
        sort_by_score: bool = True,
        *,
        collapse: str | None = None,
        names: list[str] | None = None,
        learn: bool = True,
        stream: str = DEFAULT_STREAM,
        context: ContextSource = None,
        versions: dict[str, Any] | None = None,
        settings: dict[str, Any] | None = None,
        aggregator: Aggregator | None = None,
        **more_settings: Any,
    ) -> None:
        """Make a joiner.

        Args:
            join_mode: It may only be `reciprocal_rank_fusion`. Choose another method with `method`.
                A list in this place is `names`.
            weights: If they are unequal, they stay in force, with RRF. Otherwise they are learned.
            top_k: How many documents to return. The default is all.
            sort_by_score: If it is false, the documents stay in the order in which they came.
            collapse: A field of `meta`, such as `source_id`. Of the documents that share a value,
                only the best is kept.
            names: The retrievers' names. Each becomes an input, in place of `documents`.
            learn: Whether to learn from each search.
            stream: The model to use.
            context: Whatever else changes the results, or a function that returns it for each
                search. A function cannot be serialised.
            versions: Which deployment of each retriever answers, by its name.
            settings: The arguments of the `Aggregator` to make, such as `state`. A value may be
                one of Haystack's `Secret`s.
            aggregator: An `Aggregator` to use in place of a new one. It cannot be serialised.
            **more_settings: More of `settings`.
        """
        if names is None and isinstance(join_mode, list | None):
            names, join_mode = join_mode, _RRF
        if str(join_mode) != _RRF:
            raise SettingsError("join_mode: leave it out, and name any other method with `method`")
        if names and (taken := _OTHER_INPUTS.intersection(ranker_names(names, names))):
            raise SettingsError(f"names: {min(taken)!r} is the name of another input")
        if top_k is not None and top_k <= 0:
            raise SettingsError("top_k: it must be greater than 0")
        if weights and min(weights) < 0:
            raise SettingsError("weights: none may be negative")
        self.names, self.weights, self.top_k = names, weights, top_k
        self.sort_by_score, self.learn, self.stream = sort_by_score, learn, stream
        self.collapse, self.context, self.versions = collapse, context, versions
        by_name = weights_by_name(names or _numbered("input", weights or ()), weights)
        self.settings = joined_settings(settings, more_settings)
        resolved = {
            name: value.resolve_value() if isinstance(value, Secret) else value
            for name, value in self.settings.items()
        }
        self.fusion = Fusion(aggregator, resolved, by_name, _RRF_CONSTANT, _RRF_CONSTANT)
        self._has_warned = False
        for name in names or ():
            component.set_input_type(self, name, list[Document] | None, None)
        if not names:
            component.set_input_type(self, "documents", Variadic[list[Document]])

    def warm_up(self) -> None:
        """Make the aggregator, which compiles the kernels and opens any state file."""
        _ = self.aggregator

    @component.output_types(documents=list[Document])
    def run(
        self,
        query: str | None = None,
        top_k: int | None = None,
        request_id: str | None = None,
        filters: dict[str, Any] | None = None,
        context: dict[str, Any] | None = None,
        versions: dict[str, Any] | None = None,
        visitor: str | int | None = None,
        **lists: Any,
    ) -> dict[str, list[Document]]:
        """Return copies of the documents with the fused scores, and `ulara_request_id` in `meta`.

        Args:
            query: The query's text, for learning, for feedback and for a judge.
            top_k: How many documents to return this time.
            request_id: An id by which feedback can name this search.
            filters: The filters that the retrievers were given. They only become the context.
            context: Whatever else changed this search's results.
            versions: Which deployment of each retriever answered this time.
            visitor: Who is searching, for clicks and holdouts.
            **lists: `documents`, or each named retriever's list.
        """
        return self._join(
            query, top_k, request_id, filters, context, versions, visitor, lists, True
        )

    @component.output_types(documents=list[Document])
    async def run_async(
        self,
        query: str | None = None,
        top_k: int | None = None,
        request_id: str | None = None,
        filters: dict[str, Any] | None = None,
        context: dict[str, Any] | None = None,
        versions: dict[str, Any] | None = None,
        visitor: str | int | None = None,
        **lists: Any,
    ) -> dict[str, list[Document]]:
        """Do as `run`, in a pipeline whose retrievers finish in any order."""
        return self._join(
            query, top_k, request_id, filters, context, versions, visitor, lists, False
        )

    def _join(
        self,
        query: Any,
        top_k: int | None,
        request_id: str | None,
        filters: dict[str, Any] | None,
        context: dict[str, Any] | None,
        versions: dict[str, Any] | None,
        visitor: str | int | None,
        inputs: dict[str, Any],
        is_in_order: bool,
    ) -> dict[str, list[Document]]:
        if not (query is None or isinstance(query, str) or inputs):
            query, inputs = None, {"documents": query}  # `DocumentJoiner` takes the lists first.
        if (top := self.top_k if top_k is None else top_k) is not None and top < 0:
            raise SettingsError("top_k: it must not be negative")
        lists, are_known = self._lists(inputs, is_in_order)
        if not lists or top == 0:
            return {"documents": []}
        if versions := {**(self.versions or {}), **(versions or {})} if are_known else None:
            check_rankers("versions", versions, self.names or lists)
            versions = {name: versions[name] for name in versions if name in lists}
        search = SearchArguments(
            query,
            self.stream,
            self.learn and are_known,
            top if self.sort_by_score else None,
            weights_by_name(self.names or list(lists), self.weights),
            _RRF_CONSTANT,
            self._context(filters and context_from({"filters": filters}), context),
            versions,
            request_id or "",
            self.collapse and f"meta.{self.collapse}",
            visitor,
        )
        retrieved = {
            name: Retrieved(found, [each.id for each in found], [each.score for each in found])
            for name, found in lists.items()
        }
        original = partial(_original_rrf, retrieved, search)
        found, scores, origin = self.fusion.fuse(search, retrieved, original)
        documents = list(map(partial(_rescored, origin.as_metadata()), found, scores))
        if not self.sort_by_score:
            by_id = {each.id: each for each in documents}
            arrivals = (item for each in retrieved.values() for item in each.ids)
            documents = [by_id.pop(item) for item in arrivals if item in by_id][:top]
        return {"documents": documents}

    def _lists(self, inputs: dict[str, Any], is_in_order: bool) -> tuple[dict[str, Any], bool]:
        """Return the lists by name, and whether each name is sure to stand for one sender."""
        if unknown := inputs.keys() - (self.names or ["documents"]):
            raise SettingsError(f"the joiner has no input {min(unknown)!r}")
        if self.names:
            return {name: inputs[name] for name in self.names if inputs.get(name) is not None}, True
        given = list(inputs["documents"])
        senders = self.__haystack_input__.get("documents").senders  # type: ignore[attr-defined]
        are_known = not senders or (is_in_order and len(given) == len(senders))
        if not (are_known or self._has_warned):
            self._has_warned = True
            log.warning(
                "cannot tell whose lists these are, so nothing is learned, and any weights go by "
                "the order of arrival: give `names`"
            )
        # Under other names, the lists get no weight that was learned for another retriever.
        names = _numbered("input" if are_known else "unknown", given)
        return dict(zip(names, given, strict=True)), are_known

    def to_dict(self) -> dict[str, Any]:
        """Return the joiner's arguments. What it has learned is kept by the setting `state`."""
        if self.fusion.is_shared:
            raise SettingsError("an Aggregator cannot be serialised; pass `settings` in its place")
        if callable(self.context):
            raise SettingsError("a function cannot be serialised; pass `context` as an input")
        arguments = {name: getattr(self, name) for name in _SAVED}
        serialised: dict[str, Any] = default_to_dict(
            self,
            **arguments,
            context=self.context,
            versions=self.versions,
            settings={name: _serialised(name, value) for name, value in self.settings.items()},
        )
        return serialised

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Make a joiner from what `to_dict` returned."""
        arguments = data.get("init_parameters", {})
        settings = {
            name: Secret.from_dict(value) if _is_secret(value) else value
            for name, value in (arguments.get("settings") or {}).items()
        }
        joiner: Self = default_from_dict(
            cls, data | {"init_parameters": arguments | {"settings": settings}}
        )
        return joiner

    def _id_of(self, document: Any) -> Any:
        return getattr(document, "id", document)

    def _origin_of(self, document: Any) -> Origin | None:
        return origin_in(document.meta) if isinstance(document, Document) else None


def _serialised(name: str, value: Any) -> Any:
    """As in Haystack's own components, a secret is never written to a saved pipeline."""
    if isinstance(value, Secret):
        return value.to_dict()
    if name.endswith(("token", "password", "_key")) and value is not None:
        raise SettingsError(f"{name}: to save the pipeline, pass Secret.from_env_var(…)")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_secret(serialised: Any) -> bool:
    return isinstance(serialised, dict) and serialised.get("type") == "env_var"


def _numbered(prefix: str, lists: Sequence[Any]) -> list[str]:
    return [f"{prefix}-{number}" for number in range(1, len(lists) + 1)]


def _rescored(added: dict[str, str], document: Document, score: float) -> Document:
    """This is a shallow copy. `dataclasses.replace` would take longer than all of the fusing."""
    copy = object.__new__(type(document))
    vars(copy).update(vars(document), score=score, meta=Metadata(document.meta, **added))
    return copy


def _original_rrf(
    results: dict[str, Retrieved],
    search: SearchArguments,
    weights: dict[str, float],
    top: int | None,
) -> Retrieved:
    """Do as `DocumentJoiner`, where a document that is first in every list scores 1."""
    if set(weights.values()) == {1}:
        weights = dict.fromkeys(weights, max(search.weights.values(), default=1))
    lists, total = [results[name] for name in weights], sum(weights.values()) or 1
    scaled = [weight / total * len(lists) for weight in weights.values()]
    sums = reciprocal_rank_sums([each.ids for each in lists], scaled, _RRF_CONSTANT)
    sums = {item: score / (len(lists) / (_RRF_CONSTANT + 1)) for item, score in sums.items()}
    lasts = {document.id: document for each in lists for document in each.documents}
    best = best_first(sums, top)
    return Retrieved([lasts[item] for item in best], best, [sums[item] for item in best])
