import threading

import pytest

from tests.aggregator.lists import LISTS, teach
from ulara import Aggregator
from ulara.engine.local import LocalEngine
from ulara.engine.stream import StreamLearner
from ulara.schemas.errors import StateError
from ulara.schemas.settings import Settings
from ulara.state.format import serialise


def test_the_state_always_opens_and_nothing_hangs(assert_passes):
    assert_passes("tests.aggregator.interruptions", "36")


def test_a_step_that_fails_is_never_saved(tmp_path, monkeypatch):
    with teach(Aggregator(state=tmp_path / "state"), 3) as aggregator:
        aggregator.mute("a")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
            patch.setattr(StreamLearner, "learn", lambda *_: 1 / 0)
            aggregator.learn(LISTS, stream="new")
    with Aggregator(state=tmp_path / "state") as after:
        assert (after.counts(), after.streams()) == ({"requests": 3}, ["default"])
        assert after.control().muted == {"a"}


def test_a_handler_may_close_while_its_thread_reads_and_another_waits(tmp_path):
    aggregator = teach(Aggregator(state=tmp_path / "state"), 3)
    with aggregator._backend.lock:
        (other := threading.Thread(target=aggregator._backend.save)).start()
        aggregator.close()
    other.join()
    with Aggregator(state=tmp_path / "state") as after:
        assert after.counts() == {"requests": 3}


def spoiled(tmp_path, change):
    with Aggregator(state=tmp_path / "sound") as aggregator:
        for stream in ("sound", "spoiled"):
            teach(aggregator, stream=stream)
        aggregator.cap("a", 0.2, stream="spoiled")
        report = aggregator.report()
    snapshot = aggregator._backend._engine.snapshot()
    change(snapshot.fields)
    (tmp_path / "state").write_bytes(serialise(snapshot))
    return tmp_path / "state", report


@pytest.mark.parametrize(("field", "queries"), [("rankers", 20), ("summary", 0)])
def test_a_damaged_stream_is_set_aside_and_costs_no_other(tmp_path, caplog, field, queries):
    path, before = spoiled(tmp_path, lambda fields: fields.pop(f"{field}:spoiled"))
    with Aggregator(state=path) as aggregator:
        assert aggregator.report()["sound"] == before["sound"]
        assert aggregator.control("spoiled").capped == {"a": 0.2}
        teach(aggregator, 1, stream="spoiled")
    assert "stream 'spoiled' is damaged and set aside" in caplog.text
    with Aggregator(state=path) as again:
        assert again.report()["spoiled"]["queries"] == queries + 1
        assert again.counts()["streams_set_aside"] == 1


def test_a_stream_from_a_newer_release_is_not_set_aside(tmp_path):
    def raise_the_version(fields):
        stored = fields["rankers:spoiled"]
        fields["rankers:spoiled"] = stored[:5] + b"\x63" + stored[6:]

    path, _ = spoiled(tmp_path, raise_the_version)
    with pytest.raises(StateError, match="upgrade ulara"):
        LocalEngine(Settings(), path.read_bytes())
