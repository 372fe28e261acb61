import pytest

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.settings import Settings
from ulara.schemas.ubi import UbiReader, json_values, records_in
from ulara.schemas.visitors import pseudonym

TIME = "2026-03-14T09:30:00Z"


def event(action="click", position=None, **more):
    attributes = {"object": {"object_id": 7}, "position": position or {"ordinal": 2}}
    record = {"query_id": "s", "action_name": action, "timestamp": TIME}
    return record | {"event_attributes": attributes} | more


def read(record, **settings):
    return UbiReader(Settings(**settings)).feedback(record)


@pytest.mark.parametrize("hits", ["query_response_hit_ids", "query_response_object_ids"])
def test_a_query_is_a_page_that_was_shown(hits):
    found = read({"query_id": "s", "user_query": "tea", "client_id": "ada", hits: ["a", "b"]})
    assert (found.request_id, found.query, found.shown) == ("s", "tea", ["a", "b"])
    assert found.visitor == pseudonym("ada")


@pytest.mark.parametrize(
    ("position", "places"),
    [
        ({"ordinal": 2}, {"7": 2}),
        ({"ordinal": "2"}, {"7": 2}),
        ({"ordinal": {"index": 2}}, {"7": 2}),
        ({"xy": {"x": 1, "y": 2}}, None),
    ],
)
def test_an_event_is_an_action(position, places):
    found = read(event("add_to_cart", position))
    assert (found.actions, found.places) == ({"7": "add_to_cart"}, places)


@pytest.mark.parametrize("time", [TIME, "2026-03-14T10:30:00+01:00", TIME[:-1], 1773480600000])
def test_times(time):
    assert read(event(timestamp=time)).time == 1773480600


def test_events_that_say_nothing_of_a_result_are_skipped():
    assert read(event("impression")) is None
    assert read(event(event_attributes={"position": {}, "object": {"idle": 5}})) is None
    assert read(event(query_id=None)) is None
    assert read(event("watch"), action_values={"watch": 2}).actions == {"7": "watch"}


@pytest.mark.parametrize(
    ("record", "cause"),
    [({"a": 1}, "user_query"), (3, "object"), (event(timestamp="soon"), "timestamp")],
)
def test_what_is_not_ubi_is_refused(record, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        read(record)


@pytest.mark.parametrize(
    "text",
    [
        b'{"a": 1}\n{"a": 2}\n',
        b'[\n {"a": 1},\n {"a": 2}\n]',
        b'{"index": {"_index": "ubi_events"}}\n{"a": 1}\n{"create": {}}\n{"a": 2}',
        b'{"hits": {"hits": [{"_source": {"a": 1}}, {"_source": {"a": 2}}]}}',
    ],
)
def test_records_come_bare_or_wrapped(text):
    assert [x for value in json_values(text) for x in records_in(value)] == [{"a": 1}, {"a": 2}]
