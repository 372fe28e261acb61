"""What the input and the keywords of a LangChain call mean, and which retrievers can take them."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence

from ulara.schemas.errors import SettingsError

OWN_OPTIONS = frozenset({"context", "versions", "weights", "collapse", "visitor", "stream", "k"})
_QUERY_KEYS = ("query", "question", "input")


def query_and_arguments(given: Any) -> tuple[str | None, dict[str, Any]]:
    """Split a call's input into the query's text, if it has one, and all the rest."""
    if isinstance(given, str):
        return given, {}
    if isinstance(given, Mapping):
        texts = [key for key, value in given.items() if isinstance(value, str)]
        usual = [key for key in _QUERY_KEYS if key in texts]
        if keys := usual or (texts if len(texts) == 1 else []):
            return given[keys[0]], {key: value for key, value in given.items() if key != keys[0]}
    return None, {"input": given}


def options_for(name: str, retriever: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords to hand on. A retriever that would drop a filter must not be asked."""
    own = {key: value for key, value in options.items() if key == "k" or key not in OWN_OPTIONS}
    dropped = {key for each in _receivers(retriever) for key in own if not _takes(each, key)}
    if refused := dropped - {"k"}:
        raise SettingsError(
            f"retriever {name!r} cannot take `{min(refused)}`, and would return documents that it "
            "should leave out: give it a filter of its own, or make it configurable"
        )
    return {key: value for key, value in own.items() if key not in dropped}


def lacks_coroutine(retriever: Any) -> bool:
    """Whether `ainvoke` would only run it on the event loop's own threads."""
    inner = next(_receivers(retriever))
    if isinstance(inner, BaseRetriever):
        return bool(inner._aget_relevant_documents.__module__ == BaseRetriever.__module__)
    return isinstance(inner, RunnableLambda) and not hasattr(inner, "afunc")


def _receivers(runnable: Any) -> Iterator[Any]:
    """Yield all that may get a call's keywords, through bindings, alternatives and fallbacks."""
    parts = {} if isinstance(runnable, BaseRetriever) else getattr(runnable, "__dict__", {})
    inner = [parts[name] for name in ("bound", "default", "runnable") if name in parts]
    if isinstance(runnable, RunnableSequence) and isinstance(
        next(_receivers(runnable.first)), BaseRetriever
    ):
        inner = [runnable.first]  # Later steps get no keywords.
    if not inner or not _is_langchains(runnable):
        yield runnable
        return
    for each in (*inner, *parts.get("fallbacks", ()), *parts.get("alternatives", {}).values()):
        yield from _receivers(each)


def _takes(receiver: Any, option: str) -> bool:
    if isinstance(receiver, BaseRetriever):
        function = receiver._get_relevant_documents
    elif isinstance(receiver, RunnableLambda):
        function = getattr(receiver, "func", None) or receiver.afunc
    elif isinstance(receiver, Runnable) and not _is_langchains(receiver):
        function = receiver.invoke
    else:
        return False
    parameters = inspect.signature(function).parameters
    return option in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _is_langchains(runnable: Any) -> bool:
    return type(runnable).__module__.startswith("langchain_core.runnables")
