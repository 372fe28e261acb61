"""A fuser's replies to the callers that wait: their rankings, or why they get none."""

from collections import OrderedDict
from collections.abc import Sequence

from ulara.kafka.cluster import Cluster
from ulara.kafka.records import Headers, OutputFormat
from ulara.kafka.reply_sender import ReplySender
from ulara.schemas.replies import ERROR, ReplyAddress

_REMEMBERED_CALLERS = 10_000


class Replies:
    """All of a fuser's partitions share it."""

    def __init__(self, cluster: Cluster) -> None:
        self.sender, self._format = ReplySender(cluster), OutputFormat(cluster.config)
        self._answered: OrderedDict[int, None] = OrderedDict()

    def answer(
        self, callers: Sequence[ReplyAddress], request_id: str, value: bytes, headers: Headers
    ) -> None:
        """Send a fused message to each of its callers."""
        for caller in callers:
            self.sender.send(caller, request_id.encode(), value, headers)
            self._answered[hash((caller, request_id))] = None
            if len(self._answered) > _REMEMBERED_CALLERS:
                self._answered.popitem(last=False)

    def has_answered(self, caller: ReplyAddress, request_id: str) -> bool:
        """Whether this caller has lately been sent this request's ranking."""
        return hash((caller, request_id)) in self._answered

    def refuse(self, callers: Sequence[ReplyAddress], key: bytes, cause: str) -> None:
        """Tell the callers why their request gets no ranking, so that they need not time out."""
        value = self._format.encode({"error": cause})
        headers = [*self._format.headers, (ERROR, cause.encode(errors="replace"))]
        for caller in callers:
            self.sender.send(caller, key, value, headers)
