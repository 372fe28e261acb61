"""Whole processes against ranx: replay, compare, and the wait for a first result."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.timing import Row

ULARA = [sys.executable, "-m", "ulara"]
RANX_JOBS = Path(__file__).with_name("ranx_jobs.py")
_RANX = [sys.executable, "-P", RANX_JOBS]
_METHODS = ["rrf", "combsum", "combmnz", "isr", "borda"]
_FIRST_FUSION = "import ulara; print(ulara.Aggregator().fuse({'a': ['x'], 'b': ['y', 'x']}).items)"
# A child's peak memory starts at its parent's, so the parent has to be a small process.
_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}", end="")
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    wait: float


def run(*command: object, cache: Path | None = None) -> Cost:
    """What a process costs. Numba keeps its cache in `cache`, if that is given."""
    variables = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    # Installed packages have their bytecode, so a checkout gets its own too.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    start, measured = time.monotonic(), [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    output = subprocess.check_output(measured, env=variables, text=True)
    output, _, usage = output.rpartition("\n")
    seconds, kilobytes = map(float, usage.split())
    return Cost(seconds, kilobytes / 1024, output, time.monotonic() - start)


def _warm(*command: object) -> Cost:
    """The cost of the quicker of two runs, since the first may have to compile."""
    return min(run(*command), run(*command))


@contextmanager
def _unzipped(collection: Path) -> Iterator[Path]:
    """A scratch folder of its runs, since ranx reads no gzipped ones."""
    with tempfile.TemporaryDirectory() as folder:
        (runs := Path(folder, "runs")).mkdir()
        for path in (collection / "runs").iterdir():
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                (runs / path.name.removesuffix(".gz")).write_bytes(file.read())
        yield runs


def start_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for case in ("the first run ever", "a later run"):
            ours = run(sys.executable, "-c", _FIRST_FUSION, cache=Path(cache))
            peer = run(*_RANX, "first", cache=Path(cache))
            if not ours.output == peer.output == "['x', 'y']\n":
                raise AssertionError("the first results differ")
            yield Row("Start to first result", case, ours.wait, peer.wait, "s", 5)


def replay_rows(collection: Path) -> Iterator[Row]:
    with _unzipped(collection) as runs:
        ours_file, peer_file = runs.with_name("ours.run"), runs.with_name("peer.run")
        ours = _warm(*ULARA, "replay", runs, "--output", ours_file)
        peer = _warm(*_RANX, "fuse", runs, peer_file)
        if len({len(each.read_text().splitlines()) for each in (ours_file, peer_file)}) > 1:
            raise AssertionError("the fused runs differ in length")
    yield Row("ulara replay", collection.name, ours.seconds, peer.seconds, "s", 5)
    yield Row("ulara replay, memory", collection.name, ours.megabytes, peer.megabytes, "MB", 2)


def compare_rows(collection: Path) -> Iterator[Row]:
    qrels = collection / "qrels.txt"
    methods = [f"--method={method}" for method in _METHODS]
    with _unzipped(collection) as runs:
        ours = _warm(*ULARA, "compare", runs, "--qrels", qrels, "--json", *methods)
        peer = _warm(*_RANX, "compare", runs, qrels)
    if not all(f'"{method}"' in ours.output for method in _METHODS):
        raise AssertionError("our comparison is incomplete")
    if len(json.loads(peer.output)["model_names"]) != len(_METHODS):
        raise AssertionError("ranx's comparison is incomplete")
    yield Row("ulara compare", collection.name, ours.seconds, peer.seconds, "s", 3)
