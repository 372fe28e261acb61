"""Running a comparison: one pass, or three when a fault is injected."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import fmean

from ulara.engine.local import LocalEngine
from ulara.feedback.joiner import identity_of
from ulara.replay import faults
from ulara.replay.compare.observation import Observation, shared
from ulara.replay.compare.report import BASELINE, FaultReport, Report, StreamReport
from ulara.replay.compare.scoring import stream_report
from ulara.replay.compare.trained import (
    FOLDS,
    TRAINED_METHODS,
    CrossValidation,
    is_trained,
    settings_of,
)
from ulara.replay.evaluation import Evaluator, Qrels, by_measure, means
from ulara.replay.inputs import BadLine
from ulara.replay.replayer import Replayer
from ulara.replay.timeline import Entries, OnBadLine, as_entries, refuse, steps
from ulara.schemas.errors import InputError, SettingsError
from ulara.schemas.messages import Message
from ulara.schemas.settings import DEFAULT_METHOD, Settings

USUAL_METHODS = (DEFAULT_METHOD, BASELINE, "combsum", "combmnz", "borda", "ulara-add", "ulara-exp")
_FIXED = f"{BASELINE}:weights=fixed"


@dataclass(frozen=True)
class Question:
    """What to compare, and how. RRF is always among the methods."""

    methods: Sequence[str] = ()
    qrels: Qrels = field(default_factory=dict)
    k: int = 10
    learn_first: bool = False
    fault: faults.Fault | None = None
    seed: int = 0


def compare(
    entries: Entries, settings: Settings, question: Question, on_bad_line: OnBadLine = refuse
) -> Report:
    """A report on each stream. No method is scored on a query that it learned `qrels` of."""
    question = replace(question, methods=_specs(question, settings))
    settings = _neutral(settings)
    if question.learn_first:
        entries = _without_feedback_on(question.qrels, entries)
    run = _Pass(settings, question)
    intake = run.engine.partition.intake
    if question.fault:
        messages: dict[str, list[Message]] = defaultdict(list)
        for step in steps(entries, intake, on_bad_line):
            messages[step.group.stream] += step.group.messages
        streams = {
            stream: _with_fault(stream, own, settings, question, question.fault)
            for stream, own in sorted(messages.items())
            if not all(message.is_feedback for message in own)
        }
    else:
        run.observe(entries, on_bad_line)
        streams = {stream: run.report(stream) for stream in sorted(run.seen)}
    if not streams:
        raise InputError("there is no usable request in the input")
    if question.qrels and not any(report.judged_queries for report in streams.values()):
        raise InputError(
            "no request's id is a judged topic with a relevant item; "
            f"the judgments have topics like {next(iter(question.qrels))[:60]!r}"
        )
    return Report(question.k, question.learn_first, streams, dict(sorted(intake.counts.items())))


def _without_feedback_on(qrels: Qrels, entries: Entries) -> Entries:
    """Learned first, the log's own labels would reach the requests that they are on."""
    return (
        each
        for each in entries
        if isinstance(each, BadLine)
        or not (each.message.is_feedback and each.message.request_id in qrels)
    )


def _specs(question: Question, settings: Settings) -> list[str]:
    own = () if settings.fixed_weights else (settings.method,)
    usual = [*own, *USUAL_METHODS, *(TRAINED_METHODS if len(question.qrels) >= FOLDS else ())]
    specs = [spec.replace(" ", "").lower() for spec in question.methods or usual]
    for spec in filter(is_trained, specs):
        settings_of(spec)
        if len(question.qrels) < 2:
            raise SettingsError(f"method {spec} needs --qrels with at least two topics")
    if settings.fixed_weights and not any("weights=fixed" in spec for spec in specs):
        specs.append(_FIXED)
    return list(dict.fromkeys([*specs, BASELINE]))


def _neutral(settings: Settings) -> Settings:
    """Fixed weights then reach only the methods that ask for them, and never the baseline."""

    def method(fixed_weights: object) -> dict[str, str]:
        return {"method": _FIXED if fixed_weights else BASELINE}

    streams = {
        name: own.model_copy(update=method(settings.of(name).fixed_weights))
        for name, own in settings.streams.items()
    }
    return settings.model_copy(update={**method(settings.fixed_weights), "streams": streams})


class _Pass:
    """A fresh engine, and what is seen as it runs through a log."""

    def __init__(self, settings: Settings, question: Question) -> None:
        self._settings, self._question = settings, question
        self.engine = LocalEngine(settings)
        self.untrained = [method for method in question.methods if not is_trained(method)]
        for method in self.untrained:
            self.engine.planner.plan_for("", method)
        qrels = question.qrels
        self._evaluator = cache(lambda identity: Evaluator(qrels, k=question.k, identity=identity))
        self.seen: dict[str, Observation] = {}
        self.heads: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """By method and request, if a fault is to be injected."""

    def observe(self, entries: Entries, on_bad_line: OnBadLine = refuse) -> "_Pass":
        replayer = Replayer(self._settings, self.engine, on_bad_line=on_bad_line)
        for group in replayer.requests(entries, learn_first=self._question.learn_first):
            heads = self._observation(group.stream).add(group, self.engine.planner)
            if self._question.fault:
                names = [message.request_id for message in group.messages]
                for method, own in heads.items():
                    self.heads[method].update(zip(names, own, strict=True))
        return self

    def _observation(self, stream: str) -> Observation:
        if stream not in self.seen:
            identity, question = identity_of(self._settings, stream), self._question
            evaluator = self._evaluator(identity) if question.qrels else None
            self.seen[stream] = Observation(self.untrained, evaluator, question.k)
        return self.seen[stream]

    def report(self, stream: str) -> StreamReport:
        seen, question, planner = self.seen[stream], self._question, self.engine.planner
        if len(seen.judged) > 1:
            folds = CrossValidation(stream, seen.judged, question.qrels, self._settings, planner)
            for method in filter(is_trained, question.methods):
                for topic, items in folds.rankings(method, question.k).items():
                    seen.score(method, topic, items)
        return stream_report(stream, seen, planner, learn_first=question.learn_first)


def _with_fault(
    stream: str,
    messages: list[Message],
    settings: Settings,
    question: Question,
    fault: faults.Fault,
) -> StreamReport:
    def run(own: Iterable[Message], methods: Sequence[str] = question.methods) -> _Pass:
        entries = as_entries(own, f"the fault {fault}")
        return _Pass(settings, replace(question, methods=methods)).observe(entries)

    clean = run(messages)
    before = clean.report(stream)
    quality = {name: r.quality.means["map"] for name, r in before.rankers.items() if r.quality}
    faulty = faults.inject(messages, fault, seed=question.seed, quality=quality or None)
    broken = run(faulty.messages)
    healthy_means = {}
    if before.judged_queries:
        healthy = run(faults.only(messages, faulty.healthy), [BASELINE]).seen[stream]
        for topic in clean.seen[stream].judged.keys() - healthy.judged.keys():
            healthy.score(BASELINE, topic, [])
        healthy_means = means(by_measure(healthy.scores[BASELINE]))
    report = broken.report(stream)
    report.fault = FaultReport(
        fault,
        faulty.broken,
        {
            method: fmean(shared(head, clean.heads[method][name]) for name, head in heads.items())
            for method, heads in broken.heads.items()
        },
        {name: method.quality.means for name, method in before.methods.items() if method.quality},
        healthy_means,
    )
    return report
