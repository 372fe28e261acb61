"""Switch or stay: what a comparison means for someone who fuses with its baseline today."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ulara.replay.compare.clicks import on_clicks
from ulara.replay.compare.report import Decision, Quality, StreamReport
from ulara.replay.compare.trained import is_trained
from ulara.replay.compare.wording import LEVEL, change, listed, measure_name, p_value, title
from ulara.replay.evaluation import Comparison, confidence_interval, significance
from ulara.schemas.settings import DEFAULT_METHOD


def deciding_measures(k: int) -> tuple[str, str]:
    """The measures on which a decision rests."""
    return "map", f"ndcg@{k}"


def decide(report: StreamReport, deployable: Collection[str], k: int) -> Decision:
    """Advise only a method that a deployment can run, on a gain that the table marks as real."""
    methods = {name: each.quality for name, each in report.methods.items() if each.quality}
    current = report.baseline
    if not methods:
        return on_clicks(report, report.clicks) if report.clicks else _without_judgments(report, k)
    if not report.found_relevant:
        reason = "No ranker returned a relevant item, so every method scores 0."
        advice = "Check that the judgments spell ids as the rankers do."
        headline = "No decision: the judgments match no result."
        return Decision("undecided", headline, [reason, advice], None, current)

    field = _Field(methods, current, deployable, deciding_measures(k))
    if winner := field.winner():
        reasons = [field.gains(winner), field.support(winner), *field.passed_over(winner)]
        return Decision("switch", f"Switch to {title(winner)}.", reasons, winner, current)
    rival = DEFAULT_METHOD if DEFAULT_METHOD in field.rivals else field.best(field.rivals)
    reasons = [*([field.gains(rival)] if rival else []), *field.passed_over(current)]
    if rival and field.is_clear(field.tests(rival), sign=-1):
        why = f"it is better than {title(rival)}"
    else:
        why = "no gain is clear"
        if any(field.is_ahead(name) for name in field.rivals):
            reasons.append(f"More judged queries than {report.judged_queries:,} may show a gain.")
    return Decision("stay", f"Stay with {title(current)}: {why}.", reasons, rival, current)


def _without_judgments(report: StreamReport, k: int) -> Decision:
    others = [name for name in report.methods if name != report.baseline]
    candidate = DEFAULT_METHOD if DEFAULT_METHOD in others else next(iter(others), None)
    reasons = ["Give --qrels FILE to measure quality."]
    if candidate and (kept := report.methods[candidate].overlap_with_baseline) is not None:
        reasons.insert(0, f"Of the baseline's top {k}, {title(candidate)} keeps {kept:.0%}.")
    headline = "No decision: without judgments, no method can be called better than another."
    return Decision("undecided", headline, reasons, candidate, report.baseline)


class _Field:
    """The methods of one stream, with the tests against the baseline that its table shows."""

    def __init__(
        self,
        methods: Mapping[str, Quality],
        baseline: str,
        deployable: Collection[str],
        measures: tuple[str, ...],
    ) -> None:
        self._methods, self._baseline, self._measures = methods, baseline, measures
        self.rivals = [name for name in methods if name != baseline and name in deployable]

    def tests(self, name: str) -> dict[str, Comparison]:
        return {each: self._methods[name].against_baseline[each] for each in self._measures}

    def is_ahead(self, name: str) -> bool:
        """Whether it beats the baseline on every measure, be it by chance."""
        return all(each.difference > 0 for each in self.tests(name).values())

    @staticmethod
    def is_clear(tests: Mapping[str, Comparison], sign: int = 1) -> bool:
        """Whether one measure gains more than chance would explain, and none loses.

        The tests are two-sided, so over two measures a false gain is no more likely than `LEVEL`.
        """
        return all(sign * each.difference >= 0 for each in tests.values()) and any(
            each.corrected_p_value < LEVEL for each in tests.values()
        )

    def best(self, names: Collection[str]) -> str | None:
        return max(names, key=lambda name: self._methods[name].means["map"], default=None)

    def winner(self) -> str | None:
        """The best that clearly gains. If the default is among those, it must be clearly beaten."""
        gaining = [name for name in self.rivals if self.is_clear(self.tests(name))]
        if DEFAULT_METHOD not in gaining:
            return self.best(gaining)
        ahead = [name for name in gaining if self.is_clear(self._between(name, DEFAULT_METHOD))]
        return self.best(ahead) or DEFAULT_METHOD

    def _between(self, name: str, other: str) -> dict[str, Comparison]:
        own, base = self._methods[name].by_query, self._methods[other].by_query
        return {each: significance(base[each], {name: own[each]})[name] for each in self._measures}

    def gains(self, name: str) -> str:
        own, base, parts = self._methods[name], self._methods[self._baseline], []
        for measure in self._measures:
            mean, before = own.means[measure], base.means[measure]
            text = f"{measure_name(measure)} {change(mean, before)} ({before:.4f} to {mean:.4f}"
            ends = confidence_interval(base.by_query[measure], own.by_query[measure])
            if ends and before:
                low, high = (change(before + end, before) for end in ends)
                text += f"; 95% interval {low} to {high}"
            parts.append(f"{text})")
        last = self._measures[-1]
        test = self.tests(name)[last]
        return (
            f"Against the baseline, {title(name)} gives {' and '.join(parts)}. By "
            f"{measure_name(last)}, queries that gain: {test.wins:,}; that lose: {test.losses:,}."
        )

    def support(self, name: str) -> str:
        """Which of the table's tests the advice rests on."""
        by_verdict = defaultdict(list)
        for measure, test in self.tests(name).items():
            p = test.corrected_p_value
            by_verdict[p < LEVEL].append(f"{measure_name(measure)} (p {p_value(p, '= ')})")
        text = f"The gain in {' and in '.join(by_verdict[True])} is more than chance would explain."
        if by_verdict[False]:
            text += f" That in {by_verdict[False][0]} could be chance."
        if is_trained(name):
            text += " Each query was scored without its own judgments."
        return text

    def passed_over(self, chosen: str) -> list[str]:
        """Why each method that scores higher than the chosen one is not advised."""
        by_cause, least = defaultdict(list), self._methods[chosen].means
        for name, quality in self._methods.items():
            if any(quality.means[each] > least[each] for each in self._measures):
                by_cause[self._cause(name, chosen)].append(name)
        return [
            f"{listed(names)} {'scores' if len(names) == 1 else 'score'} higher, but {cause}."
            for cause, names in by_cause.items()
        ]

    def _cause(self, name: str, chosen: str) -> str:
        if name not in self.rivals:
            return "cannot be deployed"
        own, least = self._methods[name].means, self._methods[chosen].means
        if lower := [each for each in self._measures if own[each] < least[each]]:
            return f"only on one measure, and lower on {measure_name(lower[0])}"
        if not self.is_clear(self.tests(name)):
            return "the gain over the baseline could be chance, given how many methods were tried"
        return "the lead could be chance, and the default also guards against a ranker that breaks"
