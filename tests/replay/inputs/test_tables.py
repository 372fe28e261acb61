from datetime import UTC, datetime

import pyarrow as pa
import pytest
from pyarrow import parquet

from ulara.schemas.errors import InputError

ROWS = "z,x,007,1.5\nz,x,a b,2.5\nz,y,NA,3\nb,y,c,4\n"
TABLE = "qid,ranker,docno,score\n" + ROWS
LISTS = [("z", {"x": ["a b", "007"], "y": ["NA"]}), ("b", {"y": ["c"]})]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " | "),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace("a b", '"a b"').replace("\n", "\r\n"),
        TABLE.replace("\n", ",,\n"),
        "Request ID,System,Item,SCORE\n" + ROWS,
        "\ufeffquery,run,doc_id,similarity\n" + ROWS,
        "Results by query and document\n,,,\n\n" + TABLE.replace("\nz", "\n\n,,,\n \nz"),
    ],
)
def test_every_spelling_of_a_table_gives_its_requests_in_its_own_order(save, lists, text):
    assert list(lists(save("t.csv", text)).items()) == LISTS


def test_parquet_columns_may_have_any_plain_type(messages, tmp_path):
    moment = datetime(2024, 3, 15, tzinfo=UTC)
    columns = {
        "qid": [7, 7, 7],
        "ranker": pa.array(["x", "x", "y"]).dictionary_encode(),
        "doc_id": [10, 11, 12],
        "score": pa.array([0.1, 0.2, None], pa.float32()),
        "time": [moment] * 3,
        "embedding": [[1.0]] * 3,
    }
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    (message,) = messages(tmp_path / "t.parquet")
    assert (message.request_id, message.time) == ("7", moment.timestamp())
    assert [(r.items, r.scores) for r in message.rankings] == [
        (["11", "10"], [0.2, 0.1]),
        (["12"], None),
    ]


def test_a_cut_parquet_file_is_an_error(messages, tmp_path):
    path = tmp_path / "t.parquet"
    parquet.write_table(pa.table({"qid": [1], "docno": [2]}), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"t\.parquet: cannot be read"):
        messages(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("qid,item\n1,a\n1,c\n1,b\n", (["a", "c", "b"], None, False, None)),
        ("qid,item,rank\n1,a,5\n1,b,0\n", (["b", "a"], None, False, None)),
        ("qid,item,rank\n1,a,0\n1,b,0\n1,c,2\n", (["b", "a", "c"], None, False, [1, 1, 3])),
        ("qid,item,distance\n1,a,2\n1,b,1\n", (["b", "a"], [1, 2], True, None)),
        ("qid,item,rank,score\n1,a,1,5\n1,b,2,5\n", (["a", "b"], [5, 5], False, None)),
        ("qid,item,rank,score\n1,a,1,5\n1,b,2,6\n", (["a", "b"], [5, 6], True, None)),
        (
            "qid,item,score\n1,a,1700000001\n1,b,1700000000\n",
            (["a", "b"], [1700000001, 1700000000], False, None),
        ),
    ],
)
def test_what_orders_a_list(save, messages, text, expected):
    (ranking,) = messages(save("t.csv", text))[0].rankings
    assert (ranking.items, ranking.scores, ranking.lower_is_better, ranking.ranks) == expected


@pytest.mark.parametrize("score", ["-1,234.5", "-1.234,5", "-1\u00a0234,5", "\u22121234.5"])
def test_spellings_of_a_number(save, messages, score):
    (ranking,) = messages(save("t.csv", f"qid;item;score\n1;a;{score}\n"))[0].rankings
    assert ranking.scores == [-1234.5]


def test_a_table_of_one_ranker_keeps_its_order_and_takes_the_files_name(save, lists):
    found = lists(save("t.csv", "qid,item\n2,a\n1,b\n"))
    assert list(found.items()) == [("2", {"t": ["a"]}), ("1", {"t": ["b"]})]


