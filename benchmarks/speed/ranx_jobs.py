"""The same jobs in ranx. Run as a script, so that nothing of ours is imported."""

import json
import sys
import warnings
from pathlib import Path

from ranx import Qrels, Run, compare, fuse

_METHODS = {"rrf": None, "sum": "min-max", "mnz": "min-max", "isr": None, "bordafuse": None}


def _runs(folder: str) -> list[Run]:
    return [Run.from_file(str(path), kind="trec") for path in sorted(Path(folder).iterdir())]


def first() -> None:
    runs = [Run({"q": {"x": 1.0}}), Run({"q": {"y": 2.0, "x": 1.0}})]
    print(list(fuse(runs, norm=None, method="rrf")["q"]))


def fuse_runs(folder: str, output: str) -> None:
    fuse(_runs(folder), norm=None, method="rrf").save(output, kind="trec")


def compare_methods(folder: str, qrels: str) -> None:
    runs = _runs(folder)
    fused = [fuse(runs, norm=norm, method=method) for method, norm in _METHODS.items()]
    measures = ["map@1000", "ndcg@10", "precision@10", "recall@1000", "mrr"]
    report = compare(Qrels.from_file(qrels, kind="trec"), fused, measures, make_comparable=True)
    print(json.dumps(report.to_dict(), default=float))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"first": first, "fuse": fuse_runs, "compare": compare_methods}[sys.argv[1]](*sys.argv[2:])
