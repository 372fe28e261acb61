"""Keeping a search's pages from overlapping, though the weights change between them.

A later page is fused with the plan of its first page. Pages belong together if their lists are the
same. An operator's control or a ranker's incident still takes effect at once.
"""

from collections.abc import Sequence
from typing import Generic, TypeVar

from ulara.fusion.batch import Requests
from ulara.schemas.messages import Message

_Plan = TypeVar("_Plan")
_MOST_KEYS, _MOST_PLANS = 2**15, 2**10


class FirstPages(Generic[_Plan]):
    """The plans of recent pages. When the newer half is full, the older half is dropped.

    `basis` stands for all that a plan depends on apart from learning. Threads may share one.
    """

    def __init__(self) -> None:
        self._newer: dict[int, _Plan] = {}
        self._older: dict[int, _Plan] = {}
        self._plan_ids: set[int] = set()

    def add(self, requests: Requests, messages: Sequence[Message], basis: int, plan: _Plan) -> None:
        """Remember the plan by the lists, and by the request's id too, since searches repeat."""
        plans, digests = self._newer, requests.batch.digests
        for position, message in enumerate(messages, requests.first):
            key = digests[position] ^ basis
            plans[key] = plans[key ^ hash(message.request_id)] = plan
        self._plan_ids.add(id(plan))
        if len(plans) > _MOST_KEYS or len(self._plan_ids) > _MOST_PLANS:
            self._older, self._newer, self._plan_ids = plans, {}, set()

    def find(self, request: Requests, message: Message, basis: int) -> _Plan | None:
        """Return the plan of the first page with this id and these lists, or else these lists."""
        key = request.batch.digests[request.first] ^ basis
        for each in (key ^ hash(message.request_id), key):
            if plan := self._newer.get(each) or self._older.get(each):
                return plan
        return None
