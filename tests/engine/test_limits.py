import sys

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
@pytest.mark.parametrize("encoding", ["msgpack", "json"])
def test_each_limit_refuses_under_a_cap_on_memory(encoding, assert_passes):
    assert_passes("tests.engine.oversized", encoding)
