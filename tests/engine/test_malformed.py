import pytest


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_malformed_messages_crash_nothing_and_change_nothing(assert_passes):
    assert_passes("tests.engine.malformed", NUMBA_BOUNDSCHECK="1")
