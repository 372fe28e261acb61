import gzip
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ulara.replay.inputs import Place, read_messages
from ulara.schemas.errors import InputError
from ulara.schemas.limits import Limits

RUN = "1 Q0 a 1 2.5 x\n1 Q0 b 2 1.5 x\n2 Q0 c 1 9 x\n"


@pytest.mark.parametrize(
    "text",
    [
        RUN,
        RUN.rstrip(),
        RUN.replace("\n", "\r\n"),
        RUN.replace("\n", "\r"),
        RUN.replace(" ", "\t"),
        RUN.replace(" ", ","),
        RUN.replace(" ", ";").replace(".", ","),
        RUN.replace(" x", ""),
        "\ufeff" + RUN,
        "# made by hand\n\n" + RUN + " \n\n",
        "qid Q0 docno rank score tag\n" + RUN.replace(" x", " r"),
        "  1  Q0   b  0  1.5  x and more\n2 AF c 0 9 x\n  1\tQ0   a  0  25e-1  x\n",
        "1\ta\t1\t2.5\n1\tb\t2\t1.5\n2\tc\t1\t9.0\n",
        "1 b 1.5\n1 a 2.5\n2 c 9\n",
        '{"2": {"c": 9}, "1": {"b": 1.5, "a": 2.5}}',
        '{\n  "1": {\n    "b": 1.5,\n    "a": 2.5\n  },\n  "2": {"c": 9}\n}\n',
    ],
)
@pytest.mark.parametrize("name", ["r.run", "r.txt.gz"])
def test_every_spelling_of_a_run_gives_the_same_requests(save, messages, name, text):
    found = [
        (m.request_id, r.ranker, r.items, r.scores)
        for m in messages(save(name, text))
        for r in m.rankings
    ]
    assert found == [("1", "r", ["a", "b"], [2.5, 1.5]), ("2", "r", ["c"], [9])]


def test_scores_decide_then_ids_descending_and_never_ranks(save, lists):
    path = save("r.run", "1 Q0 10 1 1 x\n1 Q0 9 2 1 x\n1 Q0 007 3 2 x\n")
    assert lists(path) == {"1": {"r": ["007", "9", "10"]}}


@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.dictionaries(
        st.text("abé1", min_size=1, max_size=2),
        st.sampled_from([0.0, -0.0, -1.0, 1.0, 1 + 1e-9, 1 + 1e-6, 1e-60]),
        min_size=1,
    )
)
def test_the_order_is_the_one_that_trec_eval_uses(save, lists, scores):
    pytrec_eval = pytest.importorskip("pytrec_eval", reason="it has no wheel for Linux on Arm")
    path = save("r.run", "".join(f"q Q0 {item} 0 {score} x\n" for item, score in scores.items()))
    for rank, item in enumerate(lists(path)["q"]["r"], 1):
        evaluator = pytrec_eval.RelevanceEvaluator({"q": {item: 1}}, {"recip_rank"})
        assert evaluator.evaluate({"q": scores})["q"]["recip_rank"] == pytest.approx(1 / rank)


def test_an_ms_marco_run_is_ordered_by_rank_and_has_no_scores(save, messages):
    ((ranking,),) = (m.rankings for m in messages(save("r.tsv", "5\t70\t10\n5\t71\t2\n5\t72\t1\n")))
    assert (ranking.items, ranking.scores, ranking.ranks) == (["72", "71", "70"], None, None)


def test_a_topic_may_start_like_a_comment(save, lists):
    assert lists(save("r.run", RUN + "#tag Q0 a 1 1 x\n"))["#tag"] == {"r": ["a"]}


def test_topics_come_in_natural_order_whatever_the_order_of_files(save, lists):
    one, two = (
        save("a.run", "q10 Q0 a 1 1 x\nq2 Q0 a 1 1 x\n"),
        save("b.run", "q9 Q0 b 1 1 x\nq2 Q0 b 1 1 x\n"),
    )
    expected = [("q2", {"a": ["a"], "b": ["b"]}), ("q9", {"b": ["b"]}), ("q10", {"a": ["a"]})]
    assert list(lists(one, two).items()) == list(lists(two, one).items()) == expected


def test_joined_runs_are_told_apart_by_their_tags(save, lists):
    path = save("all.run", "1 Q0 a 1 2 x\n1 Q0 b 2 1 x\n1 Q0 b 1 9 y\n")
    assert lists(path) == {"1": {"x": ["a", "b"], "y": ["b"]}}


