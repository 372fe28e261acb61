import pytest

from ulara.cli.times import unix_seconds

MIDNIGHT = 1773532800


@pytest.mark.parametrize(
    "text", ["1773532800", "20260315", "2026-03-15", "2026-03-15T00:00Z", "2026-03-15T02:00+02:00"]
)
def test_the_spellings_of_one_time(text):
    assert unix_seconds(text) == MIDNIGHT


@pytest.mark.parametrize("text", ["15", "noon", "", "1773532800000", "1960-01-01"])
def test_what_is_probably_a_mistake_is_no_time(text):
    assert unix_seconds(text) is None
