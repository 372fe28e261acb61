import os
import subprocess
import sys

import pytest


@pytest.mark.timeout(400)
def test_malformed_messages_crash_nothing_and_change_nothing(tmp_path, pytestconfig):
    # Numba's cache does not tell checked kernels from unchecked ones, so these get their own.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-m", "tests.engine.malformed"],
        env=os.environ | checked,
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
