"""The trace headers of requests that are being joined, kept until they are fused."""

from msgspec import Struct

from ulara.kafka.records import Headers
from ulara.schemas.messages import Message
from ulara.state.format import Changes, Fields, deserialise, serialise

_FIELD = "traces"


class _Trace(Struct, array_like=True):
    headers: Headers
    expiry: float


_Stored = list[tuple[tuple[str, str], _Trace]]


class JoinTraces:
    """A joined request gets the headers of its first part that had any."""

    def __init__(self, fields: Fields, deadline_seconds: float) -> None:
        stored = deserialise(fields[_FIELD], _Stored, _FIELD) if _FIELD in fields else []
        self._traces, self._deadline_seconds = dict(stored), deadline_seconds
        self._is_stored = bool(stored)

    def add(self, part: Message, headers: Headers, arrival: float) -> None:
        """Note the headers of a part."""
        if headers:
            trace = _Trace(headers, arrival + 2 * self._deadline_seconds)
            self._traces.setdefault((part.stream, part.request_id), trace)

    def pop(self, request: Message) -> Headers:
        """The headers of a request whose join has closed."""
        trace = self._traces.pop((request.stream, request.request_id), None)
        return trace.headers if trace else []

    def changes(self, now: float) -> Changes:
        """What a commit must write. Headers of late parts, which join nothing, are dropped."""
        self._traces = {key: each for key, each in self._traces.items() if each.expiry > now}
        was_stored, self._is_stored = self._is_stored, bool(self._traces)
        if not self._traces:
            return {_FIELD: None} if was_stored else {}
        return {_FIELD: serialise(list(self._traces.items()))}
