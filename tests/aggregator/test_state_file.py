import errno
import gc
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.aggregator.lists import LISTS, teach
from tests.worker.deployment import eventually
from ulara import Aggregator
from ulara.aggregator import durable
from ulara.engine.local import LocalEngine
from ulara.schemas.errors import StateError, UlaraError
from ulara.schemas.settings import Settings
from ulara.stores import state_database, state_file


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 0.02)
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
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 60)
    monkeypatch.setattr(state_file, "_PATIENCE", 30)
    teach(Aggregator(state=path), 3)
    gc.collect()
    with Aggregator(state=path) as second:
        assert second.counts() == {"requests": 3}


@pytest.mark.parametrize(
    ("place", "cause"), [(0, "not ulara's state"), (63, "upgrade ulara"), (-1, "corrupt")]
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
    with (
        Aggregator(state=path),
        pytest.raises(StateError, match=r"in use.*Aggregator\(server=URL\)"),
    ):
        Aggregator(state=path)


def test_what_another_program_wrote_is_not_overwritten(path):
    aggregator = Aggregator(state=path)
    path.write_text("theirs")
    with pytest.raises(UlaraError, match="changed by another program"):
        teach(aggregator).close()
    assert path.read_text() == "theirs"


def test_only_its_owner_can_read_it_even_if_an_older_one_was_open_to_all(path):
    path.parent.mkdir()
    path.write_bytes(LocalEngine(Settings()).save())
    path.chmod(0o644)
    teach(Aggregator(state=path), 1).close()
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_commands_read_it_and_their_own_files_are_private_too(path, tmp_path):
    with teach(Aggregator(state=path), 3) as running:
        running.mute("a")
        (log := tmp_path / "log.jsonl").write_text(
            '{"request_id": "r", "rankings": [{"ranker": "a", "items": ["x"]}]}'
        )
        arguments = ["replay", log, "--resume", path, "--save-state", tmp_path / "copy"]
        subprocess.run([sys.executable, "-m", "ulara", *arguments], check=True)
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600
    with Aggregator(state=tmp_path / "copy") as copy:
        assert (copy.counts()["requests"], copy.control().muted) == (4, {"a"})


def test_a_control_that_cannot_be_saved_does_not_take_effect(path, monkeypatch):
    monkeypatch.setattr(state_database, "_BUSY_SECONDS", 0.01)
    with teach(Aggregator(state=path)) as aggregator:
        aggregator.cap("a", 0.2)
        before = aggregator.fuse(LISTS)
        with closing(sqlite3.connect(path, timeout=60)) as other:
            other.execute("BEGIN EXCLUSIVE")
            with pytest.raises(StateError, match="cannot be written"):
                aggregator.mute("a")
            assert (aggregator.control().muted, aggregator.fuse(LISTS)) == (set(), before)
            assert "locked" in aggregator.saving_error
        eventually(lambda: aggregator.saving_error is None)
    with Aggregator(state=path) as again:
        assert again.fuse(LISTS) == before


KILLED = """
import os, sys
from ulara import Aggregator
from ulara.aggregator import durable
from ulara.stores import state_database

durable._SAVE_SECONDS = 600
aggregator = Aggregator(state=sys.argv[1])
if sys.argv[2] == "later":
    aggregator.mute("a")
# There are more pages than SQLite keeps in memory, so it has begun to change the file.
for _ in range(40):
    aggregator.learn({"b": [f"{number:01000}" for number in range(100)]})
state_database._shape = lambda *_: os._exit(9)
aggregator.mute("c")
"""


@pytest.mark.parametrize(("save", "muted"), [("first", set()), ("later", {"a"})])
def test_a_kill_during_a_save_leaves_the_last_state_and_no_copy(path, save, muted):
    teach(Aggregator(state=path), 3).close()
    assert subprocess.call([sys.executable, "-c", KILLED, path, save]) == 9
    assert len(left := list(path.parent.iterdir())) == 3
    assert all(each.stat().st_mode & 0o777 == 0o600 for each in left if each.suffix != ".lock")
    with Aggregator(state=path) as after:
        assert (after.counts(), after.control().muted) == ({"requests": 3}, muted)
        assert sorted(each.name for each in path.parent.iterdir()) == ["state", "state.lock"]
        teach(after, 1)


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
    assert "Aggregator(server=URL)" in output
    with Aggregator(state=path) as after:
        assert after.counts() == {"requests": 2}


def test_a_save_changes_little_of_a_file_whose_buffers_are_full(path, monkeypatch):
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 600)
    lists = {"a": [f"{number:0500}" for number in range(10)], "b": ["x"]}
    with Aggregator(state=path, max_feedback_bytes=2**21) as aggregator:
        for number in range(600):
            aggregator.learn(lists, query=str(number))
        aggregator.freeze()
        for _ in range(3):
            before = path.read_bytes()
            aggregator.learn(lists)
            aggregator.freeze()
            after = path.read_bytes()
            pages = range(0, len(after), 4096)
            changed = sum(before[at : at + 4096] != after[at : at + 4096] for at in pages)
            assert 0 < changed < len(pages) / 10


def requests_in(path):
    with path.open("rb") as file:
        engine = LocalEngine(Settings(), state_file.saved_state(path, file))
    return engine.partition.intake.counts["requests"]


def test_saving_goes_on_after_a_touch(path):
    with teach(Aggregator(state=path), 1) as aggregator:
        eventually(path.exists)
        os.utime(path, (0, 0))
        teach(aggregator, 1)
        eventually(lambda: requests_in(path) == 2)


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_saving_goes_on_when_its_folder_is_back(path, tmp_path, leaves_a_mount_point):
    with teach(Aggregator(state=path), 1) as aggregator:
        aggregator.freeze()
        away = path.parent.rename(tmp_path / "away")
        if leaves_a_mount_point:
            path.parent.mkdir()
        teach(aggregator, 1)
        if leaves_a_mount_point:
            eventually(lambda: path.exists() and requests_in(path) == 2)
            path.parent.rename(tmp_path / "mount point")
        else:
            eventually(lambda: aggregator.saving_error)
        away.rename(path.parent)
        teach(aggregator, 1)
        eventually(lambda: requests_in(path) == 3 and not aggregator.saving_error)


@pytest.mark.parametrize("content", [b"", LocalEngine(Settings()).save()], ids=["empty", "export"])
def test_a_file_that_is_mounted_on_its_own_is_written_in_place(path, monkeypatch, content):
    def refuse(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(os, "replace", refuse)
    path.parent.mkdir()
    path.write_bytes(content)
    for count in (3, 6):
        teach(Aggregator(state=path), 3).close()
        assert (requests_in(path), path.stat().st_mode & 0o777) == (count, 0o600)


CHILDREN = """
import multiprocessing, sys, threading, time
from ulara import Aggregator

def work(path):
    aggregator, lists = Aggregator(state=path), {"a": ["x"]}
    aggregator.fuse(lists, learn=True)
    threading.Timer(0.1, aggregator.learn, [lists]).start()

if __name__ == "__main__":
    Aggregator(state=sys.argv[1] + "parent")
    for method in ("fork", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=work, args=[sys.argv[1]])
        child.start()
        child.join()
"""


def test_a_child_process_that_returns_saves_what_all_its_threads_learned(path, tmp_path):
    (script := tmp_path / "children.py").write_text(CHILDREN)
    subprocess.run([sys.executable, script, path], check=True)
    assert requests_in(path) == 4
