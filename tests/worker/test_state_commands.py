import pytest

from tests.worker.deployment import eventually, learned_alone, requests
from ulara.schemas.errors import InputError, StateError, UnavailableError
from ulara.stores import weights
from ulara.stores.live import LiveState
from ulara.worker.state_commands import export_streams, import_streams, reset_stream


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


def test_a_half_restored_redis_gives_no_partial_export_or_weights(deploy, monkeypatch):
    deployment = deploy(2)
    deployment.publish(requests(20))
    deployment.learn()
    deployment.redis.delete(deployment.store.key(1))
    deployment.redis.hdel(deployment.store.versions_key, 1)
    with monkeypatch.context() as patch:
        patch.setattr(weights, "_RESTORE_SECONDS", 0)
        for read in (export_streams, weights.latest_weights):
            with pytest.raises(UnavailableError, match=r"lacks partitions \[1\]"):
                read(deployment.config)
    deployment.learner()
    assert deployment.queries() == 20


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_wipe_during_an_export_is_noticed(deployment, monkeypatch, is_restored):
    deployment.publish(requests(5))
    deployment.learn()

    def wipe(_):
        checkpoint = deployment.store.read(0)
        deployment.wipe_keys()
        if is_restored:
            deployment.store.take_over(0).replace(checkpoint)
        return {}

    monkeypatch.setattr(LiveState, "revisions", wipe)
    with pytest.raises(UnavailableError, match="changing hands" if is_restored else "has lost"):
        export_streams(deployment.config)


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
