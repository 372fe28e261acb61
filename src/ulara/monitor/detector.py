"""What a detector is. Each module in `detectors/` registers one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Flags, Floats, Matrix
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Tables

NO_REVIEW = 0
"""What `Detector.observe` returns after taking in every request, with no change of its signs."""


class Sign(NamedTuple):
    """One detector's view that something is wrong with a ranker. It holds while it is given."""

    kind: str
    """The kind of the alert, such as `changed`."""
    slot: int
    reason: str
    """One sentence for a person, with the ranker as its subject."""
    since: float
    """The `time` of the request at which the fault began."""
    first: int
    """That request's `next`. Signs that began close together are reported as `together`."""
    evidence: dict[str, Any]
    others: Sequence[int] = ()
    """For a sign about a pair or a group, the other slots."""
    is_at_chance: bool | None = None
    """Whether the lists are no nearer than chance to the ranker's own old ones, if known."""
    was_always: bool = False
    """Whether the ranker has been like this from its first request."""


@dataclass
class Review:
    """One look at a stream, which each detector adds to. The arrays are by slot."""

    number: int
    """How many requests have counted so far."""
    rankers: Sequence[str]
    conditions: Mapping[tuple[str, int], list[int]]
    """What is reported already: by kind and slot, the slots that it is about."""
    is_present: Flags
    """Whether the ranker has answered lately."""
    is_trusted: Flags
    is_exempt: Flags
    """Whether an operator has promised it a share, so that its agreement does not matter."""
    overlap: Matrix
    """By pair, the recent overlap."""
    suspicion: Floats
    """How near each ranker is to differing from its own past, from 0 to 1."""
    steady_since: Floats
    """Where queries repeat, the number of the latest request that the ranker answered as before.

    It is 0 if the latest comparisons showed a change, and NaN if there has been none lately.
    """
    signs: list[Sign] = field(default_factory=list)
    """Those of the detectors that came earlier."""
    provisional: set[int] = field(default_factory=set)
    """The slots whose `changed` is not reported yet, since it may turn out to be `degraded`."""
    is_undecided: bool = False
    """A detector sets it to have another review soon."""

    def is_open(self, kind: str, slot: int) -> bool:
        """Whether a ranker is reported already."""
        return (kind, slot) in self.conditions

    def pair_of(self, kind: str) -> list[int]:
        """The slots of a condition of this kind that is reported already, if there is one."""
        return next((slots for (each, _), slots in self.conditions.items() if each == kind), [])

    def by_name(self, slots: Iterable[int]) -> list[int]:
        """The slots in the order of their rankers' names, which implies no blame."""
        return sorted(slots, key=self.rankers.__getitem__)


class Detector(Tables):
    """Watches one stream on one partition, and keeps its state in the tables that it declares."""

    compares_rankers: ClassVar[bool] = False
    """Whether it holds rankers against each other. If so, it sees the other detectors' signs."""

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        """Take in requests, and stop after the first at which the signs may have changed.

        Returns how many were taken in if it stopped, and otherwise `NO_REVIEW`. It may be given
        the same requests again after its tables were rolled back, so it must keep no other state.
        """
        raise NotImplementedError

    def signs(self, review: Review) -> Iterable[Sign]:
        """All that is wrong just now."""
        raise NotImplementedError

    def suspicion(self) -> Floats | float:
        """By slot, how near each ranker is to differing from its own past, from 0 to 1."""
        return 0.0

    def accept(self, slot: int) -> None:
        """Take a ranker's changed lists as its normal ones from now on."""
        self.clear(slot)

    def remembered(self, key: int) -> dict[int, list[str]]:
        """By slot, the first ids that the ranker used to return for the query with this key."""
        return {}

    def trust_changed(self, is_trusted: Flags) -> None:
        """Note that other rankers are trusted now than before."""


DETECTORS: dict[str, type[Detector]] = {}
"""By name. Import it from `detectors`, which fills it."""
_Kind = TypeVar("_Kind", bound=type[Detector])


def register(detector: _Kind) -> _Kind:
    """Have every stream run this detector."""
    DETECTORS[detector.name] = detector
    return detector


def slots_where(mask: Any) -> list[int]:
    """The slots at which a mask is true."""
    slots: list[int] = np.flatnonzero(mask).tolist()
    return slots
