import pytest

from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, serialise

SEALED = serialise({"a": 1})


def test_a_value_comes_back():
    assert deserialise(SEALED, dict[str, int], "here") == {"a": 1}


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (b"", "here is not ulara's state"),
        (SEALED[:-1], "here is corrupt"),
        (SEALED[:-1] + b"\x02", "here is corrupt"),
        (serialise(["other"]), "here is corrupt"),
        (SEALED[:5] + b"\x63" + SEALED[6:], "format 99.*upgrade"),
    ],
)
def test_anything_else_is_refused(stored, cause):
    with pytest.raises(StateError, match=cause):
        deserialise(stored, dict[str, int], "here")
