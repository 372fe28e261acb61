"""Timing rivals in turns, so that the machine's moods fall on all of them."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One comparison. `ratio` is the peer's cost over ours, so higher is better."""

    interface: str
    case: str
    ours: float
    peer: float
    unit: str
    target: float | None

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def cpu_seconds(*rivals: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each rival's least CPU time over the rounds, on all the threads of this process."""
    best = [float("inf")] * len(rivals)
    for _ in range(rounds):
        for index, rival in enumerate(rivals):
            start = time.process_time()
            rival()
            best[index] = min(best[index], time.process_time() - start)
    return best
