"""When one process refits, and what it saves."""

from msgspec.structs import replace

from tests.feedback.world import World
from ulara.engine import local
from ulara.engine.local import LocalEngine
from ulara.schemas.messages import Message


def version(world):
    return world.engine.planner.plan("default").version


def test_each_early_label_takes_effect_and_raises_the_version():
    world = World()
    for _ in range(3):
        request, grades = world.request()
        world.send(request)
        before, weights = version(world), world.weights()
        world.send(Message(request.request_id, judgments=grades))
        assert version(world) == before + 1
        assert world.weights() != weights


def test_a_large_sample_is_refitted_rarely_but_in_the_end(monkeypatch):
    sizes = []

    def fit(samples, *_):
        sizes.append(len(samples[0]))
        return local.Fit()

    monkeypatch.setattr(local, "fit", fit)
    world = World()
    for _ in range(300):
        world.judge(1)
    assert sizes[:64] == list(range(1, 65))
    assert sum(sizes[64:]) < 8 * 300
    assert sizes[-1] < 300
    world.ask(8 * 300)
    assert sizes[-1] == 300


def test_a_saved_engine_goes_on_as_an_unbroken_one():
    worlds = World(), World()
    for world in worlds:
        world.judge(3)
        (first, late), (second, early) = world.request(), world.request()
        world.send(first, Message(second.request_id, judgments=early))
        if world is worlds[1]:
            world.engine = LocalEngine(world.settings, world.engine.save())
        world.send(Message(first.request_id, judgments=late), second)
        assert len(world.examples()) == 5
    assert worlds[0].weights() == worlds[1].weights()
    assert version(worlds[0]) == version(worlds[1])


def test_feedback_with_its_own_lists_gives_weights_before_any_request():
    world = World()
    asked = [world.request() for _ in range(20)]
    world.send(*(replace(request, judgments=grades) for request, grades in asked))
    assert world.engine.weights()["default"]["queries"] == 0
    assert world.weights()["odd"] > 0.5


def test_a_dropped_stream_leaves_no_labels():
    world = World()
    world.judge(2)
    world.engine.save()
    world.engine.partition.drop("default")
    world.engine = LocalEngine(world.settings, world.engine.save())
    assert (world.engine.partition.streams, world.examples()) == (set(), [])
