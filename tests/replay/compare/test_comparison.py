import random

import pytest

from tests.replay.compare.logs import MESSAGES, QRELS, message, report_of, stream_of
from ulara.replay.compare.tables import tables
from ulara.replay.evaluation import Evaluator
from ulara.replay.faults import FAULTS
from ulara.replay.replayer import Replayer
from ulara.replay.synthetic import HYBRID_RANKERS, POOR_RANKER
from ulara.replay.timeline import as_entries
from ulara.schemas.errors import InputError, SettingsError
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings


def test_measures_of_a_tiny_log():
    log = [message("1", A="ab", B="ba", C="bc"), message("2", A="xy", B="xz")]
    report = stream_of(log, qrels={"1": {"a": 1}, "2": {"x": 1}, "not asked": {"a": 1}})
    assert report.judged_queries == 2
    assert report.methods["rrf"].quality.by_query["map"] == {"1": 0.5, "2": 1}
    alone = {name: ranker.quality.means["map"] for name, ranker in report.rankers.items()}
    assert alone == {"A": 1, "B": 0.75, "C": 0}
    assert report.rankers["A"].quality.against_baseline["map"].wins == 1
    assert (report.rankers["C"].answer_rate, report.rankers["C"].mean_length) == (0.5, 2)


@pytest.mark.parametrize("learn_first", [False, True])
def test_each_method_scores_what_its_own_replay_would(learn_first):
    methods = ["ulara-robust", "ulara-exp", "rrf:k=5", "combsum:norm=z-score,weights=learned"]
    report = stream_of(MESSAGES, methods=methods, qrels=QRELS, learn_first=learn_first)
    for method in methods:
        entries = as_entries(MESSAGES, "a test")
        fused = Replayer(Settings(method=method)).fused(entries, learn_first=learn_first)
        expected = Evaluator(QRELS).evaluate({each.request_id: each.items for each in fused})
        assert report.methods[method].quality.by_query == expected


def test_without_judgments_it_reports_on_rankers_and_differences():
    log = [message("1", A="abc", copy="abc", B="cab", stranger="xyz")]
    report = stream_of(log, methods=["rrf:k=60"], k=2)
    assert report.methods["rrf:k=60"].overlap_with_baseline == 1
    assert report.rankers["A"].overlaps["copy"] == pytest.approx(1)
    assert report.rankers["A"].quality is None
    closest = {row[0]: row[-1] for row in tables(report, 2)[-1].rows}
    assert (closest["A"], closest["stranger"]) == ("copy 1.00", "no overlap")


def test_a_poor_ranker_shows_in_weight_and_agreement():
    report = stream_of(MESSAGES)
    assert min(report.rankers, key=lambda name: report.rankers[name].agreement) == POOR_RANKER
    history = report.methods["ulara-robust"].weights_over_time
    assert history.requests == list(range(1, 31))
    assert history.weights[POOR_RANKER][-1] == report.rankers[POOR_RANKER].weight
    assert report.methods["rrf"].weights_over_time is None


def test_fixed_weights_are_the_baseline_and_leave_other_methods_alone():
    settings = Settings(method="rrf", fixed_weights={"B": 9})
    log = [message("1", A="ab", B="ba", C="ab")]
    report = stream_of(log, settings, qrels={"1": {"b": 1}})
    methods = report.methods
    assert report.about_baseline == "The baseline is rrf:weights=fixed, with the weights B=9."
    assert methods["rrf"].quality.against_baseline["map"].difference == -0.5
    assert methods["rrf"].quality.means["map"] == 0.5
    assert methods["rrf:weights=fixed"].quality.means["map"] == 1


def test_streams_are_reported_apart():
    log = [message("1", "s", A="ab"), message("1", "t", B="ba")]
    streams = report_of(log, qrels={"1": {"a": 1}}).streams
    assert [each.methods["rrf"].quality.means["map"] for each in streams.values()] == [1, 0.5]


@pytest.mark.parametrize("learn_first", [False, True])
def test_a_flood_of_names_stays_within_the_limit(learn_first):
    log = [message(str(n), **{"A": "ab", f"new-{n}": "ba"}) for n in range(20)]
    rankers = stream_of(log, Settings(max_rankers=4), learn_first=learn_first).rankers
    assert len(rankers) <= 5
    assert rankers["A"].answer_rate == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_set_against_the_clean_lists(fault):
    clean, faulty = (stream_of(MESSAGES, qrels=QRELS, fault=each) for each in (None, fault))
    assert faulty.fault.clean_means["rrf"] == clean.methods["rrf"].quality.means
    assert faulty.methods["rrf"].quality.means["map"] < clean.methods["rrf"].quality.means["map"]
    assert faulty.fault.overlap_with_clean["rrf"] < 1
    assert set(faulty.rankers) == {*HYBRID_RANKERS, *faulty.fault.broken}
    is_all_healthy = faulty.fault.healthy_baseline_means == faulty.fault.clean_means["rrf"]
    assert is_all_healthy == (fault == "copies")


def test_mistakes_are_named():
    with pytest.raises(InputError, match="topics like 'other'"):
        report_of(MESSAGES, qrels={"other": {"a": 1}})
    with pytest.raises(SettingsError, match="unknown method"):
        report_of([], methods=["best"])
    with pytest.raises(InputError, match="no usable request"):
        report_of([])


def test_judged_urls_match_in_any_spelling():
    log = [message("1", A=["https://www.a.org/", "http://b.org/"], B=["http://a.org/#top"])]
    report = stream_of(log, Settings(identity="url"), qrels={"1": {"http://A.org": 1}})
    scored = [*report.methods.values(), *report.rankers.values()]
    assert {each.quality.means["map"] for each in scored} == {1}


def test_learning_first_leaves_out_the_logs_labels_on_scored_topics():
    labels = [Message(topic, judgments=grades) for topic, grades in QRELS.items()]
    question = {"methods": ["ulara-robust"], "qrels": QRELS, "learn_first": True}
    assert stream_of(MESSAGES + labels, **question) == stream_of(MESSAGES, **question)


@pytest.mark.parametrize(("method", "first"), [("ulara-add", 1000), ("ulara-robust", 200)])
def test_a_long_log_is_taken_in_batches_and_still_scores_as_its_replay(method, first):
    draw = random.Random(0)
    rosters = ["ABC", "ABC", "ABC", "AB"]
    log = [
        message(str(n), **{name: draw.sample("abcdefg", 4) for name in draw.choice(rosters)})
        for n in range(first + 200)
    ]
    qrels = {str(n): {"a": 1, "b": 2} for n in range(first, first + 200)}
    report = stream_of(log, Settings(fixed_weights={"A": 2}), methods=[method], qrels=qrels)
    fused = Replayer(Settings(method=method)).fused(as_entries(log, "a test"))
    expected = Evaluator(qrels).evaluate({each.request_id: each.items for each in fused})
    assert report.methods[method].quality.by_query == expected
    assert report.rankers["C"].answer_rate == sum(len(m.rankings) == 3 for m in log) / len(log)
