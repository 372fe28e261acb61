import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.replay.compare.logs import MESSAGES, QRELS, message, report_of, stream_of
from ulara.replay.compare import Measuring
from ulara.replay.compare.decision import decide
from ulara.replay.compare.report import MethodReport, RankerReport, StreamReport
from ulara.replay.compare.scoring import _tested
from ulara.replay.compare.tables import tables
from ulara.schemas.settings import Settings

DEFAULT, FIXED = "ulara-robust", "rrf:weights=fixed"
NOISE = [0.03, -0.03] * 6


def report_where(gains, ndcg_sign=1):
    """Each method gains so much over RRF, give or take, on twelve topics."""

    def by_query(gain, noise):
        return {
            measure: {str(n): 0.5 + sign * gain + each for n, each in enumerate(noise)}
            for measure, sign in (("map", 1), ("ndcg@10", ndcg_sign), ("mrr", 1))
        }

    family = {
        name: by_query(gain, NOISE[::-1] if place % 2 else NOISE)
        for place, (name, gain) in enumerate(gains.items())
    }
    baseline = by_query(0, [0] * 12)
    qualities = _tested(family, baseline) | _tested({"rrf": baseline}, baseline)
    methods = {name: MethodReport(each, 1, 1, None) for name, each in qualities.items()}
    return StreamReport(12, 12, methods, {"A": RankerReport(qualities["rrf"], 1, 1, 1, 1, {})})


def decision_on(report):
    return decide(report, set(report.methods) - {"probfuse"}, 10)


@pytest.mark.parametrize(
    ("gains", "method", "said"),
    [
        ({DEFAULT: 0.1, "borda": 0.11}, DEFAULT, "borda scores higher, but the lead could be"),
        ({DEFAULT: 0.1, "probfuse": 0.4}, DEFAULT, "probfuse scores higher, but cannot be"),
        ({DEFAULT: 0.1, "ulara-trained": 0.4}, "ulara-trained", "judgments as feedback"),
        ({DEFAULT: 0.1, "borda": 0.3}, "borda", "Switch to borda"),
        ({DEFAULT: 0.005, "borda": 0.1}, "borda", "nDCG@10 (p < 0.001) is more than chance"),
        ({DEFAULT: 0.005, "probfuse": 0.4}, "rrf", "no gain is clear"),
        ({DEFAULT: 0.022}, DEFAULT, "MAP (p = 0.033)"),
        ({DEFAULT: 0.022, "borda": 0.001}, "rrf", "ulara-robust and borda score higher, but"),
        ({DEFAULT: -0.1}, "rrf", "better than the default"),
        ({}, "rrf", "Stay with RRF"),
    ],
)
def test_only_a_clear_gain_of_a_deployable_method_is_a_switch(gains, method, said):
    decision = decision_on(report_where(gains))
    assert (decision.advised, decision.action == "stay") == (method, method == "rrf")
    assert said in " ".join([decision.headline, *decision.reasons])


@given(st.dictionaries(st.sampled_from([DEFAULT, "borda", "combsum"]), st.floats(-0.06, 0.06)))
def test_a_switch_has_a_star_in_the_table_and_every_higher_row_has_a_reason(gains):
    decision = decision_on(report := report_where(gains))
    rows = {row[0]: row for row in tables(report, 10)[0].rows}
    assert decision.action == "stay" or rows[decision.advised][1].startswith("*")
    reasons = " ".join(each for each in decision.reasons if "higher, but" in each)
    least = gains.get(decision.advised, 0) + 1e-9
    assert all(name in reasons for name, gain in gains.items() if gain > least)


def test_a_gain_in_map_that_costs_ndcg_is_no_switch():
    decision = decision_on(report_where({DEFAULT: 0.1}, ndcg_sign=-1))
    assert decision.action == "stay"
    assert "MAP +20.0% (0.5000 to 0.6000; 95% interval +16.0% to +24.0%)" in decision.reasons[0]
    assert "nDCG@10 -20.0%" in decision.reasons[0]
    assert decision.reasons[1].endswith("higher, but only on one measure, and lower on nDCG@10.")


def test_judgments_that_match_nothing_decide_nothing():
    decision = stream_of([message("1", A="ab", B="ba")], qrels={"1": {"doc-a": 1}}).decision
    assert (decision.action, decision.settings) == ("undecided", None)
    assert "match no result" in decision.headline


def test_with_a_fault_the_decision_is_of_the_lists_as_given():
    question = {"qrels": QRELS, "methods": [DEFAULT]}
    faulty = stream_of(MESSAGES, fault="random", **question)
    assert faulty.decision == stream_of(MESSAGES, **question).decision


def test_the_queries_that_gained_and_lost_most():
    log = [message(name, A="abc", B="cba", C="abc") for name in ("up", "same", "down")]
    log[0].query = "red hat"
    qrels = {"up": {"c": 2}, "same": {"x": 1}, "down": {"a": 1}}
    question = {
        "qrels": qrels,
        "methods": ["rrf:k=1"],
        "query_texts": {"down": "cap"},
    }
    settings = Settings(method="rrf", fixed_weights={"B": 9})
    changes = stream_of(log, settings, **question).changes
    assert changes.against == FIXED
    [gained], [lost] = changes.gained, changes.lost
    assert (gained.text, gained.gain, lost.text, round(lost.gain, 2)) == (
        "cap",
        0.5,
        "red hat",
        -0.37,
    )
    assert [(each.item, each.grade) for each in gained.before] == [("c", 0), ("b", 0), ("a", 1)]
    assert [each.item for each in gained.after] == ["a", "c", "b"]


def test_without_judgments_the_queries_that_changed_most_are_listed_once():
    log = [message(str(n), A="ab", B="cd" if n % 2 else "ab", C="ab") for n in range(40)]
    for each in log:
        each.query = f"query {int(each.request_id) % 6}"
    settings = Settings(method="rrf", fixed_weights={"B": 9})
    report = stream_of(log, settings, methods=["rrf"], k=2)
    assert [each.text for each in report.changes.changed] == ["query 1", "query 3", "query 5"]
    assert report.decision.action == "undecided"


def test_topics_are_counted_and_trec_eval_takes_other_ones():
    log = [message("1", A="ab", B="b"), message("2", A="a"), message("3", A="a", B="a")]
    log.append(message("4", A="a"))
    qrels = {"1": {"a": 1, "b": 2}, "2": {"a": 2}, "3": {"a": 1}, "absent": {"a": 2}}

    def measured(**how):
        report = report_of(log, qrels=qrels, methods=["rrf"], measuring=Measuring(2, **how))
        rankers, topics = report.streams["default"].rankers, report.topics
        counts = topics.scored, topics.not_in_input, topics.without_relevant
        assert topics.unjudged_requests == 1
        return counts, [rankers[name].quality.by_query["map"] for name in "AB"]

    assert measured() == ((2, 1, 1), [{"1": 0.5, "2": 1}, {"1": 1, "2": 0}])
    assert measured(as_trec_eval=True) == (
        (3, 1, 0),
        [{"1": 0.5, "2": 1, "3": 0}, {"1": 1, "3": 0}],
    )


def test_a_querys_own_id_is_dropped_for_methods_and_rankers_alike():
    log, measuring = [message("q", A="qa", B="qa")], Measuring(drop_query_id=True)
    report = stream_of(log, qrels={"q": {"a": 1}}, measuring=measuring)
    every = [*report.methods.values(), *report.rankers.values()]
    assert {each.quality.means["map"] for each in every} == {1}
