"""Backups of what an `Aggregator` has learned, and deleting what it should not keep."""

from ulara.aggregator.backend import Backend
from ulara.aggregator.checks import argument, stream_name
from ulara.schemas.context import Context, checked_context
from ulara.schemas.erased import Erased
from ulara.schemas.errors import SettingsError


class Keeping:
    """The calls of an `Aggregator` that act on its stored state as a whole."""

    _backend: Backend

    def export(self) -> bytes:
        """Return all the state as it is now, in the form that `backup` writes to a file."""
        return self._backend.export()

    def forget(
        self, *, query: str | None = None, context: Context | None = None, stream: str | None = None
    ) -> Erased:
        """Delete the stored query and context of every request that matches. Weights stay.

        The answer says how many copies were erased, and which are out of reach.

        Args:
            query: The query's text. Its letter case and spacing do not matter.
            context: Values that the request's context has, such as `{"user": "7"}`.
            stream: Only this stream. The default is all of them.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator()
        >>> _ = aggregator.learn({"bm25": ["a", "b"]}, query="tea", context={"user": 7})
        >>> aggregator.forget(context={"user": 7}).copies > 0
        True
        >>> aggregator.forget(query="tea").copies
        0
        """
        query, context = what_to_forget(query, context)
        return self._backend.forget(query, context, None if stream is None else stream_name(stream))


def what_to_forget(
    query: str | None, context: Context | None
) -> tuple[str | None, dict[str, str] | None]:
    """Check the arguments of `forget`. An empty one must not widen what is deleted."""
    query = argument("query", query, str | None)
    checked = None if context is None else checked_context(context)
    if query is not None and not query.strip():
        raise SettingsError("query: it is empty")
    if context is not None and (not checked or len(checked) < len(context)):
        raise SettingsError("context: it needs a value for each name, as in {'user': '7'}")
    if not (query or checked):
        raise SettingsError("say what to forget: a query, a value of a context, or both")
    return query, checked
