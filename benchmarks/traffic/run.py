"""One run of the benchmark: its options, and how its parts draw cases and print figures."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.traffic.collection import CACHE, PAGE, load
from benchmarks.traffic.hybrid.cases import Source
from benchmarks.traffic.pools import small_pools
from ulara.schemas.settings import Settings

_WITHOUT_SMALL_POOLS = "mq2008-agg"
"""Its rankers lack most topics, so a small pool of them would often have no lists."""


@dataclass
class Run:
    folder: Path
    names: list[str]
    new_driver: Callable
    seed: int = 0
    chosen: list[int] | None = None
    is_verbose: bool = False
    healthy_requests: int = 1_000_000
    only: list[str] = field(default_factory=list)
    cache: Path = CACHE
    missed: list[str] = field(default_factory=list)

    @property
    def source(self):
        return Source(self.folder, self.seed, self.cache)

    def includes(self, case):
        """Whether the case's name has every text that was asked for."""
        return all(text in str(case) for text in self.only)

    def collections(self, *, deep=False):
        names = [name for name in self.names if deep or name != _WITHOUT_SMALL_POOLS]
        return [load(self.folder / name, self.cache) for name in names]

    def small_pools(self):
        """Every collection's small pools, which are the same in each part."""
        for collection in self.collections():
            yield from small_pools(collection, self.rng(collection.name))

    def driver(self, **settings):
        """A new stream with default settings, which emits one page."""
        return self.new_driver(Settings(**{"top": PAGE} | settings))

    def rng(self, *purpose):
        """A generator that does not depend on which other cases are run."""
        return np.random.default_rng((self.seed, zlib.crc32(repr(purpose).encode())))

    def cases(self, cases):
        """The cases that were asked for, each with its number."""
        return [each for each in enumerate(cases) if not self.chosen or each[0] in self.chosen]

    def detail(self, number, *facts, alerts=()):
        """Describe one case, if that was asked for. A chosen case shows its alerts in full."""
        if self.is_verbose or self.chosen:
            print(f"  case {number}:", "; ".join(map(str, facts)), flush=True)
            for alert in alerts:
                evidence = alert.evidence if self.chosen else alert.evidence.get("symptom") or ""
                print(f"    request {alert.request_id}: {alert.ranker} {alert.kind}", evidence)

    def figure(self, name, value, form="+.1%", *, least=None, most=None):
        """Print a figure, beside its bar if it has one."""
        verdict = ""
        if least is not None or most is not None:
            holds = value >= least if most is None else value <= most
            bar = f"at least {least:{form}}" if most is None else f"at most {most:{form}}"
            verdict = f"{bar:<18}{'ok' if holds else 'MISSED'}"
            if not holds:
                self.missed.append(name)
        print(f"{name:<72}{format(value, form):>9}   {verdict}".rstrip(), flush=True)
