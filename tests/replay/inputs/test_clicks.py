import json

import pytest

from ulara.replay.inputs import BadLine, read_messages
from ulara.schemas.codec import unpacked
from ulara.schemas.errors import InputError
from ulara.schemas.feedback import actions_of
from ulara.schemas.settings import Settings

QUERY = {"query_id": "s1", "user_query": "tea", "query_response_hit_ids": ["a", "b"]}
EVENT = {
    "query_id": "s1",
    "action_name": "click",
    "event_attributes": {"object": {"object_id": "b"}},
}


def read(tmp_path, **texts):
    for name, text in texts.items():
        (tmp_path / name.replace("_", ".")).write_text(text)
    found = read_messages([tmp_path / name.replace("_", ".") for name in texts], Settings())
    return [each if isinstance(each, BadLine) else each.message for each in found]


def lines(*records):
    return "".join(f"{json.dumps(each)}\n" for each in records)


@pytest.mark.parametrize(
    "texts",
    [
        {"ubi_ndjson": lines({"index": {}}, QUERY, {"index": {}}, EVENT)},
        {"events_jsonl": lines(EVENT, EVENT), "queries_json": json.dumps([QUERY], indent=2)},
        {"ubi_jsonl": lines(QUERY | {"query_attributes": {"request_id": "x"}}, EVENT)},
        {"ubi_jsonl": lines({"query_id": "s1", "user_query": "tea"}, QUERY, EVENT)},
        {"ubi_jsonl": lines(QUERY | {"client_id": float("nan")}, EVENT)},
        *[
            {"table_csv": f"search_id;query;rank;doc_id;clicks\ns1;tea;1;a;0\ns1;tea;2;b;{count}\n"}
            for count in ("1,200", "1.200", "1\u00a0200")
        ],
        {"table_csv": "search_id,query,position,doc_id,clicked\ns1,tea,1,a,0\ns1,tea,2,b,1\n"},
        {"table_csv": "search_id;query;position;doc_id;Is Clicked\ns1;tea;2;b;TRUE\ns1;tea;1;a;\n"},
    ],
)
def test_one_page_with_a_click(tmp_path, texts):
    request, feedback = read(tmp_path, **texts)
    assert (request.query, unpacked(request.rankings[0]).items) == ("tea", ["a", "b"])
    assert (feedback.request_id, feedback.shown) == ("s1", ["a", "b"])
    assert actions_of(feedback) == [("b", "click")]


def test_a_visit_follows_its_request_in_a_log_and_a_bad_line_costs_only_itself(tmp_path):
    lists = {"stream": "shop", "rankings": [{"ranker": "bm25", "items": ["b", "a"]}]}
    log = lines({"request_id": "s1"} | lists, {"request_id": "s2"} | lists)
    bad, *found = read(tmp_path, ubi_jsonl=lines(QUERY) + "{oops\n" + lines(EVENT), log_jsonl=log)
    assert bad.place.line == 2
    assert [(each.request_id, each.stream, each.is_feedback) for each in found] == [
        ("s1", "shop", False),
        ("s1", "shop", True),
        ("s2", "shop", False),
    ]


def test_a_bad_record_in_an_array_is_named_by_its_position(tmp_path):
    bad, *_ = read(tmp_path, ubi_json=json.dumps([QUERY, EVENT | {"timestamp": "noon"}], indent=1))
    assert "record 2: " in str(bad)


def test_a_table_may_have_texts_beside_its_clicks(tmp_path):
    table = "query_id,rank,doc_id,content,clicked\ns1,2,b,black,1\ns1,1,a,green,0\n"
    _, feedback = read(tmp_path, table_csv=table)
    assert (feedback.shown, feedback.clicks) == (["a", "b"], ["b"])


def test_pages_that_are_published_add_no_ranker_to_the_stream(tmp_path):
    (path := tmp_path / "ubi.jsonl").write_text(lines(QUERY, EVENT))
    (entry,) = read_messages([path], Settings(), has_other_requests=True)
    assert (entry.message.shown, entry.message.rankings) == (["a", "b"], ())


def test_a_clicked_cell_that_is_neither_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 2: the clicked 'maybe' must be true or false"):
        read(tmp_path, table_csv="query_id,rank,doc_id,clicked\ns1,1,a,maybe\n")
