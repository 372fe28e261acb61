"""`replay`, `compare` and `demo`, on files."""

import html
import io
import json
import logging
import re
import signal
import sys
from itertools import islice
from pathlib import Path

import pytest

from tests.producer.broker import python
from ulara.engine.local import LocalEngine
from ulara.replay.demo import CANARY, Shop
from ulara.schemas.codec import encode_json

LISTS = {"A": "abc", "B": "bad", "C": "edb"}


def line(request_id, rankers="ABC", **fields):
    rankings = [{"ranker": name, "items": list(LISTS[name])} for name in rankers]
    return json.dumps({"request_id": request_id, "rankings": rankings} | fields) + "\n"


@pytest.fixture
def ulara(command_line):
    """Runs a command line in a folder that has log.jsonl and qrels."""
    Path("log.jsonl").write_text(line("1") + line("2"))
    Path("qrels").write_text("1 0 e 1\n1 0 a 0\n1 0 b 0\n2 0 a 1\n")
    return command_line


def test_the_worked_example_from_standard_input(ulara):
    done = ulara("replay - --learn-first --method ulara-add --weights w.json", line("1"))
    assert (done.status, done.err) == (0, "")
    assert done.fused[0]["items"] == list("badce")
    weights = pytest.approx({"A": 5 / 11, "B": 6 / 11, "C": 0})
    assert json.loads(Path("w.json").read_text()) == {"default": {"queries": 1, "weights": weights}}


def test_lambda_reaches_the_weights(ulara):
    ulara("replay - --method ulara-exp --lambda 0.9 --weights w.json", line("1"))
    weights = json.loads(Path("w.json").read_text())["default"]["weights"]
    assert weights == pytest.approx({"A": 0.3688, "B": 0.4076, "C": 0.2237}, abs=1e-4)


def test_runs_in_and_a_run_out(ulara):
    Path("runs").mkdir()
    Path("runs/one.run").write_text("7 Q0 a 1 2.0 x\n7 Q0 b 2 1.0 x\n")
    Path("runs/two.run").write_text("7 Q0 b 1 5.0 x\n")
    assert ulara("replay runs --method rrf:k=0 --top 1 -o out.run") == (0, "", "")
    assert Path("out.run").read_text() == "7 Q0 b 1 1.5 rrf:k=0\n"


def test_fixed_weights_and_explanations(ulara):
    fused = ulara("replay log.jsonl --method rrf:k=0 --fixed-weight C=9 --explain").fused[0]
    assert fused["items"][0] == "e"
    assert fused["explanations"][0]["C"] == {"rank": 1, "contribution": 9}


def test_judgments_reach_only_later_requests(ulara):
    plain, taught = (ulara(f"replay log.jsonl {more}").fused for more in ("", "--qrels qrels"))
    assert taught[0] == plain[0]
    before, after = (dict(zip(f[1]["items"], f[1]["scores"], strict=True)) for f in (plain, taught))
    assert after["e"] > before["e"]


def test_a_ranker_that_breaks_is_in_the_alerts(ulara):
    messages = [each.message for each in islice(Shop().searches(), CANARY.start + 100)]
    Path("demo.jsonl").write_bytes(b"\n".join(map(encode_json, messages)))
    ulara("replay demo.jsonl --top 1 --alerts alerts.jsonl")
    assert Path("alerts.jsonl").stat().st_mode & 0o777 == 0o600
    alerts = [json.loads(each) for each in Path("alerts.jsonl").read_text().splitlines()]
    assert ("dense", "degraded") in [(each["ranker"], each["kind"]) for each in alerts]
    said = ulara("replay demo.jsonl --top 1").err
    assert "degraded: Ranker “dense” of stream “default”, as version “v2”, is" in said
    assert "are left out." in said


def test_bad_lines_are_named_and_the_rest_is_done(ulara):
    uneven = '{"request_id": "x", "rankings": [{"ranker": "A", "items": [], "scores": [1]}]}\n'
    Path("bad.jsonl").write_text(line("1") + "oops\n" + uneven + line("2"))
    done = ulara("replay bad.jsonl -o out.jsonl")
    assert done.status == 1
    assert "bad.jsonl, line 2: " in done.err
    assert "bad.jsonl, line 3: ranker 'A'" in done.err
    assert Path("out.jsonl").read_text() == ulara("replay log.jsonl").out


def test_repeats_late_parts_and_reused_names_are_summed_up(ulara):
    split = {"expected": ["A", "B"]}
    log = [line("1"), line("1"), line("1", "AB"), line("2", "A", time=1, **split)]
    log += [line("2", "B", time=9, **split), line("3", "", judgments={"a": 1})]
    done = ulara("replay -", "".join(log))
    assert (done.status, len(done.fused)) == (0, 3)
    for words in ("repeated requests", "after their join had closed", "already used", "no request"):
        assert [each for each in done.err.splitlines() if words in each and each.endswith(": 1")]