def test_streams_times_and_query_text(save, messages):
    text = "query_id,query,stream,item,time\n1,hat,web,a,20\n1,cap,,b,10\n"
    found = [(m.request_id, m.query, m.stream, m.time) for m in messages(save("t.csv", text))]
    assert found == [("1", "cap", "default", 10), ("1", "hat", "web", 20)]


@pytest.mark.parametrize(
    "time",
    [
        "1710513000",
        "1710513000000",
        "20240315143000",
        "2024-03-15T15:30:00+01:00",
        "2024-03-15 14:30",
        "2024/03/15 14:30:00",
        "15.03.2024 14:30",
        "3/15/2024 2:30 PM",
        "15 Mar 2024 14:30",
        '"March 15, 2024 14:30"',
    ],
)
def test_spellings_of_a_time(save, messages, time):
    assert messages(save("t.csv", f"qid,item,time\n1,a,{time}\n"))[0].time == 1710513000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("qid,item,time\n1,a,01/02/2024\n", "line 2: the time '01/02/2024' may have the day or"),
        ("qid,item,time\n1,a,5\n2,a,soon\n", "line 3: the time 'soon' is not understood"),
        ("query,item,time\nhat,a,5\nhat,a,9\n", "line 2: 'hat' is asked at several times"),
        ("qid;item;score\n1;a;1,234\n", "line 2: the score '1,234' is not"),
        ("qid,item,score\n1,a,2\n1,b,\n1,c,3\n", "line 3: the score is empty"),
        ('title\nqid,item,note\n1,a,"two\nlines"\n \n1,,x\n', "line 6: the item is empty"),
        ("qid,item\n1,a\n\n1,b,c\n", "line 4: expected 2 columns, found 3"),
        ('qid,item\n1,"a\n1,b\n', "line 2: a quote is never closed"),
        ("qid,item,time\n1,a,45353.6\n", "looks like a spreadsheet's day number"),
        ("qid,item,algo\n1,a,x\n1,a,y\n", "tells its lists apart: algo"),
        ('qid\tquery\titem\n1\t"hat\ta\n1\t"hat\tb\n', "line 2: a quote is never closed"),
        ("qid,item,bm25_score,dense_score\n1,a,1,2\n", "--column score=NAME.* bm25_score, dense_"),
        ("qid,score\n1,2\n", "which column is the item, among qid, score"),
    ],
)
def test_a_wrong_table_is_explained(save, messages, text, cause):
    with pytest.raises(InputError, match=cause):
        messages(save("t.csv", text))


def test_two_files_cannot_both_hold_one_list(save, messages):
    with pytest.raises(InputError, match=r"b\.csv, line 2: 'x' already has a list .*a\.csv"):
        messages(save("a.csv", TABLE), save("b.csv", TABLE))


def test_ids_that_became_floats_are_whole_numbers_again(lists, tmp_path):
    path = tmp_path / "t.parquet"
    parquet.write_table(pa.table({"qid": [7.0], "docno": [1234567890123.0]}), path)
    assert lists(path) == {"7": {"t": ["1234567890123"]}}


def test_a_ranking_by_row_order_is_pointed_out_if_a_column_goes_unread(save, lists, caplog):
    lists(save("plain.csv", ",qid,item\n0,1,a\n"))
    assert not caplog.text
    lists(save("t.csv", "qid,item,bm25\n1,a,3\n"))
    assert "the order of its rows is the ranking" in caplog.text


def test_a_run_whose_topics_no_other_has_is_pointed_out(save, lists, caplog):
    runs = [save(f"{name}.csv", f"qid,item\n{topic},a\n") for name, topic in enumerate([7, 7, 7.0])]
    lists(*runs)
    assert caplog.messages == [
        f"{runs[2]} shares no topic with another run; its own are like '7.0'"
    ]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_header_alone_is_no_ranking(save, messages, ending):
    with pytest.raises(InputError, match="there are no rankings"):
        messages(save("t.csv", "title\nqid,item" + ending))
