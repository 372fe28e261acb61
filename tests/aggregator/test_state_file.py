import gc
import subprocess
import sys

import pytest

from tests.aggregator.lists import LISTS, teach
from tests.worker.deployment import eventually
from ulara import Aggregator
from ulara.aggregator import embedded
from ulara.schemas.errors import StateError, UlaraError
from ulara.stores import state_file


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "_SAVE_SECONDS", 0.02)
    monkeypatch.setattr(state_file, "_PATIENCE", 0.1)
    return tmp_path / "new" / "state"


def test_everything_goes_on_after_a_restart(path):
    with teach(Aggregator(state=path)) as first:
        first.learn(LISTS, request_id="r")
        first.cap("a", 0.2)
    with Aggregator(state=str(path)) as second:
        assert second.fuse(LISTS) == first.fuse(LISTS)
        second.learn(LISTS, request_id="r")
        second.feedback("r", judgments={"z": 1, "q": 0})
        assert second.counts() == {"requests": 21, "repeated_requests": 1, "feedback": 1}
    with pytest.raises(StateError, match="is closed"):
        first.learn(LISTS)


def test_it_is_saved_in_the_background_and_only_after_a_change(path):
    with teach(Aggregator(state=path), 1):
        eventually(path.exists)
    before = path.stat().st_ino, path.stat().st_mtime_ns
    with Aggregator(state=path) as again:
        assert again.fuse(LISTS).weights_version == 1
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == before


def test_one_that_is_dropped_saves_and_lets_go(path, monkeypatch):
    monkeypatch.setattr(embedded, "_SAVE_SECONDS", 60)
    monkeypatch.setattr(state_file, "_PATIENCE", 30)
    teach(Aggregator(state=path), 3)
    gc.collect()
    with Aggregator(state=path) as second:
        assert second.counts() == {"requests": 3}


@pytest.mark.parametrize(
    ("place", "cause"), [(0, "not ulara's state"), (5, "upgrade ulara"), (-1, "corrupt")]
)
def test_bad_state_is_refused_and_left_untouched(path, place, cause):
    teach(Aggregator(state=path)).close()
    spoiled = bytearray(path.read_bytes())
    spoiled[place] ^= 64
    path.write_bytes(spoiled)
    for _ in range(2):
        with pytest.raises(StateError, match=f"{path}.*{cause}"):
            Aggregator(state=path)
    assert path.read_bytes() == spoiled


def test_a_file_has_one_holder(path):
    with Aggregator(state=path), pytest.raises(StateError, match="in use"):
        Aggregator(state=path)


def test_what_another_program_wrote_is_not_overwritten(path):
    aggregator = Aggregator(state=path)
    path.write_text("theirs")
    with pytest.raises(UlaraError, match="changed by another program"):
        teach(aggregator).close()
    assert path.read_text() == "theirs"


FORKING = """
import os, sys
from ulara import Aggregator, UlaraError

aggregator, lists = Aggregator(state=sys.argv[1]), {"a": ["x"]}
aggregator.learn(lists)
if os.fork() == 0:
    try:
        aggregator.learn(lists)
    except UlaraError as error:
        print(aggregator.fuse(lists).items, error)
    sys.exit()
os.wait()
aggregator.learn(lists)
"""


def test_a_forked_child_leaves_the_file_alone_and_an_exit_saves(path):
    output = subprocess.check_output([sys.executable, "-c", FORKING, path], text=True)
    assert output.startswith(f"['x'] {path} belongs to the process that forked")
    with Aggregator(state=path) as after:
        assert after.counts() == {"requests": 2}
