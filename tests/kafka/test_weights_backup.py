import pytest

from tests.services import free_port
from tests.worker.deployment import eventually, request, requests
from ulara import Aggregator
from ulara.schemas.errors import UnavailableError


def absent_redis():
    return f"redis://127.0.0.1:{free_port()}"


@pytest.mark.parametrize("loss", ["empty", "away"])
def test_fusers_and_aggregators_start_from_the_weights_and_controls_in_kafka(deploy, loss):
    deployment = deploy(2, method="ulara-add")
    settings = deployment.config.model_dump(include={"kafka", "redis", "prefix", "method"})
    message = request(20)
    deployment.publish(requests(20))
    with Aggregator(**settings) as aggregator:
        aggregator.mute("dense")
    deployment.learn()
    deployment.fuse()
    with Aggregator(**settings) as aggregator:
        eventually(lambda: aggregator.fuse(message.rankings).weights_version > 20)
        expected = aggregator.fuse(message.rankings)

    deployment.wipe_keys()
    change = {"redis": absent_redis()} if loss == "away" else {}
    with Aggregator(**settings | change) as aggregator:
        eventually(lambda: aggregator.fuse(message.rankings).scores == expected.scores)
    deployment.wipe_keys()
    deployment.publish([message])
    deployment.fuse(**change)
    [fused] = [each for each in deployment.read("fused") if each.request_id == "r20"]
    assert (fused.scores, fused.weights_version) == (expected.scores, expected.weights_version)


def test_with_no_backup_an_absent_redis_is_taken_for_a_mistake(deployment):
    with pytest.raises(UnavailableError, match="cannot reach Redis"):
        deployment.fuser(redis=absent_redis())
