import pytest

from tests.worker.deployment import Deployment


@pytest.fixture
def deploy(services, prefix, request):
    """Makes the test's deployment, on the shared servers unless others are given."""

    def make(partitions=1, kafka=services.kafka, redis=services.redis, **settings):
        deployment = Deployment(kafka, redis, prefix, partitions, **settings)
        request.addfinalizer(deployment.close)
        return deployment

    return make


@pytest.fixture
def deployment(deploy):
    """One partition, and default settings."""
    return deploy()
