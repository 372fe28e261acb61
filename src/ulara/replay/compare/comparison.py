"""Running a comparison: one pass, or three when a fault is injected."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import fmean

from msgspec import structs

from ulara.controls.override_map import from_controls
from ulara.engine.local import LocalEngine
from ulara.feedback.joiner import identity_of
from ulara.fusion.methods import build
from ulara.judge.judge import Judge
from ulara.replay import faults
from ulara.replay.compare.baseline import (
    asked_for,
    baseline_of,
    described,
    has_fixed_weights,
    methods_for,
    neutral,
)
from ulara.replay.compare.clicks import ClickObservation
from ulara.replay.compare.decision import decide
from ulara.replay.compare.deployment import Conditions, setup
from ulara.replay.compare.faulty_rankers import faults_of
from ulara.replay.compare.observation import Observation, shared
from ulara.replay.compare.report import (
    FaultReport,
    Measuring,
    Report,
    StreamReport,
    TopicCounts,
)
from ulara.replay.compare.scoring import changes, stream_report
from ulara.replay.compare.trained import CrossValidation, deployable, is_trained
from ulara.replay.evaluation import Evaluator, Qrels, by_measure, means
from ulara.replay.inputs import BadLine
from ulara.replay.replayer import Replayer
from ulara.replay.timeline import Entries, OnBadLine, as_entries, refuse, steps
from ulara.schemas.controls import Control
from ulara.schemas.errors import InputError
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.messages import Alert, Message
from ulara.schemas.repair import decode_lists
from ulara.schemas.settings import DEFAULT_METHOD, Settings


@dataclass(frozen=True)
class Question:
    """What to compare, and how. The baseline and RRF are always among the methods."""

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
    input_arguments: Sequence[str] = ("INPUT",)
    """How `ulara replay` would be told to read the same requests, for a command in the advice."""
    qrels_arguments: Sequence[str] = ("--qrels", "FILE")

    @property
    def asks_judge(self) -> bool:
        """Whether the figures draw on the judge."""
        return bool(self.judge and not self.fault)


def compare(
    entries: Entries, settings: Settings, question: Question, on_bad_line: OnBadLine = refuse
) -> Report:
    """Return a report on each stream, against the method that its settings name, or else RRF.

    No method is scored on a query that it learned `qrels` of.
    """
    question = replace(question, methods=asked_for(question.methods, len(question.qrels)))
    if question.learn_first:
        entries = _without_feedback_on(question.qrels, entries)
    run = _Pass(settings, question)
    # With a fault the messages are read before the pass, whose intake would take them for repeats.
    intake = (LocalEngine(neutral(settings)) if question.fault else run.engine).partition.intake
    in_input = set[tuple[str, str]]()
    entries = _noting_known(question, entries, in_input)
    if question.fault:
        messages: dict[str, list[Message]] = defaultdict(list)
        for step in steps(entries, intake, on_bad_line):
            for message in step.group.messages:
                decode_lists(message, settings)
                messages[message.stream].append(message)
        for own in messages.values():
            run.observe(as_entries(own, "the input"))
        streams = {
            stream: _with_fault(stream, messages[stream], run) for stream in sorted(run.seen)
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
    report = Report(question.k, question.learn_first, streams, counts, question.measuring, topics)
    report.baseline = baseline_of(settings)
    _add_setup(report, run)
    return report


def _add_setup(report: Report, run: "_Pass") -> None:
    decided = [each for each in report.streams.values() if each.decision.action != "undecided"]
    if not decided:
        return
    settings, question = run.settings, run.question
    had = Conditions(
        any(each.has_scores for each in run.seen.values()),
        bool(report.counts.get("feedback")),
        settings if question.asks_judge and isinstance(settings, JudgeSettings) else None,
        question.judge.status()["labelled"] if question.judge else 0,
        question.learn_first,
        question.input_arguments,
        question.qrels_arguments,
    )
    advised = {stream: each.decision.advised for stream, each in report.streams.items()}
    report.setup = setup(advised, settings, run.engine.planner, had)
    for each in decided:
        each.decision = structs.replace(each.decision, settings=report.setup.toml)


def _noting_known(question: Question, entries: Entries, found: set[tuple[str, str]]) -> Entries:
    """Pass the entries on, and add the stream and id of each request with judgments or a text."""
    for each in entries:
        if not (isinstance(each, BadLine) or each.message.is_feedback):
            topic = each.message.request_id
            if topic in question.qrels or topic in question.query_texts:
                found.add((each.message.stream, topic))
        yield each


def _topic_counts(question: Question, known: set[tuple[str, str]], requests: int) -> TopicCounts:
    with_text = sum(topic in question.query_texts for _, topic in known)
    if not question.qrels:
        return TopicCounts(with_text=with_text)
    judged = [topic for _, topic in known if topic in question.qrels]
    topics, measuring = set(judged), question.measuring
    scored = sum(
        measuring.as_trec_eval
        or max(question.qrels[topic].values(), default=0) >= measuring.relevance_level
        for topic in topics
    )
    absent, unjudged = len(question.qrels) - len(topics), max(0, requests - len(judged))
    return TopicCounts(scored, absent, len(topics) - scored, unjudged, with_text)


def _without_feedback_on(qrels: Qrels, entries: Entries) -> Entries:
    """Drop feedback on judged topics, which learning first would show to their own rankings."""
    return (
        each
        for each in entries
        if isinstance(each, BadLine)
        or not (each.message.is_feedback and each.message.request_id in qrels)
    )


class _Pass:
    """A fresh engine, and what is seen as it runs through a log."""

    def __init__(self, settings: Settings, question: Question) -> None:
        self.settings, self.question = settings, question
        self._neutral = neutral(settings)
        self.engine = LocalEngine(self._neutral)
        self._check_methods()
        self._clicks = ClickObservation(settings, self.engine)
        how = {"k": question.k, **structs.asdict(question.measuring)}
        self._evaluator = cache(
            lambda identity: Evaluator(question.qrels, identity=identity, **how)
        )
        self.seen: dict[str, Observation] = {}
        self.heads: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
        """The first k items by stream, method and request, kept only if a fault is injected."""
        self._alerts: dict[tuple[str, str, str], Alert] = {}

    def _check_methods(self) -> None:
        """Refuse a method that cannot be built before the log is read, and not after."""
        streams, settings = ["", *self.settings.streams], self.settings
        weighted = next((each for each in streams if settings.of(each).fixed_weights), "")
        for method in self.question.methods:
            if not is_trained(method):
                self.engine.planner.method(weighted if has_fixed_weights(method) else "", method)
        for stream in streams:
            own = settings.of(stream)
            build(baseline_of(own), has_fixed_weights=bool(own.fixed_weights))

    def observe(
        self, entries: Entries, on_bad_line: OnBadLine = refuse, judge: Judge | None = None
    ) -> "_Pass":
        replayer = Replayer(
            self._neutral, self.engine, judge=judge, on_alert=self._note, on_bad_line=on_bad_line
        )
        if not self.question.qrels:
            replayer.before_feedback = self._clicks.add
        for group in replayer.requests(entries, learn_first=self.question.learn_first):
            for message in group.messages:
                decode_lists(message, self.settings)
            heads = self._observation(group.stream).add(group, self.engine.planner)
            if self.question.fault:
                names = [message.request_id for message in group.messages]
                for method, own in heads.items():
                    self.heads[group.stream, method].update(zip(names, own, strict=True))
        return self

    def _note(self, alert: Alert) -> None:
        self._alerts.setdefault((alert.stream, alert.ranker, alert.kind), alert)

    def _observation(self, stream: str) -> Observation:
        if stream not in self.seen:
            # The default's weights are renewed at a pace of its own, which the engine must keep.
            as_default = from_controls({stream: Control(DEFAULT_METHOD)})
            self.engine.follow(self.engine.planner.overrides | as_default)
            question, own = self.question, self.settings.of(stream)
            identity = identity_of(self.settings, stream)
            evaluator = self._evaluator(identity) if question.qrels else None
            methods = [each for each in methods_for(own, question.methods) if not is_trained(each)]
            self.seen[stream] = Observation(methods, baseline_of(own), evaluator, question.k)
        return self.seen[stream]

    def report(self, stream: str, clean: StreamReport | None = None) -> StreamReport:
        """Return a stream's report.

        With an injected fault, its advice is that of the `clean` one.
        """
        seen, question, planner = self.seen[stream], self.question, self.engine.planner
        if seen.evaluator and len(seen.judged) > 1:
            folds = CrossValidation(stream, seen.judged, question.qrels, self._neutral, planner)
            for method in filter(is_trained, question.methods):
                for topic, items in folds.rankings(method, seen.evaluator.depth).items():
                    seen.score(method, topic, items)
        report = stream_report(stream, seen, planner, learn_first=question.learn_first)
        report.clicks = self._clicks.report(stream)
        has_judge = question.asks_judge and planner.method(stream, seen.baseline).is_learned
        report.about_baseline = described(self.settings.of(stream), has_judge=has_judge)
        if clean:
            report.decision, report.faulty_rankers = clean.decision, clean.faulty_rankers
        else:
            usable = deployable(list(report.methods), has_other_streams=len(self.seen) > 1)
            report.decision = decide(report, usable, question.k)
            alerts = (each for each in self._alerts.values() if each.stream == stream)
            report.faulty_rankers = faults_of(report.rankers, alerts)
        if found := changes(report, seen, question.k):
            for query in (*found.gained, *found.lost, *found.changed):
                query.text = question.query_texts.get(query.request_id, query.text)
        report.changes = found
        return report


def _with_fault(stream: str, messages: list[Message], clean: _Pass) -> StreamReport:
    """Return the report on a stream with the fault in it, given a pass that has seen it without."""
    question, fault = clean.question, clean.question.fault
    assert fault

    def run(own: Iterable[Message], methods: Sequence[str] = question.methods) -> _Pass:
        entries = as_entries(own, f"the fault {fault}")
        return _Pass(clean.settings, replace(question, methods=methods)).observe(entries)

    before = clean.report(stream)
    quality = {name: r.quality.means["map"] for name, r in before.rankers.items() if r.quality}
    faulty = faults.inject(messages, fault, seed=question.seed, quality=quality or None)
    broken = run(faulty.messages)
    healthy_means = {}
    if before.judged_queries:
        healthy = run(faults.only(messages, faulty.healthy), []).seen[stream]
        for topic in clean.seen[stream].judged.keys() - healthy.judged.keys():
            healthy.score(before.baseline, topic, [])
        healthy_means = means(by_measure(healthy.scores[before.baseline]))
    report = broken.report(stream, before)
    report.fault = FaultReport(
        fault,
        faulty.broken,
        {
            key[1]: fmean(shared(head, clean.heads[key][name]) for name, head in heads.items())
            for key, heads in broken.heads.items()
        },
        {name: method.quality.means for name, method in before.methods.items() if method.quality},
        healthy_means,
    )
    return report
