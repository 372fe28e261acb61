"""What the integrations offer besides fusing: their aggregator, feedback, deadlines and probes."""

import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ulara.aggregator import Aggregator
from ulara.aggregator.gathering import Answer, Rankers, checked_deadline
from ulara.aggregator.probing import EVERY_SECONDS
from ulara.integrations.fusion import Fusion, Retrieved
from ulara.integrations.searches import Origin
from ulara.schemas.context import Context, checked_context
from ulara.schemas.errors import InvalidMessageError, SettingsError, check_rankers
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.fields import texts
from ulara.schemas.messages import Alert, Ranking
from ulara.schemas.versions import checked_version

Labels = Mapping[Any, Any] | Iterable[tuple[Any, Any]]
"""A label for each id, or pairs of a document and its label."""
ContextSource = Context | Callable[[], Context | None] | None
"""A context, or a function that returns that of the search which is under way."""


class Integration:
    """The base of every integration. Each reads its attributes anew for every search."""

    if TYPE_CHECKING:
        fusion: Fusion
        context: ContextSource

    def _stream(self) -> str:
        return self.stream  # type: ignore[attr-defined,no-any-return]

    def _id_of(self, document: Any) -> Any:
        """Return a document's id, or an id itself."""
        return document

    def _origin_of(self, document: Any) -> Origin | None:
        """Return the search that a document names, if it names one."""
        return None

    def _context(self, *own: Context | None) -> dict[str, str]:
        """Return the integration's context, checked, with those of one search added."""
        context: dict[str, str] = {}
        for each in (self.context() if callable(self.context) else self.context, *own):
            if each is not None:
                context.update(checked_context(each) or {})
        return context

    @property
    def aggregator(self) -> Aggregator:
        """The aggregator, which has the weights, the health reports and the controls."""
        return self.fusion.aggregator

    def close(self) -> None:
        """Stop any probes, and save what was learned if the aggregator was made here."""
        self.fusion.close()

    def request_id(self, search: str | Iterable[Any]) -> str | None:
        """Return the id of a search, given documents that it returned or else its query."""
        is_query = isinstance(search, str)
        origin = self._find(search, []) if is_query else self._find(None, list(search))  # type: ignore[arg-type]
        return origin.request_id if origin else None

    def feedback(
        self,
        query: str | None = None,
        *,
        judgments: Labels | None = None,
        scores: Labels | None = None,
        shown: Iterable[Any] | None = None,
        clicks: Iterable[Any] | None = None,
        actions: Labels | None = None,
        visitor: str | int | None = None,
        request_id: object = None,
        stream: str | None = None,
    ) -> FeedbackResult:
        """Give one kind of labels on a search, and return what became of them.

        Documents that a search returned name that search. With only ids, give `request_id`, or the
        `query` if this process made the search.

        Args:
            query: The search's query.
            judgments: People's grades, as (document, grade) pairs or by id. Higher is better.
            scores: A reranker's scores on any scale, in the same forms.
            shown: The documents or ids that a visitor saw, in their order.
            clicks: Those of `shown` that the visitor clicked.
            actions: What the visitor did, such as `purchase`, in the forms of `judgments`.
            visitor: Who clicked, if the search did not say.
            request_id: The search's id.
            stream: The stream of a search that is named by its id, if it chose its own.
        """
        graded = {
            kind: list(labels.items() if isinstance(labels, Mapping) else labels)
            for kind, labels in {
                "judgments": judgments,
                "scores": scores,
                "actions": actions,
            }.items()
            if labels is not None
        }
        listed = {
            kind: list(labels)
            for kind, labels in {"shown": shown, "clicks": clicks}.items()
            if labels is not None
        }
        if request_id is not None:
            stream = stream or self.fusion.recent.stream_of(str(request_id)) or self._stream()
            origin: Origin | None = Origin(str(request_id), stream)
        elif stream is not None:
            raise InvalidMessageError("`stream` goes with `request_id`")
        else:
            documents = [document for pairs in graded.values() for document, _ in pairs]
            documents += [document for each in listed.values() for document in each]
            origin = self._find(query, documents)
        if origin is None:
            return FeedbackResult("", self._stream(), "no_request")
        by_id: dict[str, Any] = {kind: [*map(self._id_of, each)] for kind, each in listed.items()}
        for kind, pairs in graded.items():
            by_id[kind] = {self._id_of(document): label for document, label in pairs}
        return self.aggregator.feedback(
            origin.request_id, stream=origin.stream, visitor=visitor, **by_id
        )

    def _find(self, query: str | None, documents: list[Any]) -> Origin | None:
        origins = set(filter(None, map(self._origin_of, documents)))
        if len(origins) > 1:
            raise InvalidMessageError(
                f"the documents come from {len(origins)} searches: give each its own feedback"
            )
        if origins:
            return origins.pop()
        if query is None and documents:
            raise InvalidMessageError("these items name no search: give its `request_id` or query")
        if query is None:
            return None
        return self.fusion.recent.find(query, list(map(self._id_of, documents)))


