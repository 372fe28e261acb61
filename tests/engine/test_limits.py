import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
@pytest.mark.parametrize("encoding", ["msgpack", "json"])
def test_each_limit_refuses_under_a_cap_on_memory(encoding, pytestconfig):
    result = subprocess.run(
        [sys.executable, "-m", "tests.engine.oversized", encoding],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
