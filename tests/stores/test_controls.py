from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from tests.worker.deployment import eventually
from ulara.schemas.errors import SettingsError, StateError
from ulara.stores import overrides
from ulara.stores.redis_client import redis_client
from ulara.stores.weights import WeightsReader


@pytest.fixture
def store(config):
    """The client, and the key."""
    redis = redis_client(config)
    return redis, overrides.ControlStore(redis, config.prefix).key


def toggle(reader, ranker):
    reader.controls.amend("s", lambda control: replace(control, muted=control.muted ^ {ranker}))


def muted(reader):
    reader.refresh()
    return "".join(sorted(reader.planner.controls["s"].muted)) if reader.planner.controls else ""


def test_operators_who_act_at_once_lose_nothing(config):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(toggle, [WeightsReader(config) for _ in range(8)], "abcdefgh"))
    assert muted(WeightsReader(config)) == "abcdefgh"


def test_a_reader_puts_back_what_a_wipe_took_beside_what_came_since(config, store):
    (redis, key), running = store, WeightsReader(config)
    toggle(WeightsReader(config), "a")
    running.refresh()
    redis.delete(key)
    toggle(WeightsReader(config), "b")
    assert muted(running) == muted(WeightsReader(config)) == "ab"


def test_a_rollback_undoes_neither_a_mute_nor_a_release(config, store):
    (redis, key), running = store, WeightsReader(config)
    toggle(running, "a")
    old = redis.get(key)
    toggle(running, "a"), toggle(running, "b")
    redis.set(key, old)
    assert muted(running) == muted(WeightsReader(config)) == "b"


def test_corrupt_controls_are_left_untouched_and_the_last_good_ones_stay(config, store):
    (redis, key), running = store, WeightsReader(config)
    toggle(running, "a")
    redis.set(key, b"rubbish")
    for action in (running.refresh, lambda: toggle(running, "b")):
        with pytest.raises(StateError, match="controls is not ulara's state"):
            action()
    assert (redis.get(key), running.planner.controls["s"].muted) == (b"rubbish", {"a"})


def test_a_method_that_a_reader_lacks_does_not_stop_it(config, caplog):
    reader = WeightsReader(config)
    reader.controls.amend("s", lambda control: replace(control, method="their-plug-in"))
    assert reader.plan("s").fuser.method.name == "ulara-robust"
    assert "unknown method" in caplog.text


def test_controls_are_bounded(config, monkeypatch):
    monkeypatch.setattr(overrides, "MOST_BYTES", 200)
    toggle(reader := WeightsReader(config), "a")
    with pytest.raises(SettingsError, match="200 bytes"):
        toggle(reader, "b" * 100)
    assert muted(reader) == "a"


def test_workers_back_controls_up_and_restore_them_when_no_process_has_them(deployment):
    def copies():
        latest = {each.key(): each.value() for each in deployment.records("checkpoints")}
        return [value for key, value in latest.items() if key.startswith(b"controls") and value]

    learner = deployment.learner()
    for ranker in ("first", "second"):
        toggle(WeightsReader(deployment.config), ranker)
        eventually(lambda name=ranker: [name.encode() in copy for copy in copies()] == [True])
    learner.stop()
    deployment.wipe_keys()
    fuser = deployment.fuser().worker.role
    assert fuser.weights.planner.controls["s"].muted == {"first", "second"}
