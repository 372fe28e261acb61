"""Running a comparison: one pass, or three when a fault is injected."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import fmean

from msgspec.structs import asdict

from ulara.engine.local import LocalEngine
from ulara.feedback.joiner import identity_of
from ulara.judge.judge import Judge
from ulara.replay import faults
from ulara.replay.compare.decision import decide
from ulara.replay.compare.observation import Observation, shared
from ulara.replay.compare.report import (
    BASELINE,
    Decision,
    FaultReport,
    Measuring,
    Report,
    StreamReport,
    TopicCounts,
)
from ulara.replay.compare.scoring import changes, stream_report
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
    measuring: Measuring = field(default_factory=Measuring)
    query_texts: Mapping[str, str] = field(default_factory=dict)
    """By request id, for the queries that the report lists."""
    judge: Judge | None = None
    """Its scores teach the methods that learn. It is not used with a fault."""


def compare(
    entries: Entries, settings: Settings, question: Question, on_bad_line: OnBadLine = refuse
) -> Report:
    """A report on each stream. No method is scored on a query that it learned `qrels` of."""
    question = replace(question, methods=_specs(question, settings))
    settings = _neutral(settings)
    if question.learn_first:
        entries = _without_feedback_on(question.qrels, entries)
    run = _Pass(settings, question)
    intake, in_input = run.engine.partition.intake, set[tuple[str, str]]()
    entries = _noting_judged(question.qrels, entries, in_input)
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
        run.observe(entries, on_bad_line, question.judge)
        streams = {stream: run.report(stream) for stream in sorted(run.seen)}
    if not streams:
        raise InputError("there is no usable request in the input")
    if question.qrels and not any(report.judged_queries for report in streams.values()):
        raise InputError(
            "no request's id is a judged topic with a relevant item; "
            f"the judgments have topics like {next(iter(question.qrels))[:60]!r}"
        )
    counts = dict(sorted(intake.counts.items()))
    topics = _topic_counts(question, in_input, sum(each.requests for each in streams.values()))
    return Report(question.k, question.learn_first, streams, counts, question.measuring, topics)


def _noting_judged(qrels: Qrels, entries: Entries, found: set[tuple[str, str]]) -> Entries:
    """Pass the entries on, and add the stream and id of each request that has judgments."""
    for each in entries:
        if not isinstance(each, BadLine):
            message = each.message
            if message.request_id in qrels and not message.is_feedback:
                found.add((message.stream, message.request_id))
        yield each


def _topic_counts(question: Question, judged: set[tuple[str, str]], requests: int) -> TopicCounts:
    if not question.qrels:
        return TopicCounts()
    topics, measuring = {topic for _, topic in judged}, question.measuring
    scored = sum(
        measuring.as_trec_eval
        or max(question.qrels[topic].values(), default=0) >= measuring.relevance_level
        for topic in topics
    )
    absent = len(question.qrels) - len(topics)
    return TopicCounts(scored, absent, len(topics) - scored, max(0, requests - len(judged)))


def _without_feedback_on(qrels: Qrels, entries: Entries) -> Entries:
    """Drop feedback on judged topics, which learning first would show to their own rankings."""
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
    """Settings under which fixed weights reach only the methods that ask for them."""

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
        how = {"k": question.k, **asdict(question.measuring)}
        self._evaluator = cache(
            lambda identity: Evaluator(question.qrels, identity=identity, **how)
        )
        self.seen: dict[str, Observation] = {}
        self.heads: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """The first k items by method and request, kept only if a fault is to be injected."""

    def observe(
        self, entries: Entries, on_bad_line: OnBadLine = refuse, judge: Judge | None = None
    ) -> "_Pass":
        replayer = Replayer(self._settings, self.engine, judge=judge, on_bad_line=on_bad_line)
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

    def report(self, stream: str, decision: Decision | None = None) -> StreamReport:
        seen, question, planner = self.seen[stream], self._question, self.engine.planner
        if seen.evaluator and len(seen.judged) > 1:
            folds = CrossValidation(stream, seen.judged, question.qrels, self._settings, planner)
            for method in filter(is_trained, question.methods):
                for topic, items in folds.rankings(method, seen.evaluator.depth).items():
                    seen.score(method, topic, items)
        report = stream_report(stream, seen, planner, learn_first=question.learn_first)
        report.decision = decision or decide(stream, report, self._settings, question.k)
        if found := changes(report, seen, question.k):
            for query in (*found.gained, *found.lost, *found.changed):
                query.text = question.query_texts.get(query.request_id, query.text)
        report.changes = found
        return report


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
    report = broken.report(stream, before.decision)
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
