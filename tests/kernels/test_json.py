import pytest


@pytest.mark.slow
def test_the_json_kernels_agree_with_msgspec_and_stay_within_their_buffers(assert_passes):
    assert_passes("tests.kernels.json_fuzz", NUMBA_BOUNDSCHECK="1")