def test_a_cut_log_resumes_with_its_open_join(ulara):
    split = {"expected": ["A", "B"]}
    early, late = line("1") + line("2", "A", **split), line("2", "B", **split) + line("1")
    first = ulara("replay - --save-state state.gz", early)
    second = ulara("replay - --resume state.gz --save-state state.gz", late)
    assert "left open in state.gz: 1" in first.err
    assert first.out + second.out == ulara("replay -", early + late).out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("replay", "give either INPUT"),
        ("replay log.jsonl --from-topic", "give either INPUT"),
        ("replay --since yesterday", "--since yesterday"),
        ("replay --since 2026-03-02 --until 2026-03-01", "later than"),
        ("replay --from-topic", "ULARA_KAFKA"),
        ("replay log.jsonl --seed-live", "ULARA_REDIS"),
        ("replay absent.jsonl -o out.jsonl", "absent.jsonl"),
        ("replay -", "there are no rankings in -: standard input is empty"),
        ("replay log.jsonl -m best", "unknown method"),
        ("replay log.jsonl --fixed-weight A", "RANKER=NUMBER"),
        ("replay log.jsonl --fixed-weight A=2", "learns its weights"),
        ("replay log.jsonl -o ./log.jsonl", "is an input"),
        ("replay . --alerts log.jsonl", "is an input"),
        ("replay log.jsonl --qrels qrels --weights qrels", "is an input"),
        ("replay log.jsonl --resume qrels --weights qrels", "is an input"),
        ("replay log.jsonl -o out.jsonl --alerts out.jsonl", "already used for --output"),
        ("replay log.jsonl --weights -", "already used for --output"),
        ("replay log.jsonl --resume qrels --save-state qrels", "not ulara's state"),
        ("compare log.jsonl -o report.pdf", ".html or .json"),
        ("compare log.jsonl --fault slow", "--fault"),
        ("demo --publish", "ULARA_KAFKA"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(ulara, words, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = ulara(words)
    assert done.status != 0
    assert (done.out, done.err.count("\n")) == ("", 1)
    assert cause in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_redirected_input_is_not_overwritten(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(line("1"))
    with log.open() as given:
        done = python("-m", "ulara", "replay", "-", "-o", log, stdin=given)
    assert "is an input" in done.stderr
    assert log.read_text() == line("1")


def test_compare_prints_tables_json_or_a_page(ulara):
    tables = ulara("compare log.jsonl --qrels qrels -m rrf:k=20 -o report.html").out
    printed = ulara("compare log.jsonl --qrels qrels -m rrf:k=20 --json -o report.json").out
    methods = json.loads(printed)["streams"]["default"]["methods"]
    assert list(methods) == ["rrf:k=20", "rrf"]
    assert Path("report.json").read_text() == printed
    for text in (tables, Path("report.html").read_text("utf-8")):
        assert f"{methods['rrf']['quality']['means']['map']:.4f}" in text


def test_the_report_names_its_inputs_and_has_every_note_of_the_terminal(ulara, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ulara"), "propagate", False)
    Path("more.jsonl").write_text(line("1") + line("3") + "oops\n")
    Path("grades.csv").write_text("qid,id,label\n1,e,Good\n2,a,Bad\n9,a,Good\n9,b,\n")
    options = "--qrels grades.csv --grade good=1 --grade bad=0 -o report.html"
    done = ulara(f"compare log.jsonl more.jsonl {options}")
    notes = [each.removeprefix("ulara: ") for each in done.err.splitlines()]
    assert notes[:2] == [
        "grades.csv: columns request=qid, item=id, grade=label",
        "grades.csv: rows with no grade, passed over: 1",
    ]
    assert notes[-4:] == [
        "judged topics that are not in the input, and are not scored: 1",
        "judged topics that have no relevant item, and are not scored: 1",
        "requests that have no judgments, and are not scored: 1",
        "unusable messages, left out: 1",
    ]
    text = html.unescape(re.sub("<[^>]+>", "", Path("report.html").read_text("utf-8")))
    assert all(each in text for each in [*notes, "log.jsonl, more.jsonl", "Judgmentsgrades.csv"])


@pytest.mark.parametrize(
    "texts", ["1\tred hat\r\n\n", '"1","red hat"', '{"_id": "1", "text": "red hat"}']
)
def test_compare_takes_query_texts_and_ways_to_measure(ulara, texts):
    Path("texts").write_text(texts)
    Path("qrels").write_text("1 0 e 2\n1 0 a 1\n")
    options = "-m rrf:k=0 --queries texts -l 2 --trec-eval --drop-query-id --json"
    report = json.loads(ulara(f"compare log.jsonl --qrels qrels {options}").out)
    assert list(report["measuring"].values()) == [2, True, True]
    assert report["streams"]["default"]["rankers"]["A"]["quality"]["means"]["map"] == 0
    assert report["streams"]["default"]["changes"]["gained"][0]["text"] == "red hat"
    assert "qrels, line 1: expected an id, a tab" in ulara("compare log.jsonl --queries qrels").err


@pytest.mark.parametrize("command", ["replay", "compare", "review --qrels qrels"])
def test_columns_can_be_named(ulara, command):
    Path("t.csv").write_text("need,thing,gap\n1,a,0.4\n1,e,0.1\n")
    assert "--column request=NAME" in ulara(f"{command} t.csv").err
    done = ulara(f"{command} t.csv --column request=need --column item=thing --column distance=gap")
    assert done.status == 0
    assert "t.csv: columns request=need, item=thing, distance=gap" in done.err


def test_a_name_cannot_steer_the_terminal(ulara):
    rankings = [{"ranker": "[red]\x1b[2J", "items": ["a"]}]
    assert "[red]\\x1b[2J" in ulara("compare -", line("1", rankings=rankings)).out


def test_the_demo_says_that_it_is_synthetic(ulara):
    done = ulara("demo")
    assert (done.status, done.err) == (0, "")
    assert done.out.startswith("The data is synthetic")
    assert "Overall nDCG@10" in done.out


def test_an_integer_id_of_any_size_is_its_decimal_text(ulara):
    rankings = [{"ranker": "A", "items": [2**100, 7]}, {"ranker": "B", "items": [str(2**100)]}]
    done = ulara("replay -", line("1") + line("2", rankings=rankings) + line("3"))
    assert (done.status, len(done.fused)) == (0, 3)
    assert done.fused[1]["items"] == [str(2**100), "7"]


@pytest.mark.parametrize("inputs", ["runs", "runs/bm25.json runs/gold.json"])
def test_the_judgments_are_not_taken_for_a_ranker(ulara, inputs):
    Path("runs").mkdir()
    Path("runs/bm25.json").write_text('{"1": {"a": 2, "b": 1}}')
    Path("runs/gold.json").write_text('{"1": {"b": 1, "c": 1}}')
    report = json.loads(ulara(f"compare {inputs} --qrels runs/gold.json --json").out)
    assert list(report["streams"]["default"]["rankers"]) == ["bm25"]
    assert ulara(f"replay {inputs} --qrels runs/gold.json").fused[0]["items"] == ["a", "b"]


def test_a_part_that_forgot_expected_is_reported(ulara, caplog):
    done = ulara("replay -", line("1", "A", expected=["A", "B"]) + line("1", "B"))
    assert [each["missing"] for each in done.fused] == [[], ["B"]]
    assert "name them all in `expected`" in caplog.text


@pytest.mark.parametrize("command", ["replay -o out.jsonl", "compare -o out.json"])
def test_sigterm_leaves_no_unfinished_file(ulara, monkeypatch, command):
    def terminate(*_, **__):
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)

    monkeypatch.setattr(LocalEngine, "learn", terminate)
    assert ulara(f"{command} log.jsonl").status == 143
    assert {path.name for path in Path().iterdir()} == {"log.jsonl", "qrels"}


def test_a_warning_is_a_note_in_which_a_name_stays_text(ulara, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ulara"), "propagate", False)
    Path("\x1b[2J.run").touch()
    assert ulara("replay log.jsonl \x1b[2J.run").err == "ulara: \\x1b[2J.run is empty\n"


@pytest.mark.parametrize(
    ("words", "given", "said"),
    [
        ("replay log.jsonl --method rrf --fixed-weight a=2", "", "not in the input: a\n"),
        ("compare log.jsonl --fixed-weight a=2 --fixed-weight B=2", "", "not in the input: a\n"),
        ("compare log.jsonl --queries -", "Q1\ttea\n", "which has ids like 'Q1', so none"),
        ("compare log.jsonl --qrels -", "1 0 doc-a 1\n", "no ranker returned a relevant item"),
        ("replay -", line("1", judgments={"a": 1}), "feedback is never fused"),
        ("replay log.jsonl --qrels qrels --learn-first", "", "do not score them"),
    ],
)
def test_a_result_that_would_puzzle_is_explained(ulara, words, given, said):
    done = ulara(words, given)
    assert done.status == 0
    assert said in done.err


def test_an_indented_log_gets_one_error(ulara):
    Path("log.jsonl").write_text(json.dumps(json.loads(line("1")), indent=2))
    [error] = ulara("replay log.jsonl").err.splitlines()
    assert "one message on each line" in error


def test_ids_that_never_match_are_pointed_out_without_being_asked(ulara):
    def request(n):
        lists = {"A": [n, n + 1], "B": [n, n + 2], "C": [f"doc-{n}", f"doc-{n + 1}"]}
        return line(str(n), rankings=[{"ranker": k, "items": v} for k, v in lists.items()])

    assert "no-overlap: Ranker “C”" in ulara("replay -", "".join(map(request, range(99)))).err


def test_a_log_with_no_usable_line_replaces_no_file_and_floods_no_terminal(ulara):
    Path("wrong.jsonl").write_text("oops\n" * 500)
    Path("out.jsonl").write_text("earlier")
    done = ulara("replay wrong.jsonl -o out.jsonl")
    assert (done.status, Path("out.jsonl").read_text()) == (1, "earlier")
    assert done.err.splitlines()[100:] == ["ulara: unusable messages, left out: 500"]


def test_tables_survive_an_output_that_is_not_unicode(ulara, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert ulara("compare log.jsonl --qrels qrels -m rrf").status == 0
    assert b"nDCG@10" in sys.stdout.buffer.getvalue()
