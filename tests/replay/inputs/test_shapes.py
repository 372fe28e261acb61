"""Files whose rows are nested, hold lists, or could be taken for another format."""

import io
import json
import zipfile

import pyarrow as pa
import pytest
from pyarrow import parquet

from ulara.replay.evaluation import Evaluator
from ulara.replay.inputs import TableOptions, read_qrels
from ulara.schemas.errors import InputError

HITS = [{"docid": "x", "score": 1.0}, {"docid": "y", "score": 3.0}]
MTEB = {"mteb_model_meta": {"model_name": "m"}, "default": {"dev": {"7": {"x": 1, "y": 3}}}}


def as_parquet(**columns):
    parquet.write_table(pa.table(columns), written := io.BytesIO())
    return written.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.csv", 'qid,doc_id\n7,"[""y"", ""x""]"\n8,[]\n'),
        ("r.csv", "qid;doc_ids;scores\n7;['x', 'y'];[1.0, 3.0]\n"),
        ("r.parquet", as_parquet(qid=[7, 8], retrieved_ids=[["x", "y"], None], rank=[[2, 1], []])),
        ("r.jsonl", '{"qid": 7, "doc_id": ["y", "x"]}'),
        ("r.json", json.dumps([{"qid": 7, "hits": HITS}, {"qid": 8, "hits": []}])),
        ("r.json", json.dumps({"name": "a", "searches": [{"qid": 7, "hits": HITS}]}, indent=1)),
        ("r.jsonl", json.dumps({"query": {"qid": 7, "text": "oolong"}, "candidates": HITS})),
        ("r.json", json.dumps([hit | {"qid": 7, "authors": [{"id": 1}]} for hit in HITS])),
        ("r.json", json.dumps(MTEB)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_lists_in_cells_and_nested_records(save, lists, name, content):
    assert lists(save(name, content)) == {"7": {"r": ["y", "x"]}}


def test_the_texts_of_a_table_come_back_as_hits(save, command_line):
    hits = [hit | {"content": f"about {hit['docid']}"} for hit in HITS]
    save("r.json", json.dumps([{"query": "oolong", "hits": hits}]))
    fused = json.loads(command_line("replay r.json")[1])
    assert fused["hits"] == [{"id": item, "text": f"about {item}"} for item in "yx"]


def zipped():
    with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
        archive.writestr("r.csv", "qid,doc_id\n7,y\n")
    return written.getvalue()


CATEGORIES = "query,topic,rank,url\nkettles,kitchen,1,x\ncups,kitchen,1,y\n"
PAGES = "3\t7\t[11, 12, 13, 14, 15, 16]\n3\t8\t[21, 22, 23, 24, 25, 26]\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("qid;doc_id\n7;['x' 'y']\n", "line 2: the item .* is not a list"),
        ("qid;doc_id\n7;['x']\n8;y\n", "line 3: the item 'y' is not a list"),
        ("qid;doc_id;score\n7;['x', 'y'];0.5\n", "--column score= to leave"),
        ("qid;doc_id;score\n7;['x', 'y'];[1]\n", "one value for each item"),
        (json.dumps([{"qid": 7, "a": HITS, "b": HITS}]), "several lists, a, b"),
        (
            json.dumps(MTEB | {"default": {"dev": {}, "test": {}}}),
            "one split, but it has dev, test",
        ),
        (json.dumps(MTEB["default"]), "'dev' is nested too deep"),
        (zipped(), "unpack it"),
        (CATEGORIES, "one 'topic' has several values of 'query'.*--column request=query"),
        (PAGES.replace("\t", ";"), "3 columns and no header"),
        (PAGES, "3 columns and no header.*--column request=column1"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_is_unclear_is_asked(save, lists, content, cause):
    with pytest.raises(InputError, match=cause):
        lists(save("r", content))


def test_the_options_that_are_asked_for_settle_it(save, lists):
    assert lists(save("r", CATEGORIES), columns=["request=query"]).keys() == {"kettles", "cups"}
    pages = lists(save("r", PAGES), columns=["request=column2", "item=column3"])
    assert pages["8"]["r"] == list(map(str, range(21, 27)))


def test_a_query_may_stand_in_one_row_and_differ_between_rankers(save, lists):
    table = "qid,query,ranker,doc_id\n7,cups,a,x\n7,,a,y\n7,cups or mugs,b,y\n"
    assert lists(save("r", table)) == {"7": {"a": ["x", "y"], "b": ["y"]}}


@pytest.mark.parametrize("comma", [",", ", "])
@pytest.mark.parametrize("items", [("x", "y"), ("101", "102")])
def test_two_raters_without_a_header_are_not_taken_for_trec_judgments(save, items, comma):
    path = save("q", "cups,{},n/a,2\ncups,{},0,1\n".format(*items).replace(",", comma))
    with pytest.raises(InputError, match="4 columns and no header"):
        read_qrels(path)
    options = TableOptions(["request=column1", "item=column2", "grade=column4"])
    assert read_qrels(path, options) == {"cups": dict(zip(items, (2, 1), strict=True))}


@pytest.mark.parametrize("indent", [None, 2])
def test_ratings_that_are_nested_and_written_as_text(save, indent):
    ratings = [{"docId": "x", "rating": "2.000"}, {"docId": "y", "rating": "0.000"}]
    saved = {"id": "1", "judgmentRatings": [{"query": "cups", "ratings": ratings}]}
    assert read_qrels(save("q.json", json.dumps(saved, indent=indent))) == {
        "cups": {"x": 2, "y": 0}
    }


def test_a_mean_rating_is_a_grade_and_is_relevant_above_zero(save):
    qrels = read_qrels(save("q", "query,docid,rating\ncups,x,1.67\ncups,y,0.5\n"))
    assert qrels == {"cups": {"x": 1.67, "y": 0.5}}
    scores = Evaluator(qrels, k=1).score("cups", ["y"])
    assert (scores["map"], scores["ndcg@1"]) == (0.5, 0.5 / 1.67)
    with pytest.raises(InputError, match="as a run's score does"):
        read_qrels(save("q", "query,docid,score\ncups,x,1.67\n"))
