"""What a weight learner is. Each module in `learners/` registers one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from msgspec import Struct

from ulara.fusion.batch import Requests
from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Flags, Indexes
from ulara.learning.agreement import Agreement
from ulara.learning.sums import Shape, Sums
from ulara.schemas.settings import StreamSettings


class Step(Struct, frozen=True):
    """Consecutive requests of one stream, as a learner is given them."""

    requests: Requests
    slots: Indexes
    """By list, the slot of its ranker in the sums."""
    agreement: Agreement
    is_distinct: Flags
    """By request, whether its query has not been counted lately."""
    is_trusted: Flags
    """By slot, whether the monitor has no doubts about the ranker's lists."""
    settings: StreamSettings


class Learned(NamedTuple):
    """What weights are worked out from: the sums of all partitions, added up."""

    rankers: Sequence[str]
    """The rankers' names, by slot."""
    sums: Sums
    settings: StreamSettings
    left_out: frozenset[str] = frozenset()
    """Rankers that are degraded or absent, and so should not bear on the others' weights."""


class Upgrade(NamedTuple):
    """How sums that were stored in an older shape become those of the next version."""

    shape: Shape
    convert: Callable[[Sums], Sums]


@dataclass(frozen=True)
class Learner:
    """Sums that partitions can add up, how requests change them, and the weights that follow."""

    name: str
    """The sums are stored under this name."""
    shape: Shape
    learn: Callable[[Step, Sums], None]
    weightings: Mapping[str, Callable[[Learned], Weights]]
    """Ways to weigh rankers, by the name that a `Method` gives as its `weighting`."""
    idle_after: float = inf
    """A partition's sums do not count once the others have had so many requests since its last."""
    is_exact: bool = False
    """Whether its weights are used as they are, with no regard to labels or to the monitor."""
    upgrades: Sequence[Upgrade] = ()
    """One for each earlier version of the sums, oldest first."""
    digest: Callable[[Sums], int] | None = None
    """Hashes the sums that weights come from. While those stay the same, a plan is kept."""

    @property
    def version(self) -> int:
        """The version in which its sums are stored."""
        return 1 + len(self.upgrades)

    def stored_sums(self, version: int, rankers: int, stored: bytes) -> Sums:
        """Read sums of this version or an earlier one. Raises ValueError if the size is wrong."""
        upgrades = self.upgrades[version - 1 :]
        sums = Sums.from_bytes(upgrades[0].shape if upgrades else self.shape, rankers, stored)
        for upgrade in upgrades:
            sums = upgrade.convert(sums)
        return sums


LEARNERS: dict[str, Learner] = {}
"""The weight learners by name. Import it from `learners`, which fills it."""


def register(learner: Learner) -> None:
    """Have every stream keep this learner's sums."""
    LEARNERS[learner.name] = learner
