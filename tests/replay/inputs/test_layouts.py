"""Files as other tools write them give the right lists, or a question that an option answers."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ulara.replay.inputs import TableOptions, read_messages, read_qrels
from ulara.schemas.errors import InputError, SettingsError
from ulara.schemas.limits import Limits

BEST_FIRST = {"s1": {"t": ["top", "next", "last"]}, "s2": {"t": ["top", "next", "last"]}}


def table(column, values):
    rows = (
        f"{request},{item},{value}\n"
        for request in BEST_FIRST
        for item, value in zip(("top", "next", "last"), values, strict=True)
    )
    return f"query_id,id,{column}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("column", "values", "role"),
    [
        ("rank", (0.8, 0.35, 0.02), "score"),  # Postgres's ts_rank
        ("rank", (30, 20, 10), "score"),
        ("distance", (0.9, 0.6, 0.1), "score"),  # Milvus with cosine
        ("score", (0.2, 0.7, 1.4), "distance"),  # LangChain with L2
    ],
)
def test_rows_that_contradict_a_columns_name(save, lists, messages, column, values, role):
    path = save("t.csv", table(column, values))
    with pytest.raises(InputError, match=f"contradict the column '{column}'.*{role}={column}"):
        lists(path)
    assert lists(path, columns=[f"{role}={column}"]) == BEST_FIRST
    assert lists(path, order="rows") == BEST_FIRST
    for options in ({"columns": [f"{column}={column}"]}, {"order": "values"}):
        assert lists(path, **options)["s1"]["t"] == ["last", "next", "top"]
    if column != "rank":
        [ranking] = messages(path, order="rows")[0].rankings
        assert (ranking.scores, ranking.lower_is_better) == (list(values), role == "distance")


def test_rows_that_do_not_contradict_it(save, lists):
    assert lists(save("t.csv", table("rank", (-8.2, -3.1, -0.4)))) == BEST_FIRST  # SQLite's FTS5
    assert lists(save("t.csv", table("rank", (3, 2, 1))))["s1"]["t"] == ["last", "next", "top"]
    assert lists(save("t.csv", table("score", (5, 9, 1))))["s1"]["t"] == ["next", "top", "last"]


def test_one_rankers_distances_among_anothers_scores(save, messages):
    rows = [
        f"1,{ranker},d{n},{n * sign}" for ranker, sign in (("k", -1), ("v", 1)) for n in range(4)
    ]
    path = save("t.csv", "\n".join(["qid,ranker,doc_id,score", *rows]))
    with pytest.raises(InputError, match=r"the rows of 'v' contradict .*--order rows"):
        messages(path)
    found = [
        (each.items[0], each.lower_is_better) for each in messages(path, order="rows")[0].rankings
    ]
    assert found == [("d0", False), ("d0", True)]


def test_beside_ranks_the_values_show_which_way_is_better(save, messages):
    path = save("t.csv", "qid,item,rank,distance\n1,a,1,0.9\n1,b,2,0.4\n")
    assert not messages(path)[0].rankings[0].lower_is_better


CHUNKS = "qid,retriever,rank,doc_id,{}\n1,k,1,man,man-2\n1,k,2,man,man-5\n1,v,1,man,man-5\n"


@pytest.mark.parametrize("other", ["chunk_id", "id"])
def test_two_columns_of_items(save, lists, other):
    path = save("t.csv", CHUNKS.format(other))
    with pytest.raises(InputError, match=f"--column item=doc_id or --column item={other}"):
        lists(path)
    assert lists(path, columns=[f"item={other}"]) == {
        "1": {"k": ["man-2", "man-5"], "v": ["man-5"]}
    }
    assert lists(path, columns=["item=Doc ID"])["1"]["v"] == ["man"]


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("qid,item,score,similarity\n1,a,2,0.1\n1,b,1,0.9\n", "score"),
        ("qid,search_id,item\n1,x,a\n1,y,a\n", "request"),
        ("qid,system,run,item\n1,s,x,a\n1,s,y,a\n", "ranker"),
    ],
)
def test_two_columns_for_any_role(save, lists, text, role):
    with pytest.raises(InputError, match=f"could each be the {role}"):
        lists(save("t.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        "qid,docid,docno,rank\n1,-1,a,0\n1,-1,b,1\n",  # PyTerrier
        "id,qid,doc_id,url,rank,position\n7,1,a,x,1,1\n8,1,b,x,2,2\n",
        "qid,doc_id,product_id,rank\n1,a,p,1\n1,b,q,2\n",
    ],
)
def test_no_question_where_the_answer_is_plain(save, lists, text):
    assert lists(save("t.csv", text)) == {"1": {"t": ["a", "b"]}}


@pytest.mark.parametrize("ordering", ["rank\n", "score\n"])
def test_a_products_model_is_not_a_ranker(save, lists, ordering):
    values = (1, 2, 3) if "rank" in ordering else (3, 2, 1)
    rows = "".join(f"1,bike{n},M{n % 2},{value}\n" for n, value in enumerate(values))
    path = save("t.csv", "qid,product_id,model," + ordering + rows)
    with pytest.raises(InputError, match=r"'model' may not name rankers.*--column ranker= "):
        lists(path)
    assert lists(path, columns=["ranker="]) == {"1": {"t": ["bike0", "bike1", "bike2"]}}
    assert set(lists(path, columns=["ranker=model"])["1"]) == {"M0", "M1"}


@pytest.mark.parametrize(
    "text",
    [
        "7,k,x,1,3.5,web\n7,k,y,2,2.5,web\n7,v,y,1,0.7,web\n7,v,z,2,0.6,web\n",
        "7,k,x,3.5,web\n7,k,y,2.5,web\n7,v,y,0.7,web\n7,v,z,0.6,web\n",
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_pyflagr(save, lists, tmp_path, text, separator):
    text = text.replace(",", separator).replace("web", "news", 1)
    assert (
        lists(save("t.csv", text)) == lists(tmp_path) == {"7": {"k": ["x", "y"], "v": ["y", "z"]}}
    )


def test_quepid(save, lists):
    text = "Query Text,Doc ID,Doc Position, Title\nred hat,8,2, Cap\nred hat,5,1, Fez\n"
    assert lists(save("t.csv", text)) == {"red hat": {"t": ["5", "8"]}}


@pytest.mark.parametrize("request_role", ["request", "query", "topic"])
def test_unknown_names(save, lists, request_role):
    path = save("t.csv", "who,need,thing,place,score\n1,9,a,1,2.5\n1,9,b,2,1.5\n2,9,b,1,0.5\n")
    with pytest.raises(InputError, match=r"among who, need, thing.*--column request=NAME"):
        lists(path)
    columns = [f"{request_role}=need", "item=thing", "ranker=who", "rank=place"]
    assert lists(path, columns=columns) == {"9": {"1": ["a", "b"], "2": ["b"]}}


@pytest.mark.parametrize("nothing", ["", "NaN", "NULL", "#N/A"])
@pytest.mark.parametrize("text", ["rank\n1,z,1,3\n1,x,3,1\n1,y,{},2", "n\n1,x,3,\n1,y,{},\n1,z,1,"])
def test_a_list_that_lacks_a_score_is_fused_by_its_order(save, messages, caplog, text, nothing):
    path = save("t.csv", "qid,docno,score," + text.format(nothing) + "\n2,a,4,1")
    lacking, whole = (message.rankings[0] for message in messages(path))
    assert (lacking.items, lacking.scores, whole.scores) == (["x", "y", "z"], None, [4])
    assert "fused by their order: 1" in caplog.text


@pytest.mark.parametrize("items", [["y", 7, "x"], [["x", 1], ["y", 3], [7, 2]]])
def test_a_dictionary_of_lists(save, lists, tmp_path, items):
    path = save("t.json", json.dumps({"1": items, "2": ["x"]}))
    save("other.json", '{"splits": [{"name": "test"}]}')
    assert lists(path) == lists(tmp_path) == {"1": {"t": ["y", "7", "x"]}, "2": {"t": ["x"]}}


def test_json_whose_numbers_rise(save, lists):
    path = save("t.json", json.dumps({"1": {f"d{n}": n for n in range(8)}}))
    with pytest.raises(InputError, match=r"rise down every list.*--order rows"):
        lists(path)
    assert lists(path, order="rows")["1"]["t"][0] == "d0"
    assert lists(path, order="values")["1"]["t"][0] == "d7"


@pytest.mark.parametrize("key", ["query_id", "request_id"])
@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_json_records(save, lists, key, name):
    rows = [{key: 1, "doc_id": 7.0, "meta": {}}, {key: 1, "doc_id": "b", "rank": 1}]
    rows[0]["rank"], rows[1]["score"] = 2, float("nan")
    text = "\n".join(map(json.dumps, rows)) if name == "t.jsonl" else json.dumps(rows, indent=1)
    assert lists(save(name, text)) == {"1": {"t": ["b", "7"]}}


def test_json_records_with_unknown_names_or_a_broken_line(save, lists):
    with pytest.raises(InputError, match="among need, thing"):
        lists(path := save("t.jsonl", '{"need": 1, "thing": "a"}\n{"need": 1, "thing": "b"}'))
    assert lists(path, columns=["request=need", "item=thing"]) == {"1": {"t": ["a", "b"]}}
    with pytest.raises(InputError, match="line 2: JSON is malformed"):
        lists(save("t.jsonl", '{"qid": 1, "id": "a"}\n{"qid": 1, "id'))


@pytest.mark.parametrize("score", ["null", "NaN"])
def test_a_logged_list_with_an_unusable_score_is_fused_by_its_order(save, lists, score):
    ranking = f'{{"ranker": "v", "items": ["NaN", "b"], "scores": [0.4, {score}]}}'
    path = save("t.jsonl", f'{{"request_id": "r", "rankings": [{ranking}]}}')
    assert lists(path) == {"r": {"v": ["NaN", "b"]}}


@pytest.mark.parametrize(
    "line", ["4 Q0 Route 66 2 1.5 x", "4 Q0 Route 66 67 2 1.5 x", "red hat Q0 66 2 1.5 x"]
)
def test_an_id_with_a_space_in_a_run_is_refused(save, lists, line):
    with pytest.raises(InputError, match=r"line 2: .*an id seems to hold a space"):
        lists(save("t.run", f"4 Q0 a 1 2.5 x\n{line}\n4 Q0 b 3 0.5 x"))


def test_between_tabs_an_id_may_hold_a_space(save, lists):
    path = save("t.run", "4\tQ0\ta\t1\t2.5\tx\n4\tQ0\tRoute 66\t2\t1.5\tx\n")
    assert lists(path) == {"4": {"t": ["a", "Route 66"]}}


@pytest.mark.parametrize("header", ["run,map,ndcg,p10,mrr\n", ""])
def test_a_table_of_metrics_in_a_folder_is_left_out(save, lists, tmp_path, caplog, header):
    save("k.run", "1 Q0 a 1 2 k\n")
    save("metrics.csv", header + "k,0.2,0.4,0.3,0.6\nv,0.3,0.5,0.4,0.7\n")
    assert lists(tmp_path) == {"1": {"k": ["a"]}}
    assert "metrics.csv is left out" in caplog.text


def test_the_columns_are_named_once_for_each_kind_of_table(save):
    said, text = [], "QID,docno,score,brand\n1,a,2,x\n"
    paths = [save("a.csv", text), save("b.csv", text), save("c.run", "1 Q0 a 1 2 x")]
    list(read_messages(paths, Limits(), options=TableOptions(on_columns=said.append)))
    assert said == [f"{paths[0]}: columns request=QID, item=docno, score=score; not read: brand"]


def test_a_mistaken_option_is_refused(save, lists):
    with pytest.raises(SettingsError, match="item=chnk: no table has such a column"):
        lists(save("t.csv", "qid,item\n1,a\n"), columns=["item=chnk"])
    with pytest.raises(InputError, match="no column for --column item=chnk"):
        lists(save("t.csv", CHUNKS.format("chunk_id")), columns=["item=chnk"])
    with pytest.raises(SettingsError, match="the roles are request, item"):
        TableOptions(columns=["colour=red"])
    with pytest.raises(SettingsError, match="WORD=NUMBER"):
        TableOptions(grades=["Exact=high"])


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(4)), st.permutations(range(6)))
def test_named_columns_give_the_same_lists_in_any_order(save, lists, places, row_order):
    rows = [[str(n % 2), "kv"[n % 3 % 2], f"d{n}", str(n)] for n in row_order]
    text = "\n".join(",".join(row[at] for at in places) for row in [list("wxyz"), *rows])
    found = lists(save("t.csv", text), columns=["request=w", "ranker=x", "item=y", "score=z"])
    assert found == {"0": {"k": ["d2", "d0"], "v": ["d4"]}, "1": {"k": ["d5", "d3"], "v": ["d1"]}}


def test_unrated_rows_are_passed_over(save, caplog):
    path = save("q.csv", "query,docid,rating\nhat,a,2.0\nhat,b,\nbelt\nscarf,,\n")
    assert read_qrels(path) == {"hat": {"a": 2}}
    assert "rows with no grade, passed over: 2" in caplog.text


@pytest.mark.parametrize("text", ["qid,doc_id\n1,a\n1,b\n", "1\ta\n1\tb\n", '{"1": ["a", "b"]}'])
def test_relevant_pairs_have_grade_one(save, text):
    assert read_qrels(save("q", text)) == {"1": {"a": 1, "b": 1}}


@pytest.mark.parametrize(
    "text",
    [
        "id\tquery_id\tproduct_id\tlabel\n0\t1\ta\tGood\n1\t1\tb\tPoor\n2\t1\tc\tgood\n",
        "1 0 a Good\n1 0 b Poor\n1 0 c good\n",
    ],
)
def test_grades_in_words(save, text):
    with pytest.raises(InputError, match="--grade Good=N --grade Poor=N"):
        read_qrels(path := save("q.tsv", text))
    with pytest.raises(InputError, match=r"relevant: --grade Poor=N$"):
        read_qrels(path, TableOptions(grades=["good=2"]))
    options = TableOptions(grades=["good=2", "POOR=0"])
    assert read_qrels(path, options) == {"1": {"a": 2, "b": 0, "c": 2}}


def test_true_and_false_need_no_option(save):
    assert read_qrels(save("q", "qid,id,relevant\n1,a,TRUE\n1,b,False")) == {"1": {"a": 1, "b": 0}}


@pytest.mark.parametrize("names", ["ann,bob,agreed", "label,rating,agreed"])
def test_several_ratings(save, names):
    path = save("q.csv", f"query,docid,{names}\nhat,a,1,2,2\nhat,b,1,0,0\n")
    with pytest.raises(InputError, match="--column grade="):
        read_qrels(path)
    assert read_qrels(path, TableOptions(["grade=agreed"])) == {"hat": {"a": 2, "b": 0}}
