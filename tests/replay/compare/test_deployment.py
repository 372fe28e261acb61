"""A report's own settings, run as TOML and as Python, give the report's figure."""

import json
import random
import shlex
from pathlib import Path
from statistics import fmean

import pytest
from xxhash import xxh3_64_intdigest

from tests.judge.conftest import service  # noqa: F401
from tests.judge.test_judge import settled
from ulara.replay.compare.trained import FOLDS
from ulara.replay.evaluation import Evaluator

ODD = 'we"b 🙂'
TOPICS = [str(number) for number in range(40)]


def search(topic):
    """Each ranker's items, and the grades. `sharp` knows best, and its scores show it."""
    draw = random.Random(topic)
    worth = {f"{topic}-{place}": draw.gauss(0, 1) for place in range(12)}
    lists = {}
    for ranker, noise in (("sharp", 0.2), ("vague", 2), ("noisy", 3)):
        scores = {item: true + draw.gauss(0, noise) for item, true in worth.items()}
        lists[ranker] = [
            {"id": item, "score": scores[item], "text": str(worth[item])}
            for item in sorted(scores, key=scores.get, reverse=True)
        ]
    lists["sharp"] = [each | {"score": 20 ** each["score"]} for each in lists["sharp"]]
    return lists, dict.fromkeys(sorted(worth, key=worth.get)[-2:], 1)


LISTS = {topic: search(topic)[0] for topic in TOPICS}
QRELS = {topic: search(topic)[1] for topic in TOPICS}


def write_qrels(topics):
    Path("qrels").write_text("".join(f"{t} 0 {item} 1\n" for t in topics for item in QRELS[t]))


@pytest.fixture
def ulara(command_line):
    def run(command):
        done = command_line(command)
        assert not done.status, done.err
        return done

    return run


@pytest.fixture
def report_on(ulara):
    def compare(options, config="", streams=("default",)):
        lines = (
            {"request_id": topic, "stream": stream, "query": f"q{topic}", "rankings": rankings}
            for topic, lists in LISTS.items()
            for rankings in [[{"ranker": name, "items": items} for name, items in lists.items()]]
            for stream in streams
        )
        Path("log.jsonl").write_text("\n".join(map(json.dumps, lines)))
        Path("own.toml").write_text(config, "utf-8")
        write_qrels(TOPICS)
        command = f"compare log.jsonl --qrels qrels --config own.toml --json {options}"
        report = json.loads(ulara(command).out)
        Path("advised.toml").write_text(report["setup"]["toml"], "utf-8")
        return report

    return compare


def promised(stream):
    decision = stream["decision"]
    method = decision["candidate" if decision["action"] == "switch" else "current"]
    return method, stream["methods"][method]["quality"]["means"]["map"]


def mean_precision(rankings):
    return fmean(Evaluator(QRELS).evaluate(rankings)["map"].values())


def by_toml(ulara, stream, options=""):
    fused = ulara(f"replay log.jsonl --config advised.toml {options}").fused
    return {each["request_id"]: each["items"] for each in fused if each["stream"] == stream}


def by_python(report, stream, topics=TOPICS, learn=True):
    exec(report["setup"]["python"], names := {})
    rankings = {}
    with names["aggregator"] as aggregator:
        for topic in topics:
            fused = aggregator.fuse(LISTS[topic], stream=stream, query=f"q{topic}", learn=learn)
            rankings[topic] = fused.items
            if aggregator.judge_status():
                settled(aggregator)
    return rankings


WEIGHTED = 'method = "rrf:k=10"\ntop = 5\nfixed_weights = {sharp = 9}'
TWO_STREAMS = f"""
[streams.{json.dumps(ODD, ensure_ascii=False)}]
fixed_weights = {{sharp = 50}}
[streams.shop]
method = "borda"
fixed_weights = {{noisy = 5}}
"""


@pytest.mark.parametrize(
    ("options", "config", "advised"),
    [
        ("-m ulara-robust", "", {"default": "ulara-robust"}),
        ("-m combsum", "", {"default": "combsum"}),
        ("-m rrf:k=61 --baseline rrf:k=1", "", {"default": "rrf:k=1"}),
        ("-m ulara-robust", WEIGHTED, {"default": "rrf:k=10,weights=fixed"}),
        ("-m combsum --fixed-weight noisy=3", "", {"default": "combsum"}),
        (
            "-m ulara-robust",
            TWO_STREAMS,
            {ODD: "rrf:weights=fixed", "shop": "ulara-robust", "default": "ulara-robust"},
        ),
    ],
)
def test_the_settings_give_the_figure(ulara, report_on, options, config, advised):
    report = report_on(options, config, advised)
    for name, stream in report["streams"].items():
        method, figure = promised(stream)
        assert method == advised[name]
        assert mean_precision(by_toml(ulara, name)) == pytest.approx(figure)
        assert mean_precision(by_python(report, name)) == pytest.approx(figure)
    needs_scores = any("scores with its ids" in each for each in report["setup"]["needs"])
    assert needs_scores == bool({"combsum", "ulara-robust"} & {*advised.values()})


def test_the_settings_have_the_judge_but_not_its_secrets(ulara, report_on, service):  # noqa: F811
    url = f"{service.url}?key=hidden"
    report = report_on(
        f"-m ulara-robust --judge {url} --judge-budget 240", 'judge_token = "hidden"'
    )
    _, figure = promised(report["streams"]["default"])
    assert "hidden" not in json.dumps(report)
    assert "Add your `judge_token`. Put back" in report["setup"]["needs"][-1]
    assert mean_precision(by_toml(ulara, "default")) == pytest.approx(figure)
    # In a service the judge's labels are fitted in the background, and may come a request later.
    assert mean_precision(by_python(report, "default")) == pytest.approx(figure, rel=0.02)
    assert figure > 1.05 * promised(report_on("-m ulara-robust")["streams"]["default"])[1]


def test_the_command_after_learning_first_gives_the_figure(ulara, report_on):
    report = report_on("-m ulara-robust --learn-first")
    ulara(report["setup"]["command"].removeprefix("ulara"))
    _, figure = promised(report["streams"]["default"])
    assert mean_precision(by_python(report, "default", learn=False)) == pytest.approx(figure)


def test_the_command_that_sends_judgments_gives_the_figure_on_other_queries(ulara, report_on):
    report = report_on("-m ulara-robust -m ulara-trained:base=listnet")
    method, figure = promised(report["streams"]["default"])
    assert method == "ulara-trained:base=listnet"
    assert shlex.split(report["setup"]["command"])[2:5] == ["log.jsonl", "--qrels", "qrels"]
    in_order, rankings = sorted(TOPICS, key=lambda each: xxh3_64_intdigest(each.encode())), {}
    for unseen in (in_order[fold::FOLDS] for fold in range(FOLDS)):
        write_qrels(topic for topic in TOPICS if topic not in unseen)
        Path("advised.state").unlink(missing_ok=True)
        ulara(report["setup"]["command"].removeprefix("ulara"))
        rankings |= by_python(report, "default", unseen, learn=False)
    assert mean_precision(rankings) == pytest.approx(figure, rel=0.005)
