"""A stream's report as tables of text, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from ulara.replay.compare.report import BASELINE, FaultReport, Quality, StreamReport
from ulara.replay.compare.trained import is_trained

_LEVEL = 0.05
_MEASURES = {"map": "MAP", "ndcg": "nDCG", "p": "P", "recall": "Recall", "mrr": "MRR"}


class Table(NamedTuple):
    """Rows of text, and a sentence on how to read them."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str


def verdict(report: StreamReport) -> str:
    """The answer in a sentence: which method did best, and whether that may be chance."""
    methods = {name: each.quality for name, each in report.methods.items() if each.quality}
    if not methods:
        return "Without judgments (--qrels), no method can be called better than another."
    best = max(methods, key=lambda name: (methods[name].means["map"], name == BASELINE))
    if best == BASELINE:
        return "No method has a higher MAP than RRF."
    gain = _change(methods[best].means["map"], methods[BASELINE].means["map"])
    is_sure = methods[best].against_baseline["map"].corrected_p_value < _LEVEL
    needs = ", which needs judgments," if is_trained(best) else ""
    chance = "more than chance would explain" if is_sure else "which may be chance"
    return f"{best}{needs} has the highest MAP: {gain} against RRF, {chance}."


def tables(report: StreamReport, k: int) -> list[Table]:
    """Quality if there are judgments, then the methods' differences and the rankers' health."""
    found = []
    methods = {name: each.quality for name, each in report.methods.items() if each.quality}
    if methods:
        rankers = {name: each.quality for name, each in report.rankers.items() if each.quality}
        baseline = methods[BASELINE].means["map"]
        found += [
            _quality(f"Methods (judged queries: {report.judged_queries:,})", methods, baseline),
            _quality("Each ranker alone", rankers, baseline),
        ]
    found += [table for table in (_differences(report, k), _rankers(report)) if table.rows]
    if report.fault:
        found.insert(0, _cost(report.fault, methods, k))
    return found


def _number(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def _change(value: float, base: float) -> str:
    return _number(value / base - 1 if base else None, "+.1%")


def _quality(title: str, by_name: Mapping[str, Quality], baseline: float) -> Table:
    rows = []
    for name, quality in sorted(by_name.items(), key=lambda pair: -pair[1].means["map"]):
        p_values = {key: test.corrected_p_value for key, test in quality.against_baseline.items()}
        cells = [
            f"{'*' if p_values.get(measure, 1) < _LEVEL else ''}{mean:.4f}"
            for measure, mean in quality.means.items()
        ]
        change = _change(quality.means["map"], baseline) if p_values else "–"
        rows.append(
            [name, *cells, change, _number(p_values.get("map"), ".3f").replace("0.000", "<0.001")]
        )
    measures = [key.partition("@") for key in next(iter(by_name.values())).means]
    header = ["", *(f"{_MEASURES[name]}{at}{k}" for name, at, k in measures), "ΔMAP", "p"]
    note = (
        f"* differs from RRF at p < {_LEVEL}, by a paired t-test with Holm's correction over the "
        "rows. ΔMAP and p are against RRF."
    )
    return Table(title, header, rows, note)


def _differences(report: StreamReport, k: int) -> Table:
    rows = [
        [name, _number(each.overlap_with_baseline, ".0%"), _number(each.same_first_item, ".0%")]
        for name, each in report.methods.items()
        if name != BASELINE and each.overlap_with_baseline is not None
    ]
    return Table(
        f"How the methods differ (requests: {report.requests:,})",
        ["", f"Top {k} shared with RRF", "Same first item"],
        rows,
        "A difference is not a gain.",
    )


def _rankers(report: StreamReport) -> Table:
    rows = []
    for name, ranker in sorted(report.rankers.items(), key=lambda pair: -pair[1].weight):
        overlapping = {other: overlap for other, overlap in ranker.overlaps.items() if overlap}
        closest = max(overlapping, key=overlapping.__getitem__, default=None)
        rows.append(
            [
                name,
                f"{ranker.weight:.3f}",
                _number(ranker.agreement, "z.2f"),
                f"{ranker.answer_rate:.0%}",
                _number(ranker.mean_length, ",.0f"),
                f"{closest} {overlapping[closest]:.2f}" if closest else "no overlap",
            ]
        )
    note = (
        "Weight is the default method's, at the end. Agreement is with the others' order, and "
        "about 0 for a random list. No overlap usually means that ids do not match."
    )
    header = ["", "Weight", "Agreement", "Answered", "Items", "Most like"]
    return Table("Rankers", header, rows, note)


def _cost(fault: FaultReport, methods: Mapping[str, Quality], k: int) -> Table:
    header = ["", f"Top {k} kept"]
    rows = {name: [name, f"{kept:.0%}"] for name, kept in fault.overlap_with_clean.items()}
    note = f"Faulty: {', '.join(fault.broken)}. All else is measured with the fault in place."
    if methods:
        healthy = fault.healthy_baseline_means["map"]
        header += ["Clean MAP", "Faulty MAP", "Change", "vs healthy RRF"]
        note = f"RRF on the healthy rankers alone has MAP {healthy:.4f}. {note}"
        for name, row in rows.items():
            clean, now = fault.clean_means[name]["map"], methods[name].means["map"]
            row += [f"{clean:.4f}", f"{now:.4f}", _change(now, clean), _change(now, healthy)]
    return Table(f"Cost of the injected fault: {fault.kind}", header, list(rows.values()), note)
