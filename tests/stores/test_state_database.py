import gzip
import io
import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct

from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, section, serialise
from ulara.stores import state_database
from ulara.stores.state_file import saved_state


@section("toy", lambda old: old)
class Toy(Struct):
    named: dict[str, bytes] = {}
    queue: list[tuple[int, bytes]] = []
    single: int | None = None


small = st.binary(max_size=1)
toys = st.builds(
    Toy,
    st.dictionaries(st.sampled_from(["", "a", "1", "a\0b", "é"]), small),
    st.lists(st.tuples(st.integers(0, 2), small), max_size=5),
    st.none() | st.integers(0, 2),
)


def created(path, toy):
    path.write_bytes(b"")
    return state_database.create(path, toy)


@settings(max_examples=40)
@given(st.lists(toys, min_size=2, max_size=5))
def test_each_snapshot_is_read_back_as_it_was(tmp_path_factory, snapshots):
    path = tmp_path_factory.mktemp("odd ?#%") / "state"
    written = created(path, snapshots[0])
    for toy in snapshots[1:]:
        written = state_database.update(path, toy, written)
        assert deserialise(state_database.read(path), Toy, "") == toy


def test_a_small_change_to_a_large_state_touches_few_pages(tmp_path):
    rng, path = random.Random(0), tmp_path / "state"
    named = {str(number): rng.randbytes(1000) for number in range(1000)}
    queue = [(number, rng.randbytes(1000)) for number in range(1001)]
    written = created(path, Toy(named, queue[:-1]))
    before = path.read_bytes()
    state_database.update(path, Toy(named | {"7": b"new"}, queue[1:500] + queue[501:]), written)
    after = path.read_bytes()
    assert len(after) > 2e6
    assert (
        sum(before[at : at + 4096] != after[at : at + 4096] for at in range(0, len(after), 4096))
        < 16
    )


def test_damage_is_noticed_or_harmless(tmp_path):
    path, toy = tmp_path / "state", Toy({"a": b"x" * 500}, [(1, b"y" * 500)], 3)
    created(path, toy)
    sound = path.read_bytes()
    places = [at for at, byte in enumerate(sound) if byte and at >= 16]
    for place in random.Random(0).sample(places, 200):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 4]) + sound[place + 1 :])
        try:
            assert state_database.read(path) == serialise(toy)
        except StateError as error:
            assert str(path) in str(error)  # noqa: PT017
    path.write_bytes(sound[:-2000])
    with pytest.raises(StateError, match="corrupt"):
        state_database.read(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 99", "upgrade ulara"),
        ("PRAGMA application_id = 0", "not ulara's state"),
        ("DELETE FROM entries WHERE part = 'named'", "corrupt"),
    ],
)
def test_a_database_that_is_not_whole_or_not_ours_is_refused(tmp_path, change, cause):
    created(path := tmp_path / "state", Toy({"a": b""}))
    with closing(sqlite3.connect(path)) as database:
        database.executescript(change)
    with pytest.raises(StateError, match=cause):
        state_database.read(path)


def test_it_can_be_read_from_gzip_or_a_pipe(tmp_path):
    created(path := tmp_path / "state", toy := Toy({"a": b"x"}))
    (packed := tmp_path / "state.gz").write_bytes(gzip.compress(path.read_bytes()))
    with gzip.open(packed) as file:
        assert saved_state(packed, file) == serialise(toy)
    assert saved_state(tmp_path / "-", io.BytesIO(path.read_bytes())) == serialise(toy)
