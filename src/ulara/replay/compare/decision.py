"""Switch or stay: what a comparison means for someone who fuses with RRF today."""

import json
from collections.abc import Mapping

from ulara.replay.compare.report import BASELINE, Decision, Quality, StreamReport
from ulara.replay.compare.trained import TRAINED_DEFAULT, is_trained, settings_of
from ulara.replay.compare.wording import LEVEL, change, measure_name
from ulara.replay.evaluation import confidence_interval, significance
from ulara.schemas.messages import DEFAULT_STREAM
from ulara.schemas.settings import DEFAULT_METHOD, Settings, StreamSettings

_Qualities = Mapping[str, Quality]


def decide(stream: str, report: StreamReport, settings: Settings, k: int) -> Decision:
    """Recommend only a method that a deployment can run, and only on a gain that is not chance."""
    methods = {name: each.quality for name, each in report.methods.items() if each.quality}
    if not methods:
        return _without_judgments(report, k)
    if not report.found_relevant:
        reason = "No ranker returned a relevant item, so every method scores 0."
        advice = "Check that the judgments spell ids as the rankers do."
        return Decision(
            "undecided", "No decision: the judgments match no result.", [reason, advice]
        )

    def by_map(name: str) -> float:
        return methods[name].means["map"]

    fixed = [name for name in methods if name.startswith(BASELINE) and "weights=fixed" in name]
    current = max([BASELINE, *fixed], key=by_map)
    measures = ("map", f"ndcg@{k}")
    others = [name for name in methods if name != current and not is_trained(name)]
    winner = _winner(methods, current, others, measures)
    fallback = DEFAULT_METHOD if DEFAULT_METHOD in others else max(others, key=by_map, default=None)
    trained = [name for name in methods if name.partition(":")[0] == TRAINED_DEFAULT]
    winner = winner or max(_better(methods, current, trained, measures), key=by_map, default=None)

    shown = [winner, fallback, *trained[:1]]
    reasons = [_gains(name, methods, current, measures) for name in dict.fromkeys(shown) if name]
    if winner is None:
        is_worse = fallback and _better(methods, fallback, [current], measures)
        why = f"it is better than {_title(fallback or '')}" if is_worse else "no gain is clear"
        headline = f"Stay with {_title(current)}: {why}."
        if not is_worse:
            reasons.append(f"More judged queries than {report.judged_queries:,} may show one.")
    elif is_trained(winner):
        headline = f"Switch to {_title(DEFAULT_METHOD)}, and send it your judgments as feedback."
        reasons.append("`ulara replay INPUT --qrels FILE --save-state STATE` learns from them.")
    else:
        headline = f"Switch to {_title(winner)}."
    return Decision(
        "switch" if winner else "stay",
        headline,
        reasons,
        winner or fallback,
        current,
        _as_toml(stream, winner or current, settings),
    )


def _without_judgments(report: StreamReport, k: int) -> Decision:
    others = [name for name in report.methods if name != BASELINE]
    candidate = DEFAULT_METHOD if DEFAULT_METHOD in others else next(iter(others), None)
    reasons = ["Give --qrels FILE to measure quality."]
    if candidate and (kept := report.methods[candidate].overlap_with_baseline) is not None:
        reasons.insert(0, f"{_sentence_start(candidate)} keeps {kept:.0%} of RRF's top {k}.")
    headline = "No decision: without judgments, no method can be called better than another."
    return Decision("undecided", headline, reasons, candidate)


def _winner(
    methods: _Qualities, current: str, others: list[str], measures: tuple[str, ...]
) -> str | None:
    """The default if it beats the current method, unless another method beats it in turn.

    The default is named beforehand, so only the others' tests are corrected for their number.
    """
    if DEFAULT_METHOD in others and _better(methods, current, [DEFAULT_METHOD], measures):
        current, winner = DEFAULT_METHOD, DEFAULT_METHOD
    else:
        winner = None
    better = _better(methods, current, [name for name in others if name != current], measures)
    return max(better, key=lambda name: methods[name].means["map"], default=winner)


def _better(
    methods: _Qualities, current: str, names: list[str], measures: tuple[str, ...]
) -> list[str]:
    """The methods that gain more than chance would explain on one measure, and lose on none.

    The tests are two-sided, so over two measures a false gain is no more likely than `LEVEL`.
    """
    tests = [
        significance(
            methods[current].by_query[measure],
            {name: methods[name].by_query[measure] for name in names},
        )
        for measure in measures
    ]
    return [
        name
        for name in names
        if all(each[name].difference >= 0 for each in tests)
        and any(each[name].corrected_p_value < LEVEL for each in tests)
    ]


def _gains(name: str, methods: _Qualities, current: str, measures: tuple[str, ...]) -> str:
    own, base, parts = methods[name], methods[current], []
    for measure in measures:
        mean, base_mean = own.means[measure], base.means[measure]
        text = f"{measure_name(measure)} {change(mean, base_mean)} ({base_mean:.4f} to {mean:.4f}"
        ends = confidence_interval(base.by_query[measure], own.by_query[measure])
        if ends and base_mean:
            low, high = (change(base_mean + end, base_mean) for end in ends)
            text += f"; 95% interval {low} to {high}"
        parts.append(f"{text})")
    test = significance(base.by_query[measures[-1]], {name: own.by_query[measures[-1]]})[name]
    return (
        f"{_sentence_start(name)} against {_title(current)}: {' and '.join(parts)}. "
        f"By {measure_name(measures[-1])}, queries that gain: {test.wins:,}; that lose: "
        f"{test.losses:,}."
    )


def _title(method: str) -> str:
    if is_trained(method):
        return f"the default with your judgments as feedback ({method})"
    return {BASELINE: "RRF", DEFAULT_METHOD: f"the default ({method})"}.get(method, method)


def _sentence_start(method: str) -> str:
    title = _title(method)
    return f"The {title.removeprefix('the ')}" if title.startswith("the ") else title


def _as_toml(stream: str, method: str, settings: Settings) -> str:
    """A settings file under which a deployment fuses the stream as the method did here."""
    values = {"method": DEFAULT_METHOD if is_trained(method) else method}
    own = settings.of(stream).model_dump(
        include=set(StreamSettings.model_fields), exclude_defaults=True
    )
    own.pop("method", None)
    if "weights=fixed" not in method:
        own.pop("fixed_weights", None)
    # How labels are fitted is a setting of all streams, so it comes before a stream's own.
    fitting = settings_of(method) if is_trained(method) else {}
    lines = [f"{name} = {_toml(value)}" for name, value in fitting.items()]
    if stream != DEFAULT_STREAM:
        lines.append(f"[streams.{_toml(stream)}]")
    return "\n".join(lines + [f"{name} = {_toml(value)}" for name, value in (values | own).items()])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
