import csv
import io
import json

import pytest

from tests.feedback.world import World
from ulara import Aggregator, UlaraError
from ulara.feedback.review import review
from ulara.schemas.decoder import Decoder
from ulara.schemas.limits import Limits

ITEMS = ["=1+1", "b", "c", "d", "e", "f"]
RIGHT = dict(zip(ITEMS, [1, 1, 1, 0, 0, 0], strict=True))
RANKINGS = [{"ranker": name, "items": ITEMS} for name in "AB"]


def test_flipped_labels_come_first():
    world, flipped = World({"a": (0.5, 0), "b": (0.5, 0), "c": (0.5, 0)}), set()

    def flip(grades):
        noisy = world.flipping(0.1)(grades)
        flipped.update((str(world.count), item) for item in grades if grades[item] != noisy[item])
        return noisy

    world.judge(30, flip)
    found = review("default", world.examples(), world.engine.planner.fits["default"], 50).suspects
    assert sum((each.request_id, each.item) in flipped for each in found) > 35
    assert [each.doubt for each in found] == sorted((each.doubt for each in found), reverse=True)


@pytest.mark.parametrize("scale", [(1, 1, 1, 0, 0, 0), (5, 4, 3, 3, 2, 1)])
@pytest.mark.parametrize(("item", "looks"), [(0, "too low"), (5, "too high")])
def test_only_a_wrong_label_is_listed_and_only_until_it_is_corrected(scale, item, looks):
    aggregator, right = Aggregator(), dict(zip(ITEMS, scale, strict=True))
    for number in range(12):
        aggregator.learn({"A": [*ITEMS, "unjudged"], "B": ITEMS}, request_id=number)
        aggregator.feedback(number, judgments=right)
    assert aggregator.review() == []
    aggregator.feedback(7, judgments={ITEMS[item]: scale[5 - item]})
    found = [(each.request_id, each.item, each.looks) for each in aggregator.review()]
    assert found == [("7", ITEMS[item], looks)]
    aggregator.feedback(7, judgments={ITEMS[item]: scale[item]})
    assert aggregator.review() == []


def judged(aggregator, grades, requests=range(10), items=ITEMS, **more):
    for number in requests:
        aggregator.feedback(number, judgments=grades, lists={"A": items, "B": items}, **more)
    return aggregator


@pytest.mark.parametrize("place", [37, 90])
def test_one_doubtful_label_accuses_no_crowd_and_can_be_dismissed(place):
    items = [f"d{number}" for number in range(100)]
    zeros = dict.fromkeys(items, 0)
    aggregator = judged(Aggregator(), zeros | {"d0": 1}, items=items)
    [suspect] = judged(aggregator, zeros | {items[place]: 1}, ["odd"], items).review()
    assert suspect.item == ("d90" if place == 90 else "d0")
    aggregator.correct(suspect)
    assert aggregator.review() == []
    aggregator.feedback("odd", judgments={"d99": -1})
    assert aggregator.review() == []


def test_reversed_grades_are_called_that(caplog):
    aggregator = judged(Aggregator(), {item: 1 - grade for item, grade in RIGHT.items()})
    assert len(aggregator.review()) >= 10
    assert "Is the scale reversed?" in caplog.text
    assert not judged(Aggregator(), RIGHT).full_review().looks_reversed


@pytest.mark.parametrize("store_queries", [True, False])
def test_a_correction_reaches_its_own_query_and_can_be_undone(store_queries, tmp_path):
    wrong, other = RIGHT | {"=1+1": 0}, [*ITEMS, "g"]
    with Aggregator(state=tmp_path / "state", store_queries=store_queries) as aggregator:
        judged(judged(aggregator, RIGHT), wrong, ["shared"], query="tea")
        [first] = aggregator.review()
        judged(aggregator, wrong, ["shared"], other, query="coffee")
        [second] = [each for each in aggregator.review() if each.key != first.key]
        assert aggregator.correct(first, 11).outcome == "learned"
    with Aggregator(state=tmp_path / "state", store_queries=store_queries) as aggregator:
        suspects, [mistyped], _ = aggregator.full_review()
        assert [each.key for each in suspects] == [second.key]
        assert (mistyped.key, mistyped.grade, mistyped.earlier_grade) == (first.key, 11, 0)
        outcomes = [aggregator.undo_correction(mistyped).outcome for _ in range(2)]
        assert outcomes == ["learned", "repeated"]
        assert len(aggregator.review()) == 2
        assert not aggregator.correct(first._replace(key="gone"), 1)


def test_a_second_look_without_judgments_is_refused():
    body = b'{"request_id": "1", "scores": {"a": 1}, "second_look": {"key": "0"}}'
    with pytest.raises(UlaraError, match="goes only with `judgments`"):
        Decoder(Limits()).decode(body, json=True)


def test_feedback_that_gives_its_query_reaches_that_one_under_a_shared_id():
    wrong, aggregator = RIGHT | {"=1+1": 0}, judged(Aggregator(), RIGHT)
    judged(aggregator, wrong, ["shared"], query="tea")
    judged(aggregator, wrong, ["shared"], [*ITEMS, "g"], query="coffee")
    aggregator.feedback("shared", judgments={"=1+1": 1}, query="tea")
    assert [each.query for each in aggregator.review()] == ["coffee"]
    aggregator.feedback("shared", judgments={"=1+1": 1})
    assert aggregator.review() == []


@pytest.fixture
def ulara(tmp_path, command_line):
    """Runs a command beside a log in which one judgment of request 7 is wrong."""
    lines = []
    for number in range(10):
        lines.append({"request_id": number, "query": "@home", "rankings": RANKINGS})
        lines.append({"request_id": number, "judgments": RIGHT | {"=1+1": int(number != 7)}})
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "plain.jsonl").write_text("\n".join(map(json.dumps, lines[::2])))
    judged = [(e["request_id"], *each) for e in lines[1::2] for each in e["judgments"].items()]
    (tmp_path / "qrels").write_text("".join("{} 0 {} {}\n".format(*each) for each in judged))
    return command_line


@pytest.mark.parametrize("source", ["log.jsonl", "plain.jsonl --qrels qrels", "--state saved"])
def test_csv_has_the_evidence_and_no_formula(ulara, source):
    ulara("replay log.jsonl --save-state saved")
    status, out, _ = ulara(f"review {source} --top 3 -o -")
    first, *rest = csv.DictReader(io.StringIO(out))
    assert (status, rest) == (0, [])
    assert len(first.pop("key")) == 16
    assert float(first.pop("decision_score")) < 0 < float(first.pop("doubt"))
    assert ",".join(first.values()) == "default,7,'@home,'=1+1,0,too low,2,2,1,6,2,2,c"


def test_the_table_names_the_item(ulara):
    assert "7 =1+1 0 too low" in " ".join(ulara("review log.jsonl --top 1")[1].split())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("review plain.jsonl", "no request has judgments"),
        ("review log.jsonl --stream web", "of stream 'web'"),
        ("review --state log.jsonl", "not ulara's state"),
        ("review log.jsonl -o log.jsonl", "an input"),
    ],
)
def test_a_mistake_gets_its_cause(ulara, command, cause):
    status, _, err = ulara(command)
    assert status == 1
    assert cause in err
