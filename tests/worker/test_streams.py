import pytest

from tests.worker.deployment import eventually, learned_alone, requests
from ulara.schemas.errors import InputError, StateError
from ulara.worker.streams import export_streams, import_streams, reset_stream


def test_a_reset_beside_a_learner_loses_nothing_else_and_outlives_a_wipe(deploy):
    deployment = deploy(2)
    learner = deployment.learner()
    deployment.publish(requests(20, stream="gone"))
    eventually(lambda: deployment.queries("gone") == 20)
    deployment.publish(requests(30))
    reset_stream(deployment.config, "gone")
    assert deployment.queries("gone") == 0
    deployment.wipe_keys()
    deployment.publish(requests(20, 25, stream="gone"))
    eventually(lambda: deployment.queries() == 30 and deployment.queries("gone") >= 5)
    learner.stop()
    assert (deployment.queries(), deployment.queries("gone")) == (30, 5)


def test_learning_goes_on_from_an_engines_file(deploy):
    deployment = deploy(2)
    saved = learned_alone(requests(20) + requests(3, stream="other")).save()
    assert import_streams(deployment.config, saved, "a file", ["default"]) == ["default"]
    deployment.publish(requests(20, 30))
    deployment.learn()
    (found,) = deployment.weights().values()
    expected = learned_alone(requests(30)).weights("ulara-add")["default"]
    assert found["queries"] == 30
    assert found["weights"] == pytest.approx(expected["weights"], abs=1e-12)


def test_the_commands_export_reset_and_import(deploy, tmp_path):
    deployment = deploy(2)
    deployment.publish(requests(20))
    deployment.learn()
    learned = deployment.weights()["default"]
    assert deployment.command("state", "export", tmp_path / "saved")[0] == 0
    assert deployment.command("state", "reset", "default")[0] == 0
    assert deployment.weights() == {}
    assert deployment.command("state", "import", tmp_path / "saved")[0] == 0
    assert deployment.queries() == 20
    assert deployment.weights()["default"]["weights"] == pytest.approx(learned["weights"])


def test_mistakes_are_refused_and_change_nothing(deployment):
    saved = learned_alone(requests(5)).save()
    import_streams(deployment.config, saved, "a file")
    before = deployment.weights()
    with pytest.raises(StateError, match="a file is corrupt"):
        import_streams(deployment.config, saved[:-1], "a file")
    with pytest.raises(InputError, match="max_rankers to be 3"):
        import_streams(deployment.config.model_copy(update={"max_rankers": 2}), saved, "a file")
    with pytest.raises(InputError, match="'typo'"):
        export_streams(deployment.config, ["typo"])
    with pytest.raises(InputError, match="'typo'"):
        reset_stream(deployment.config, "typo")
    assert deployment.weights() == before
