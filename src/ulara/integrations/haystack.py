"""A Haystack component that replaces `DocumentJoiner`'s RRF. It needs `ulara[haystack]`."""

import logging
from collections.abc import Sequence
from typing import Any, Self

from haystack import Document, component, default_from_dict, default_to_dict
from haystack.core.component.types import Variadic

from ulara.aggregator import Aggregator
from ulara.integrations.fusion import (
    Fusion,
    Integration,
    Retrieved,
    keeping_weights,
    ranker_names,
)
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import DEFAULT_STREAM

_RRF, _RRF_CONSTANT = "reciprocal_rank_fusion", 60
_OTHER_INPUTS = {"documents", "query", "top_k", "request_id"}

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
        names: list[str] | None = None,
        *,
        top_k: int | None = None,
        join_mode: str = _RRF,
        weights: list[float] | None = None,
        learn: bool = True,
        stream: str = DEFAULT_STREAM,
        settings: dict[str, Any] | None = None,
        aggregator: Aggregator | None = None,
    ) -> None:
        """Make a joiner.

        Args:
            names: The retrievers' names. Each becomes an input, in place of `documents`.
            top_k: How many documents to return. The default is all.
            join_mode: It may only be `reciprocal_rank_fusion`. Choose another method in `settings`.
            weights: If they are unequal, they stay in force, with RRF. Otherwise they are learned.
            learn: Whether to learn from each search.
            stream: The model to use.
            settings: The arguments of the `Aggregator` to make, such as `state`.
            aggregator: An `Aggregator` to use in place of a new one. It cannot be serialised.
        """
        if str(join_mode) != _RRF:
            raise SettingsError("join_mode: leave it out, and name any other method in `settings`")
        if names and (taken := _OTHER_INPUTS.intersection(ranker_names(names, names))):
            raise SettingsError(f"names: {min(taken)!r} is the name of another input")
        self.names, self.top_k, self.weights, self.settings = names, top_k, weights, settings
        kept = keeping_weights(names or _numbered(weights or ()), weights, _RRF_CONSTANT)
        self._fusion = Fusion(aggregator, {**kept, **(settings or {})}, stream, learn=learn)
        self._anonymous = Fusion(learn=False)
        self._has_warned = False
        for name in names or ():
            component.set_input_type(self, name, list[Document] | None, None)
        if not names:
            component.set_input_type(self, "documents", Variadic[list[Document]])

    def warm_up(self) -> None:
        """Make the aggregator, which compiles the kernels and opens any state file."""
        _ = self.aggregator

    def close(self) -> None:
        """Save what was learned, if the aggregator was made here."""
        self._fusion.close()

    @component.output_types(documents=list[Document])
    def run(
        self,
        query: str | None = None,
        top_k: int | None = None,
        request_id: str | None = None,
        **lists: Any,
    ) -> dict[str, list[Document]]:
        """Return copies of the documents in their fused order, with the fused scores.

        Args:
            query: The query's text, for learning, for feedback and for a judge.
            top_k: How many documents to return this time.
            request_id: An id by which feedback can name this search.
            **lists: `documents`, or each named retriever's list.
        """
        return self._join(query, top_k, request_id, lists, is_in_order=True)

    @component.output_types(documents=list[Document])
    async def run_async(
        self,
        query: str | None = None,
        top_k: int | None = None,
        request_id: str | None = None,
        **lists: Any,
    ) -> dict[str, list[Document]]:
        """Do as `run`, in a pipeline whose retrievers finish in any order."""
        return self._join(query, top_k, request_id, lists, is_in_order=False)

    def _join(
        self,
        query: str | None,
        top_k: int | None,
        request_id: str | None,
        inputs: dict[str, Any],
        *,
        is_in_order: bool,
    ) -> dict[str, list[Document]]:
        fusion, top = self._fusion, self.top_k if top_k is None else top_k
        if self.names:
            lists = {name: inputs[name] for name in self.names if inputs.get(name) is not None}
        else:
            given = list(inputs["documents"])
            lists = dict(zip(_numbered(given), given, strict=True))
            senders = self.__haystack_input__.get("documents").senders  # type: ignore[attr-defined]
            if senders and (len(given) != len(senders) or not is_in_order):
                fusion = self._fall_back()
        if not lists or top == 0:
            return {"documents": []}
        retrieved = {
            name: Retrieved(found, [each.id for each in found], [each.score for each in found])
            for name, found in lists.items()
        }
        fused = fusion.fuse(query, retrieved, top, request_id or "")
        return {"documents": list(map(_rescored, fused.hits or (), fused.scores))}

    def _fall_back(self) -> Fusion:
        """Weights must not go to the wrong retriever, so such lists all count alike."""
        if not self._has_warned:
            self._has_warned = True
            log.warning("cannot tell whose lists these are, so nothing is learned: give `names`")
        return self._anonymous

    def to_dict(self) -> dict[str, Any]:
        """Return the joiner's arguments. What it has learned is kept by the setting `state`."""
        if self._fusion.is_shared:
            raise SettingsError("an Aggregator cannot be serialised; pass `settings` in its place")
        serialised: dict[str, Any] = default_to_dict(
            self,
            names=self.names,
            top_k=self.top_k,
            weights=self.weights,
            learn=self._fusion.learn,
            stream=self._fusion.stream,
            settings=self.settings,
        )
        return serialised

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Make a joiner from what `to_dict` returned."""
        joiner: Self = default_from_dict(cls, data)
        return joiner

    def _id_of(self, document: Any) -> Any:
        return getattr(document, "id", document)

    def _get_fusion(self) -> Fusion:
        return self._fusion


def _numbered(lists: Sequence[Any]) -> list[str]:
    return [f"input-{number}" for number in range(1, len(lists) + 1)]


def _rescored(document: Document, score: float) -> Document:
    """This is a shallow copy. `dataclasses.replace` would take longer than all of the fusing."""
    copy = object.__new__(type(document))
    vars(copy).update(vars(document), score=score)
    return copy
