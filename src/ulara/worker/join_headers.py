"""What a fuser keeps of a request's parts until it is fused: their traces, callers and time."""

from collections.abc import Callable, Sequence

from msgspec import Struct, field

from ulara.kafka.records import Headers
from ulara.schemas.messages import Message
from ulara.schemas.replies import ReplyAddress
from ulara.state.format import Changes, Fields, deserialise, serialise

MOST_CALLERS = 64
_FIELD = "traces"


class RequestOrigin(Struct, array_like=True):
    """Where a request came from."""

    trace: Headers
    """The trace headers of its first part that had any."""
    arrival: float
    """When its first part came."""
    callers: list[ReplyAddress] = field(default_factory=list)


_Stored = list[tuple[tuple[str, str], RequestOrigin]]


class JoinHeaders:
    """The origin of each request of one partition that is being joined."""

    def __init__(self, fields: Fields) -> None:
        stored = deserialise(fields[_FIELD], _Stored, _FIELD) if _FIELD in fields else []
        self._origins, self._is_stored = dict(stored), bool(stored)

    def add(self, part: Message, own: RequestOrigin) -> bool:
        """Note a part's origin. Returns False if its request has too many callers already."""
        origin = self._origins.setdefault((part.stream, part.request_id), own)
        origin.trace = origin.trace or own.trace
        new = [caller for caller in own.callers if caller not in origin.callers]
        if has_room := len(origin.callers) + len(new) <= MOST_CALLERS:
            origin.callers += new
        return has_room

    def arrivals(self, requests: Sequence[Message], completed: list[float]) -> list[float]:
        """Return when each request's first record came, given when each was completed."""
        if not self._origins:
            return completed
        found = (self._origins.get((each.stream, each.request_id)) for each in requests)
        return [each.arrival if each else last for each, last in zip(found, completed, strict=True)]

    def pop(self, request: Message) -> RequestOrigin | None:
        """Return the origin of a request whose join has closed."""
        return self._origins.pop((request.stream, request.request_id), None)

    def changes(self, is_joining: Callable[[str, str], bool]) -> Changes:
        """Return what a commit must write. The origins of parts that joined nothing are dropped."""
        self._origins = {key: each for key, each in self._origins.items() if is_joining(*key)}
        was_stored, self._is_stored = self._is_stored, bool(self._origins)
        if not self._origins:
            return {_FIELD: None} if was_stored else {}
        return {_FIELD: serialise(list(self._origins.items()))}
