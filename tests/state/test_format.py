import pytest
from msgspec import Raw, Struct

from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, section, serialise

STORED = serialise({"a": 1})


def test_a_value_comes_back():
    assert deserialise(STORED, dict[str, int], "here") == {"a": 1}


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (b"", "here is not ulara's state"),
        (STORED[:-1], "here is corrupt"),
        (STORED[:-1] + b"\x02", "here is corrupt"),
        (serialise(["other"]), "here is corrupt"),
        (STORED[:5] + b"\x63" + STORED[6:], "format 99.*upgrade"),
    ],
)
def test_anything_else_is_refused(stored, cause):
    with pytest.raises(StateError, match=cause):
        deserialise(stored, dict[str, int], "here")


@section("test-pet", lambda old: {"name": old["called"]}, lambda old: old | {"legs": 4})
class Pet(Struct):
    name: str
    legs: int


def test_each_older_version_passes_through_the_migrations_that_follow_it():
    @section("test-pet", lambda old: old)
    class SecondVersion(Struct):
        name: str

    second = serialise(SecondVersion("Rex"))
    for stored in serialise({"called": "Rex"}), second:
        assert deserialise(stored, Pet, "here") == Pet("Rex", 4)
    with pytest.raises(StateError, match=r"here has state format 3.*up to 2: upgrade"):
        deserialise(serialise(Pet("Tweety", 2)), Raw, "here")


def test_what_a_migration_cannot_read_is_corrupt():
    with pytest.raises(StateError, match="here is corrupt"):
        deserialise(serialise({"other": 1}), Pet, "here")
