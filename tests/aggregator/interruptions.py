"""Stops a busy `Aggregator` at seeded random points, and checks what it leaves in its file.

`python -m tests.aggregator.interruptions 1000` does so a thousand times.
"""

import faulthandler
import logging
import random
import signal
import sys
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ulara import Aggregator
from ulara.engine.local import LocalEngine
from ulara.schemas.errors import StateError

WAYS = ("ctrl-c", "exit", "close", "exception", "failing step", "no file")
_HANG_SECONDS = 60


class InjectedError(Exception):
    pass


class Traffic:
    """Adds streams and rankers all the time, between all the other calls that change state."""

    def __init__(self, aggregator, rng, backup):
        self.aggregator, self._rng, self._backup = aggregator, rng, backup
        self.forgotten = []
        self.answered = 0
        self.is_stopped = False

    def run(self, requests=2000):
        """It ends by itself, since Python drops an exception that comes during a finalizer."""
        aggregator, rng = self.aggregator, self._rng
        for number in range(requests):
            if self.is_stopped:
                return
            stream = f"s{rng.randrange(1 + number // 3)}"
            lists = {f"r{each}": rng.sample(range(30), 8) for each in rng.sample(range(5), 3)}
            search = {"stream": stream, "query": f"<q{number}>", "context": {"shop": number % 2}}
            fused = aggregator.fuse(lists, **search, visitor=number % 7, learn=True)
            # A request that `close` interrupted is still answered, but comes too late to count.
            self.answered += not self.is_stopped
            self._follow_up(fused, lists, search)

    def _follow_up(self, fused, lists, search):
        aggregator, stream, (first, second, *_) = self.aggregator, fused.stream, fused.items
        match self._rng.randrange(20):
            case 0 | 1 | 2:
                labels = {first: 1, second: 0}
                aggregator.feedback(fused.request_id, judgments=labels, stream=stream)
            case 3 | 4 | 5:
                aggregator.feedback(fused.request_id, actions={second: "purchase"}, stream=stream)
            case 6 | 7:
                aggregator.health(stream)
            case 8:
                aggregator.set_method(self._rng.choice(["borda", None]), stream="s0")
            case 9 if stream in ("s1", "s2") and not aggregator.control(stream).experiment:
                aggregator.start_experiment(holdout=0.5, stream=stream)
            case 10:
                rankers = {name: lambda _, own=own: own for name, own in lists.items()}
                aggregator.probe(rankers, ["probe"], stream=stream)
            case 11:
                aggregator.forget(query=search["query"])
                self.forgotten.append(search["query"].encode())
            case 12:
                aggregator.backup(self._backup)


@contextmanager
def signalled(handler, seconds):
    """The timer counts CPU time, so the signal comes in the middle of work on any machine."""
    before = signal.signal(signal.SIGPROF, lambda *_: handler())
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@contextmanager
def raising(calls, error):
    """Raise in the given call of a function of ulara's, on this thread."""
    left = count(calls, -1)

    def trace(frame, *_):
        if frame.f_globals.get("__name__", "").startswith("ulara") and not next(left):
            raise error

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def interrupt(way, traffic, rng):
    def ctrl_c():
        raise KeyboardInterrupt

    def close():
        traffic.aggregator.close()
        traffic.is_stopped = True

    def fail_in_a_step():
        with suppress(InjectedError), raising(rng.randrange(4000), InjectedError):
            traffic.run()

    if way == "failing step":
        # Any thread but the main one takes its steps itself, so the error comes inside them.
        (thread := threading.Thread(target=fail_in_a_step)).start()
        thread.join()
    elif way == "exception":
        with suppress(KeyboardInterrupt), raising(rng.randrange(2000), KeyboardInterrupt):
            traffic.run()
    else:
        handler = {"exit": sys.exit, "close": close}.get(way, ctrl_c)
        handler = rng.choice([ctrl_c, close]) if way == "no file" else handler
        with (
            suppress(KeyboardInterrupt, SystemExit, StateError),
            signalled(handler, rng.uniform(0.0005, 0.03)),
        ):
            traffic.run()


def trial(seed, folder):
    """Returns the way, and what became of the requests that had been answered."""
    way, rng = WAYS[seed % len(WAYS)], random.Random(seed)
    path = None if way == "no file" else Path(folder, f"state-{seed}")
    backup = Path(folder, f"backup-{seed}")
    with Aggregator(state=path, max_streams=6) as aggregator:
        interrupt(way, traffic := Traffic(aggregator, rng, backup), rng)
    stored = path.read_bytes() if path and path.exists() else aggregator.export()
    assert not any(query in stored for query in traffic.forgotten), seed
    if backup.exists():
        LocalEngine(aggregator.settings, backup.read_bytes(), str(backup))
    with Aggregator(state=path, max_streams=6) if path else aggregator as after:
        counts = Counter(after.counts())
        Traffic(after, rng, backup).run(12)
        assert after.counts()["requests"] >= counts["requests"] + 12, seed
    is_whole = counts["requests"] >= traffic.answered
    assert way == "no file" or not counts["streams_set_aside"], seed
    assert way in ("no file", "failing step") or is_whole, seed
    return way, "nothing lost" if is_whole else "the latest requests lost"


def run(trials):
    Aggregator()
    with tempfile.TemporaryDirectory() as folder:
        outcomes = Counter()
        for seed in range(trials):
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            outcomes[trial(seed, folder)] += 1
        faulthandler.cancel_dump_traceback_later()
    return outcomes


if __name__ == "__main__":
    logging.getLogger("ulara").setLevel(logging.ERROR)
    for (way, outcome), times in sorted(run(int(sys.argv[1])).items()):
        print(f"{way}: {outcome}: {times}")
