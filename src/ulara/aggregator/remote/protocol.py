"""What a client and its server say to each other, in MessagePack. It is no public API."""

import inspect
from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct

from ulara.aggregator.experiments import Experiments
from ulara.aggregator.keeping import Keeping
from ulara.aggregator.reports import Reports
from ulara.schemas import errors

PLANS, MESSAGES, CALLS = "/v1/client/plans", "/v1/client/messages", "/v1/client/calls"
BATCH_BYTES = 2**20
"""A batch is closed once it has this many bytes, so it can be longer by one message."""

Refusals = dict[int, str]
"""The cause for each message of a batch that was not learned, by its position."""


class Call(Struct):
    """A method of the server's own `Aggregator`, with its arguments by name."""

    name: str
    arguments: dict[str, Any]


class Outcome(Struct):
    """What a call returned, or else the class and the text of what it raised."""

    value: Raw = Raw(b"\xc0")
    error: tuple[str, str] | None = None
    warning: str | None = None
    """The client logs this, as the call did on the server."""

    def check(self) -> None:
        """Raise the error, if there was one."""
        if self.error:
            raise vars(errors).get(self.error[0], errors.UlaraError)(self.error[1])


def _methods_of(*kinds: type) -> dict[str, Callable[..., Any]]:
    members = (each for kind in kinds for each in inspect.getmembers(kind, inspect.isfunction))
    return {name: method for name, method in members if not name.startswith("_")}


SERVER_CALLS = _methods_of(Reports, Experiments, Keeping)
"""These calls need the learned state, so a client has its server make them."""
READING_CALLS = {*_methods_of(Reports), "control", "experiment"}
"""These calls only read. The rest of `SERVER_CALLS` are operator actions."""
