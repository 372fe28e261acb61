"""What an operator has decided for a stream."""

from typing import Annotated

from msgspec import Meta, Struct

from ulara.schemas.messages import Name
from ulara.schemas.scope import Scope

Share = Annotated[float, Meta(ge=0, le=1)]


class Frozen(Struct, frozen=True):
    """All that was learned and bears on a ranking. Only the weights' ratios matter."""

    weights: dict[Name, float]
    newcomer: float
    spreads: dict[Name, float] = {}
    time: float | None = None
    """When these weights were last in force by themselves, in Unix seconds."""


class Experiment(Struct, frozen=True):
    """A stream's own method, interleaved with another or set against it in a holdout."""

    method: str
    against: str
    share: float
    seed: int
    """The coin tosses follow from this number, which also tells one experiment from the next."""
    started: float
    stopped: float | None = None
    holdout: float | None = None
    """If it is set, this share of visits gets the other method's pages, and none is interleaved."""


class Control(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Overrides of what was learned. Learning goes on underneath them.

    Pins, floors and caps are shares of the total weight. `revision` rises with every change.
    """

    method: str | None = None
    pinned: dict[Name, Share] = {}
    capped: dict[Name, Share] = {}
    muted: frozenset[Name] = frozenset()
    frozen: Frozen | None = None
    revision: int = 0
    floors: dict[Name, Share] = {}
    retired: dict[Name, float] = {}
    """When each ranker was last retired, in Unix seconds. A learner acts once on each time."""
    experiment: Experiment | None = None
    """The latest experiment stays here after it is stopped, so that its result can be read."""
    muted_in: tuple[Scope, ...] = ()
    """The mutes of one version or one segment. They stand beside a ranker's other overrides."""

    @property
    def rankers(self) -> frozenset[str]:
        """The rankers with a pin, a floor, a cap or a mute of all their lists."""
        return self.muted.union(self.pinned, self.floors, self.capped)

    @property
    def named(self) -> frozenset[str]:
        """The rankers with any override, be it only of a version or a segment."""
        return self.rankers.union(scope.ranker for scope in self.muted_in)

    @property
    def exempt(self) -> frozenset[str]:
        """The rankers that are promised a share, and so are not judged by their agreement."""
        promised = (self.pinned | self.floors).items()
        return frozenset(ranker for ranker, share in promised if share > 0) - self.muted

    @property
    def overrides(self) -> bool:
        """Whether anything is in force."""
        ended = self.experiment if self.experiment and self.experiment.stopped else None
        return self != Control(revision=self.revision, retired=self.retired, experiment=ended)
