from tests.worker.conftest import deploy, deployment

__all__ = ["deploy", "deployment"]
