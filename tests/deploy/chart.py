"""The chart's files, and Helm."""

import json
import subprocess
from pathlib import Path

from tests.services import toolchain

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/ulara"
RULES, DASHBOARD = CHART / "files/prometheus-rules.yml", CHART / "files/grafana-dashboard.json"
UBI_TOPIC = "site-events"
EVERYTHING = {
    "judge": {"enabled": True},
    "ubi": {"enabled": True, "topics": [UBI_TOPIC]},
    "learner": {"autoscaling": {"enabled": True}},
    "fuser": {"autoscaling": {"enabled": True}, "settings": {"max_answer_bytes": 10_000_000}},
    "monitoring": {
        "podMonitor": True,
        "rules": True,
        "dashboard": True,
        "prometheusUrl": "http://prometheus:9090",
    },
    "files": {"note.txt": "Files are mounted in the working folder.\n"},
}
"""Values that turn on each part of the chart."""


def helm(*arguments, values):
    """Run Helm with these values, and return how it ended."""
    command = [toolchain.from_conda("kubernetes-helm", "helm"), *arguments, "--values", "-"]
    given = json.dumps(values)
    return subprocess.run(command, input=given, capture_output=True, text=True, check=False)


def succeeded(done):
    """The output of a command that must not have failed or warned."""
    if done.returncode or "warning" in done.stderr.lower():
        raise SystemExit(f"FAILED: {done.args}\n{done.stdout}{done.stderr}")
    return done.stdout
