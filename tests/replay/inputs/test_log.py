import os
import sys
from types import SimpleNamespace

import pytest

from ulara.replay.inputs import BadLine, Place, read_messages
from ulara.schemas.errors import InputError
from ulara.schemas.limits import Limits


def line(request_id):
    return b'{"request_id": %d, "rankings": [{"ranker": "r", "items": ["a"]}]}\n' % request_id


@pytest.mark.parametrize("name", ["log.jsonl", "log.gz", "log.json"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"oops", "malformed"),
        (b'{"request_id": 9}', "no rankings"),
        (b'{"request_id": "\xff"}', "not UTF-8"),
        (b"x" * 300_000, "longer than max_message_bytes"),
    ],
    ids=range(4),
)
def test_a_bad_line_loses_no_other(save, name, bad, cause):
    path = save(name, bad + b"\n" + line(1) + b" \r\n" + bad + b"\n" + line(2).rstrip())
    entries = list(read_messages([path], Limits(max_message_bytes=1024)))
    assert [entry.place for entry in entries] == [Place(str(path), n) for n in (1, 2, 4, 5)]
    assert [entry.message.request_id for entry in entries[1::2]] == ["1", "2"]
    assert all(isinstance(entry, BadLine) and cause in str(entry) for entry in entries[::2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[\n" + line(1) + b"]", "an array into lines"),
        (line(1).decode().encode("utf-16"), "UTF-8"),
    ],
    ids=["array", "utf-16"],
)
def test_a_log_that_is_wrong_throughout_gets_one_error(save, messages, content, cause):
    with pytest.raises(InputError, match=cause):
        messages(save("log.jsonl", content))


def test_logs_follow_runs_in_the_order_given(save, lists):
    paths = (
        save("z.jsonl", b"\xef\xbb\xbf" + line(3)),
        save("r.run", "5 Q0 a 1 1 x"),
        save("a.jsonl", line(1)),
    )
    assert list(lists(*paths)) == ["5", "3", "1"]


def test_a_message_longer_than_the_preview_is_whole(save, messages):
    query = "é" * 2**21
    (message,) = messages(
        save("log", f'{{"request_id": 1, "query": "{query}", "judgments": {{}}}}')
    )
    assert message.query == query


def test_a_pipe_is_read_as_its_lines_arrive(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as incoming, os.fdopen(writer, "wb", 0) as outgoing:
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=incoming))
        entries = read_messages(["-"], Limits())
        for number in (1, 2):
            outgoing.write(line(number))
            assert next(entries).place == Place("standard input", number)
        entries.close()
        assert not incoming.closed


def test_a_log_may_begin_with_many_lines_of_another_program(save):
    path = save("log.jsonl", b'{"level": "info"}\n' * 50 + line(1))
    assert list(read_messages([path], Limits()))[-1].message.request_id == "1"
