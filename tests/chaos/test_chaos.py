import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest


@pytest.mark.server
@pytest.mark.timeout(300)
def test_one_of_each_fault_loses_and_repeats_nothing(pytestconfig):
    options = ["--faults=16", "--rate=100", "--exactly-once"]
    command = [sys.executable, "-m", "tests.chaos.run", *options]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, start_new_session=True) as chaos:
        try:
            assert chaos.wait() == 0
        finally:
            # After a time-out its workers would live on, some of them stopped.
            with suppress(ProcessLookupError):
                os.killpg(chaos.pid, signal.SIGKILL)
