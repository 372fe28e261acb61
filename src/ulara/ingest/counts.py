"""Counts of what became of a partition's messages."""

import logging
from collections import Counter

from ulara.schemas.messages import Message

_log = logging.getLogger(__name__)


class Counts(Counter[str]):
    """Counts by outcome, such as `requests` or `late_parts`."""

    def is_worth_logging(self, outcome: str) -> bool:
        """Count one more, and say whether it is the first, the tenth, the hundredth and so on."""
        self[outcome] += 1
        return str(self[outcome]).rstrip("0") == "1"

    def name_reused(self, message: Message, *, looks_split: bool = False) -> None:
        """Count a request id that came again with other content."""
        if self.is_worth_logging("reused_names"):
            _log.warning(
                "request %r of stream %r came again with other content, and is treated as a new "
                "request (%d such so far). %s",
                message.request_id,
                message.stream,
                self["reused_names"],
                "If its rankers publish separately, name them all in `expected`."
                if looks_split
                else "Give each request an id of its own, or set `expected` on its parts.",
            )
