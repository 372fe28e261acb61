import subprocess
import sys

import pytest


@pytest.mark.timeout(400)
def test_one_of_each_fault_loses_and_repeats_nothing(pytestconfig):
    options = ["--requests=4000", "--faults=14", "--exactly-once"]
    command = [sys.executable, "-m", "benchmarks.chaos", *options]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, check=False).returncode == 0
