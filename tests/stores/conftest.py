import pytest

from tests.worker.conftest import deploy, deployment
from ulara.schemas.config import load_config

__all__ = ["deploy", "deployment"]


@pytest.fixture
def config(services, prefix):
    return load_config(redis=services.redis, prefix=prefix)
