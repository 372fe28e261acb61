"""The quick checks of the deployment's files. The other modules here are commands."""

import re
import subprocess
from pathlib import Path

import yaml

from tests.deploy.chart import ROOT, RULES
from tests.services import toolchain
from ulara.monitor.kinds import KINDS
from ulara.schemas.config import Config, load_config
from ulara.telemetry.metrics import Metrics

RULE_TESTS = Path(__file__).with_name("rules.yml")


def test_each_rule_fires_when_it_should_and_has_a_runbook():
    subprocess.run([toolchain.prometheus("promtool"), "test", "rules", RULE_TESTS], check=True)
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text()))
    runbook = (ROOT / "docs/how-to/runbook.md").read_text("utf-8")
    assert alerts == set(re.findall(r"^### (\w+)", runbook, re.MULTILINE))


def test_each_kind_of_alert_and_each_outcome_that_a_rule_names_starts_at_zero():
    exported = Metrics(counts=dict, alerts=dict).text().decode()
    named = re.findall(r'ulara_messages_total\{outcome="\w+"\}', RULES.read_text())
    assert len(named) > 5
    named += [f'ulara_alerts_total{{kind="{kind}"}}' for kind in KINDS]
    assert [each for each in named if f"{each} 0.0" not in exported] == []


def test_compose_passes_the_learner_all_that_pagerduty_needs(monkeypatch):
    outside = {"ULARA_WEBHOOK": "http://127.0.0.1/v2/enqueue", "ULARA_WEBHOOK_KEY": "k"}
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    for name, value in compose["services"]["learner"]["environment"].items():
        assert name.removeprefix("ULARA_").lower() in Config.model_fields
        monkeypatch.setenv(name, re.sub(r"\$\{(\w+):-}", lambda m: outside.get(m[1], ""), value))
    assert load_config().webhook_key.get_secret_value() == "k"
