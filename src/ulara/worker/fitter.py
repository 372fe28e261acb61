"""Fitting the labels of all partitions, beside the learner's loop.

A stream's fit is a field of one partition's checkpoint, so only that partition's owner writes it.
It names the labels' revision that it saw, and one that is lost or out of date is simply made again.
"""

import heapq
import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from queue import SimpleQueue

from msgspec.structs import replace
from redis import RedisError
from xxhash import xxh3_64_intdigest

from ulara.engine.planner import Planner
from ulara.feedback.example import SOURCES, Example
from ulara.feedback.fitting import Fit, fit
from ulara.feedback.influence import present_time
from ulara.feedback.refit import LONGEST_WAIT_SECONDS, RefitPolicy
from ulara.feedback.training_set import MOST_EXAMPLES
from ulara.schemas.config import Config
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.stores.checkpoints import FIT
from ulara.stores.live import LiveState

_REST = 4
"""The fitter rests this many times a fit's CPU time, since the loop shares the interpreter."""

log = logging.getLogger(__name__)


def home_of(stream: str, partitions: int) -> int:
    """Return the partition whose owner fits a stream and reports its health."""
    return xxh3_64_intdigest(stream.encode()) % partitions


class Fits:
    """The fits in one partition's checkpoint. The fitter adds them, and the loop stores them."""

    def __init__(self, fields: Fields, on_change: Callable[[], None]) -> None:
        self.latest = {
            name.removeprefix(FIT): deserialise(value, Fit, name)
            for name, value in fields.items()
            if name.startswith(FIT)
        }
        self._on_change = on_change
        self._changed: SimpleQueue[tuple[str, bytes | None]] = SimpleQueue()

    def put(self, stream: str, fitted: Fit | None) -> None:
        """Replace a stream's fit, or with None delete it."""
        if fitted:
            self.latest[stream] = fitted
        else:
            del self.latest[stream]
        self._changed.put((FIT + stream, serialise(fitted) if fitted else None))
        self._on_change()

    def changes(self) -> Changes:
        """Return what was put since the last call."""
        return dict(self._changed.get() for _ in range(self._changed.qsize()))


class Fitter:
    """Runs one round at a time, in which it fits what is due of the streams that are ours."""

    def __init__(self, config: Config, live: LiveState) -> None:
        self._config, self._live = config, live
        self._planner = Planner(config, live.statistics)
        self._refits = RefitPolicy()
        self._sizes: dict[str, int] = {}
        """By stream, how many labelled requests its last fit read."""
        self._thread: threading.Thread | None = None
        self._hurry = threading.Event()
        self.counts = {"fitted": 0, "failed": 0}

    def start(self, owned: Mapping[int, Fits], partitions: int) -> None:
        """Begin a round on a thread, unless one is under way."""
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(
                target=self._try_round, args=[owned, partitions], name="fit", daemon=True
            )
            self._thread.start()

    def finish(self, owned: Mapping[int, Fits], partitions: int) -> None:
        """Fit every label now, due or not."""
        self._hurry.set()
        if self._thread:
            self._thread.join()
        self._round(owned, partitions)

    def _try_round(self, owned: Mapping[int, Fits], partitions: int) -> None:
        try:
            # The loop reports an outage, and the next round does the work.
            with suppress(RedisError):
                self._round(owned, partitions)
        except Exception as error:
            self._note_failure("the labels cannot be read", error)
            self._hurry.wait(LONGEST_WAIT_SECONDS)

    def _round(self, owned: Mapping[int, Fits], partitions: int) -> None:
        if (revisions := self._live.revisions(partitions)) is None:
            return
        self._refits.keep_only(revisions)
        self._sizes = {stream: size for stream, size in self._sizes.items() if stream in revisions}
        for partition, fits in owned.items():
            for stream in list(fits.latest):
                if stream not in revisions or home_of(stream, partitions) != partition:
                    fits.put(stream, None)
        for stream, revision in revisions.items():
            home = owned.get(home_of(stream, partitions))
            if home and self._is_due(stream, revision, home.latest.get(stream, Fit()).revision):
                started = time.thread_time()
                self._fit(stream, revision, home, partitions)
                self._hurry.wait(_REST * (time.thread_time() - started))

    def _is_due(self, stream: str, revision: int, fitted: int) -> bool:
        if revision == fitted:
            return False
        return self._hurry.is_set() or self._refits.consider(
            stream,
            size=self._sizes.get(stream, 0),
            changes=abs(revision - fitted),
            requests=self._planner.statistics(stream).queries,
            now=time.monotonic(),
        )

    def _fit(self, stream: str, revision: int, home: Fits, partitions: int) -> None:
        examples, statistics = self._newest(stream), self._planner.statistics(stream)
        prior, now = self._planner.unsupervised(stream), present_time(statistics.times)
        if self._live.revisions(partitions) is None:
            return  # Redis was wiped meanwhile, so these may be only some of the labels.
        self._sizes[stream], has_failed = len(examples), False
        try:
            fitted = fit([examples], prior, self._config, now, home.latest.get(stream))
            home.put(stream, replace(fitted, revision=revision))
            self.counts["fitted"] += 1
        except Exception as error:
            self._note_failure(f"the labels of stream {stream!r} cannot be fitted", error)
            has_failed = True
        self._refits.note_fit(stream, statistics.queries, time.monotonic(), has_failed=has_failed)

    def _newest(self, stream: str) -> list[Example]:
        """Return all that a fit can use, in memory that does not grow with the partitions."""
        kept: list[Example] = []
        for examples in self._live.samples(stream):
            both, kept = kept + examples, []
            for source in SOURCES:
                own = (each for each in both if each.source == source)
                kept += heapq.nlargest(MOST_EXAMPLES, own, key=attrgetter("time", "serial"))
        return kept

    def _note_failure(self, what: str, error: Exception) -> None:
        self.counts["failed"] += 1
        log.error("%s; the last fit stays in force", what, exc_info=error)
