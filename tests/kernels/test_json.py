import os
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_json_kernels_agree_with_msgspec_and_stay_within_their_buffers(pytestconfig):
    result = subprocess.run(
        [sys.executable, "-m", "tests.kernels.json_fuzz"],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
