"""What a symptom is. Each module in `symptoms/` registers one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel
from ulara.monitor.kinds import DEGRADED
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen

Records = NDArray[Any]
Numbers = NDArray[Any]


def half(mean: Numbers, deviation: Numbers) -> float:
    """Return the limit of a symptom that is measured as 0 or 1."""
    return 0.5


@dataclass(frozen=True)
class Symptom:
    """A yes or no about one list: whether a measure of it is over a limit."""

    name: str
    reason: str
    """A sentence for alerts, which says what the ranker does."""
    measure: Callable[[Seen, Buffers, Records, Column], None] | Kernel[..., None] | None
    """Writes each list's measure over NaN. It is given the memory, by slot, and the column."""
    limit: Callable[[Numbers, Numbers], Numbers | float] = half
    """Gives the rankers' limits from the mean and the standard deviation of their past measures."""
    kind: str = DEGRADED
    """The gravest incident that it can open. Where `degraded` is not proven, it is `changed`."""
    memory: np.dtype[np.void] | None = None
    """What it keeps for each ranker between batches. This starts as zeros, and is checkpointed."""
    needs_repeats: bool = False
    """Whether it judges only queries that came before. A stream with none is spared its memory."""
    always_from: float | None = None
    """If surely more than this share of a ranker's lists have it, no past is needed."""
    uses_past: bool = True
    """Whether it is news that more lists have it than before."""
    sets_apart: bool = True
    """Whether the lists that it spoils share few items with their peers'."""
    counts_repeats: bool = False
    """Whether each request of a burst of one query is evidence."""


SYMPTOMS: dict[str, Symptom] = {}
"""The symptoms by name. Import it from `symptoms`, which fills it."""


def register(symptom: Symptom) -> None:
    """Have every stream look for this symptom. Call it before making an `Aggregator`."""
    SYMPTOMS[symptom.name] = symptom


def record(**fields: Any) -> np.dtype[np.void]:
    """Return a type for `Symptom.memory`. Each field is a NumPy type, or a type with a shape."""
    return np.dtype(list(fields.items()), align=True)


def records_of(kind: np.dtype[np.void]) -> Any:
    """Return the annotation with which a kernel takes an array of these records."""
    return Annotated[Records, numba.from_dtype(kind)[::1]]
