import os
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_malformed_messages_crash_nothing_and_change_nothing(pytestconfig):
    result = subprocess.run(
        [sys.executable, "-m", "tests.engine.malformed"],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