class RetrievingIntegration(Integration):
    """The base of the integrations that call their retrievers themselves."""

    if TYPE_CHECKING:
        names: Any
        versions: dict[str, Any] | None
        deadline: float | None
        probes: Sequence[str] | None
        probe_every: float

    def _retrieve_alone(self, name: str, query: str) -> Retrieved:
        """Ask one retriever a probe's query."""
        raise NotImplementedError

    def _start(self) -> None:
        """Check the arguments, make the aggregator, and start any probes."""
        if self.deadline is not None:
            checked_deadline(dict.fromkeys(self.names, bool), self.deadline)
        check_rankers("versions", self.versions or (), self.names)
        if self.probes is None and self.probe_every != EVERY_SECONDS:
            raise SettingsError("probe_every: give the `probes` to repeat")
        _ = self.aggregator  # Making it compiles the kernels, for which no search should wait.
        self._keep_watching()

    def _keep_watching(self) -> None:
        """Start the probes, also in a copy or after `close`. They end with the integration."""
        if self.probes is not None and self.fusion.watch is None:
            self.fusion.watch = watch = self.aggregator.watch(
                self._probed(), self.probes, every=self.probe_every, **self._probe_options()
            )
            weakref.finalize(self, watch.stop)

    def probe(self, queries: Iterable[str]) -> list[Alert]:
        """Ask each retriever these fixed queries once, as `Aggregator.probe` does."""
        return self.aggregator.probe(self._probed(), queries, **self._probe_options())

    def _probed(self) -> Rankers:
        return {name: partial(_probe_answer, weakref.proxy(self), name) for name in self.names}

    def _probe_options(self) -> dict[str, Any]:
        # A function gives the context of a user's search, and a probe is none.
        return {
            "stream": self._stream(),
            "context": None if callable(self.context) else self.context,
        }

    def _ask(self, calls: Rankers) -> dict[str, Answer]:
        """Make the calls one after another, or with a deadline all at once on threads."""
        self._keep_watching()
        if self.deadline is not None:
            return self.fusion.gatherer.ask(calls, (), self.deadline)
        answers = {}
        for name, call in calls.items():
            started = time.monotonic()
            try:
                results = call()
            except Exception as error:
                results = error
            answers[name] = Answer(results, 1000 * (time.monotonic() - started))
        return answers

    async def _ask_async(self, calls: Rankers) -> dict[str, Answer]:
        """Make the calls at once: coroutine functions on the loop, and others on threads."""
        self._keep_watching()
        return await self.fusion.gatherer.ask_async(calls, (), self.deadline)


def _probe_answer(integration: RetrievingIntegration, name: str, query: str) -> Ranking:
    documents, ids, scores = integration._retrieve_alone(name, query)
    hits = [
        {"id": item, "text": text} for item, text in zip(ids, texts(documents, {}), strict=True)
    ]
    if scores and None in scores:
        scores = None
    version = checked_version((integration.versions or {}).get(name))
    return Ranking(name, hits, scores, version=version)
