"""Run the Java example against a fuser, and check what Spring's template receives.

    python -m tests.deploy.spring

It starts its own Kafka and Redis on loopback.
"""

import os
import subprocess
import sys

from tests.deploy.chart import ROOT
from tests.services import Kafka, Redis, toolchain
from tests.worker.deployment import Deployment

EXPECTED = """\
whole: Fused[items=[b, a, c], missing=[]]
in parts: Fused[items=[b, a, c], missing=[]]
at its deadline: Fused[items=[a, b], missing=[dense]]
refused: the message has no rankings"""


def main():
    command, variables = toolchain.maven("--file", ROOT / "examples/spring", "compile", "exec:java")
    with Kafka() as kafka, Redis() as redis, Deployment(kafka.address, redis.url, "ulara") as ours:
        status, _, errors = ours.command("init", "--replies", 4)
        if status:
            sys.exit(errors)
        ours.fuser()
        variables = os.environ | variables | {"ULARA_KAFKA": kafka.address}
        ran = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=False)
    print(ran.stdout)
    if ran.returncode or EXPECTED not in ran.stdout:
        sys.exit(f"FAILED: expected\n{EXPECTED}")


if __name__ == "__main__":
    main()
