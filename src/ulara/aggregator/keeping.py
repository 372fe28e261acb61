"""Backups of what an `Aggregator` has learned, and deleting what it should not keep."""

from ulara.aggregator.backend import Backend
from ulara.aggregator.checks import argument, stream_name
from ulara.schemas.context import Context, checked_context
from ulara.schemas.erased import Erased
from ulara.schemas.errors import SettingsError
from ulara.schemas.hiding import tags_of
from ulara.schemas.visitors import pseudonym
from ulara.state.erasure import Forgotten


class Keeping:
    """The calls of an `Aggregator` that act on its stored state as a whole."""

    _backend: Backend

    def export(self) -> bytes:
        """Return all the state as it is now, in the form that `backup` writes to a file."""
        return self._backend.export()

    def forget(
        self,
        *,
        query: str | None = None,
        context: Context | None = None,
        visitor: str | int | None = None,
        stream: str | None = None,
    ) -> Erased:
        """Delete the stored query and context of every request that matches. Weights stay.

        The order that clicks gave a forgotten query or context goes too. The answer says how many
        copies were erased, and which are out of reach.

        Args:
            query: The query's text. Its letter case and spacing do not matter.
            context: Values that the request's context has, such as `{"user": "7"}`.
            visitor: The name that the request gave as its `visitor`.
            stream: Only this stream. The default is all of them.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator()
        >>> _ = aggregator.learn({"bm25": ["a", "b"]}, query="tea", context={"user": 7})
        >>> aggregator.forget(context={"user": 7}).copies > 0
        True
        >>> aggregator.forget(query="tea").copies
        0
        """
        return self._backend.forget(what_to_forget(query, context, visitor, stream))


def what_to_forget(
    query: str | None = None,
    context: Context | None = None,
    visitor: str | int | None = None,
    stream: str | None = None,
) -> Forgotten:
    """Check the arguments of `forget`. An empty one must not widen what is deleted."""
    query = argument("query", query, str | None)
    checked = None if context is None else checked_context(context)
    if query is not None and not query.strip():
        raise SettingsError("query: it is empty")
    if context is not None and (not checked or len(checked) < len(context)):
        raise SettingsError("context: it needs a value for each name, as in {'user': '7'}")
    if not (query or checked) and visitor is None:
        raise SettingsError("say what to forget: a query, a value of a context, or a visitor")
    return Forgotten(
        frozenset(tags_of(query, checked)),
        None if stream is None else stream_name(stream),
        visitor=None if visitor is None else pseudonym(visitor),
    )
