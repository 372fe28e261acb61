import json

import pytest
from typer.testing import CliRunner

from tests.monitor.traffic import Search
from tests.worker.deployment import Deployment, requests
from ulara.cli.commands.control import control
from ulara.schemas.errors import SettingsError


def test_every_action_and_its_backup(services, prefix, caplog):
    def run(line, *more):
        arguments = [*line.split(), "--redis", services.redis, "--prefix", prefix, *more]
        return CliRunner().invoke(control, arguments, catch_exceptions=False)

    with Deployment(services.kafka, services.redis, prefix) as deployment:
        deployment.publish(requests(12))
        deployment.learn()
        assert "no control is in force" in run("show").stderr
        assert "0.7000 pinned at 0.7" in " ".join(run("pin odd 0.7").stdout.split())
        assert deployment.weights(None)["default"]["weights"]["odd"] == pytest.approx(0.7)
        assert "frozen" in run("freeze").stdout
        assert "frozen" not in run("unfreeze").stdout
        assert "frozen" in run("rollback 0s").stdout
        assert "frozen" in run("rollback 29990101").stdout  # A date, and not seconds in 1970.
        for time, cause in (("1d", "does not reach back"), ("15", "is not a time")):
            with pytest.raises(SettingsError, match=cause):
                run(f"rollback {time}")
        assert "default: rrf" in run("method rrf").stdout
        assert "default: ulara-robust" in run("method default").stdout
        run("mute [b]typo --stream web")
        assert "no ranker named '[b]typo'" in caplog.text
        assert "no ranker named '[b]typo'" in run("show --stream web").stderr
        for line in ("unfreeze", "release odd"):
            run(line)
        run("mute odd --version v2")
        assert "in locale=de; muted as version v2" in " ".join(
            run("mute odd --segment locale=de").stdout.split()
        )
        run("release odd --version v2")
        run("cap bm25 0.1", "--kafka", services.kafka)

        deployment.wipe_keys()
        deployment.learn()
        shown = json.loads(run("show --json").stdout)
        assert shown.keys() == {"default", "web"}
        assert (shown["default"]["capped"], shown["web"]["muted"]) == ({"bm25": 0.1}, ["[b]typo"])
        assert not shown["default"].get("pinned")
        assert shown["default"]["muted_in"] == [{"ranker": "odd", "segment": "locale=de"}]
        assert "[b]typo" in run("show --stream web").stdout


def test_a_degraded_ranker_is_shown_with_the_weight_that_is_in_force(services, prefix):
    search = Search(topics=30)
    with Deployment(services.kafka, services.redis, prefix, 1) as deployment:
        deployment.publish(search.requests(150) + search.requests(50, a="stuck"))
        deployment.learn()
        arguments = ["freeze", "--redis", services.redis, "--prefix", prefix]
        shown = CliRunner().invoke(control, arguments, catch_exceptions=False).stdout
    assert "a 0.0000" in " ".join(shown.split())
