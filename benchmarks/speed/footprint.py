"""What it costs to embed the library at all: start-up, memory and disk, against ranx.

Private memory is read from /proc, so it needs Linux.
"""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.speed.commands import RANX_JOBS, run
from benchmarks.speed.timing import Row

_ROOT = Path(__file__).parents[2]
_OURS = """
import ulara
aggregator = ulara.Aggregator()
aggregator.fuse({"a": ["x"], "b": ["y", "x"]}, learn=True, query="q")
assert aggregator.counts()["requests"] == 1
"""
_PEER = f"import runpy; runpy.run_path({str(RANX_JOBS)!r})['first']()"
_ROUNDS = 3


def _costs(code: str) -> list[float]:
    """The least CPU seconds, peak memory and private memory. The first round fills the caches."""
    rounds = []
    for _ in range(_ROUNDS):
        cost = run(sys.executable, "-c", f"{code}\nprint(open('/proc/self/status').read())")
        private = int(re.search(r"RssAnon:\s*(\d+)", cost.output)[1]) / 1024
        rounds.append((cost.seconds, cost.megabytes, private))
    return list(map(min, zip(*rounds, strict=True)))


def _installed_files(requirements: Iterable[str], extras: Iterable[str] = ()) -> set[Path]:
    """The files of these packages, and of all that they require."""
    files = set()
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": name}) for name in ("", *extras)):
            package = distribution(each.name)
            files.update(path.locate() for path in package.files)
            files |= _installed_files(package.requires or (), each.extras)
    return files


def _megabytes(files: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in files if path.suffix != ".pyc") / 2**20


def footprint_rows() -> Iterator[Row]:
    cases = (("CPU time", "ms", 1000), ("peak memory", "MB", 1), ("private memory", "MB", 1))
    for (case, unit, scale), ours, peer in zip(cases, _costs(_OURS), _costs(_PEER), strict=True):
        yield Row("A process that fuses once", case, scale * ours, scale * peer, unit, None)
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]
    own = set(filter(Path.is_file, (_ROOT / "src").glob("**/*.*")))
    own = {path for path in own if "__pycache__" not in path.parts}
    sizes = own | _installed_files(project["dependencies"]), _installed_files(["ranx"])
    yield Row("An installation", "files, without bytecode", *map(_megabytes, sizes), "MB", None)