def test_ids_that_read_like_column_names_are_not_a_header(save, lists):
    path = save("r.run", "query Q0 doc 1 2 run\nquery Q0 b 2 1 run\n")
    assert lists(path) == {"query": {"r": ["doc", "b"]}}


def test_tags_that_vary_within_one_run_mean_nothing(save, lists):
    assert lists(save("r.run", "1 Q0 a 1 2 x\n1 Q0 b 2 1 y\n")) == {"1": {"r": ["a", "b"]}}


def test_a_request_has_the_place_of_its_first_list(save):
    path = save("r.run", RUN)
    assert [entry.place for entry in read_messages([path], Limits())] == [
        Place(str(path), 1),
        Place(str(path), 3),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"2 Q0 d 2 high x", "the score 'high' is not a finite number"),
        (b"2 Q0 d 2 nan x", "the score 'nan' is not a finite number"),
        (b"2 Q0 d 2 1,234 x", "the score '1,234' is not"),
        (b"2 Q0 two words 2 1 x", "expected 6 columns, found 7: an id seems to hold a space"),
        (b"2 Q0 d 2", "expected 6 columns, found 4"),
        (b"2 Q0 caf\xe9 2 1 x", "the text is not UTF-8"),
        (b"2 Q0 " + b"d" * 2049 + b" 2 1 x", "the item 'd+' is over max_id_bytes"),
    ],
    ids=range(7),
)
def test_a_wrong_line_is_named(save, messages, line, cause):
    with pytest.raises(InputError, match=f"r.run, line 5: {cause}"):
        messages(save("r.run", RUN.encode() + b"\n" + line))


def test_lines_are_counted_across_blocks(save, messages):
    text = "".join(f"{n // 100} Q0 document-{n} 1 1 x\n" for n in range(100_000))
    with pytest.raises(InputError, match="line 100001: expected 6 columns"):
        messages(save("r.run", text + "cut"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(RUN.encode())[:-9], "damaged or cut short"),
        (RUN.encode("utf-16"), "save it as UTF-8"),
        ("Dear reader,\n", "expected a TREC run"),
        ("1 0 a 1\n1 0 b 0\n", "these are judgments"),
        ("1 a 30\n1 b 20\n", "the third column may be scores"),
        ('{"1": {"a": 1, "b": null}}', "query '1' must hold a number for each item"),
        ('{"1": {"a": 1},\n"2": oops}', "line 2: JSON is malformed"),
        ('{"1": {"": 1}}', "is empty or over max_id_bytes"),
        ('[\n{\n"request_id": 1, "rankings": []}]', "one message on each line"),
    ],
    ids=range(9),
)
def test_a_wrong_file_is_named(save, messages, content, cause):
    with pytest.raises(InputError, match=f"wrong.*{cause}"):
        messages(save("wrong", content))


def test_limits_hold(save, messages):
    one, two = save("a.run", RUN), save("b.json", '{"1": {"a": 1, "b": 2}}')
    for path in (one, two):
        with pytest.raises(InputError, match="has 2 items, and max_items is 1"):
            messages(path, max_items=1)
    with pytest.raises(InputError, match="max_rankers"):
        messages(one, two, max_rankers=1)


@pytest.mark.parametrize(
    ("text", "unwanted"),
    [
        (RUN, "pandas"),
        ("qid,docno,score\n1,a,2\n1,b,1\n2,c,\n", "pandas"),
        ('{"request_id": 1, "judgments": {}}', "pyarrow"),
    ],
)
def test_reading_standard_input_imports_nothing_it_does_not_need(text, unwanted):
    script = (
        "import sys; from ulara.replay.inputs import read_messages;"
        "from ulara.schemas.limits import Limits;"
        "print(list(read_messages(['-'], Limits()))[0].message.request_id, *sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=gzip.compress(text.encode())
    )
    request_id, *modules = output.decode().split()
    assert request_id == "1"
    assert not {unwanted, "numba"} & set(modules)


def test_scores_that_tie_in_single_precision_never_rise(save, messages):
    path = save("r.run", "1 Q0 a 1 0.900000002 x\n1 Q0 b 2 0.900000001 x\n1 Q0 c 3 0.1 x\n")
    (ranking,) = messages(path)[0].rankings
    assert (ranking.items, ranking.scores) == (["b", "a", "c"], [0.900000001, 0.900000001, 0.1])
