"""A stream's report as tables of text, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from ulara.replay.compare.decision import deciding_measures
from ulara.replay.compare.report import FaultReport, Quality, StreamReport
from ulara.replay.compare.trained import is_trained
from ulara.replay.compare.wording import LEVEL, change, measure_name, number, p_value


class Table(NamedTuple):
    """Rows of text, and a sentence on how to read them."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str


def fault_notice(report: StreamReport) -> str:
    """Return what a reader must know first of a report with an injected fault."""
    assert report.fault
    broken, rankers = len(report.fault.broken), len(report.rankers)
    what = {
        "random": f"{broken} of the {rankers} rankers were made to return random items",
        "off-topic": f"{broken} of the {rankers} rankers were made to return off-topic items",
        "copies": f"{broken} copies of one ranker were added",
    }[report.fault.kind]
    return (
        f"Rankers were broken on purpose (--fault {report.fault.kind}): {what}. The tables show "
        "what that would cost. Only the decision is of your lists as they are."
    )


def tables(report: StreamReport, k: int) -> list[Table]:
    """Quality if there are judgments, then the methods' differences and the rankers' health."""
    found = []
    methods = {name: each.quality for name, each in report.methods.items() if each.quality}
    if methods and report.found_relevant:
        rankers = {name: each.quality for name, each in report.rankers.items() if each.quality}
        base = {each: methods[report.baseline].means[each] for each in deciding_measures(k)}
        note = (
            f"* differs from the baseline, {report.baseline}, at p < {LEVEL}, by a paired t-test "
            "with Holm's correction over the rows. Each Δ and its p are against the baseline."
        )
        trained = ", ".join(filter(is_trained, methods))
        more = f" Trained on other queries' judgments: {trained}." if trained else ""
        found += [
            _quality(
                f"Methods (judged queries: {report.judged_queries:,})", methods, base, note + more
            ),
            _quality("Each ranker alone", rankers, base, note),
        ]
    found += [table for table in (_differences(report, k), _rankers(report)) if table.rows]
    if report.fault:
        found = [each._replace(title=f"{each.title}, with the fault") for each in found]
        found.insert(0, _cost(report.fault, methods if report.found_relevant else {}, k))
    return found


def _quality(
    title: str, by_name: Mapping[str, Quality], baseline: Mapping[str, float], note: str
) -> Table:
    rows = []
    for name, quality in sorted(by_name.items(), key=lambda pair: -pair[1].means["map"]):
        p_values = {key: test.corrected_p_value for key, test in quality.against_baseline.items()}
        cells = [
            f"{'*' if p_values.get(measure, 1) < LEVEL else ''}{mean:.4f}"
            for measure, mean in quality.means.items()
        ]
        for measure, base in baseline.items():
            gain = change(quality.means[measure], base)
            cells += [gain, p_value(p_values[measure])] if p_values else ["–", "–"]
        rows.append([name, *cells])
    header = ["", *map(measure_name, next(iter(by_name.values())).means)]
    header += [cell for measure in baseline for cell in (f"Δ{measure_name(measure)}", "p")]
    return Table(title, header, rows, note)


def _differences(report: StreamReport, k: int) -> Table:
    rows = [
        [name, number(each.overlap_with_baseline, ".0%"), number(each.same_first_item, ".0%")]
        for name, each in report.methods.items()
        if name != report.baseline and each.overlap_with_baseline is not None
    ]
    return Table(
        f"How the methods differ (requests: {report.requests:,})",
        ["", f"Top {k} shared with the baseline", "Same first item"],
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
                number(ranker.agreement, "z.2f"),
                f"{ranker.answer_rate:.0%}",
                number(ranker.mean_length, ",.0f"),
                f"{closest} {overlapping[closest]:.2f}" if closest else "no overlap",
            ]
        )
    note = (
        "Weight is the default method's, at the end. Agreement is with the others' order, and "
        "about 0 for a random list. An empty list is no answer. Overlap is in the items near the "
        "top, whatever their order; none usually means that ids do not match."
    )
    header = ["", "Weight", "Agreement", "Answered", "Items", "Most overlap"]
    return Table("Rankers", header, rows, note)


def _cost(fault: FaultReport, methods: Mapping[str, Quality], k: int) -> Table:
    header = ["", f"Top {k} kept"]
    rows = {name: [name, f"{kept:.0%}"] for name, kept in fault.overlap_with_clean.items()}
    note = f"Faulty: {', '.join(fault.broken)}. All else is measured with the fault in place."
    if methods:
        healthy = fault.healthy_baseline_means["map"]
        header += ["Clean MAP", "Faulty MAP", "Change", "vs healthy"]
        note = f"The baseline on the healthy rankers alone has MAP {healthy:.4f}. {note}"
        for name, row in rows.items():
            clean, now = fault.clean_means[name]["map"], methods[name].means["map"]
            row += [f"{clean:.4f}", f"{now:.4f}", change(now, clean), change(now, healthy)]
    return Table(f"Cost of the injected fault: {fault.kind}", header, list(rows.values()), note)
