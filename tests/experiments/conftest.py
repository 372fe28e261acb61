import random

import pytest


@pytest.fixture(autouse=True)
def fixed_coins(monkeypatch):
    """An experiment's seed and the request ids decide who gets which page."""
    rng = random.Random(0)
    monkeypatch.setattr("secrets.randbits", rng.getrandbits)
    monkeypatch.setattr("secrets.token_hex", lambda size: rng.randbytes(size).hex())
    monkeypatch.setattr("secrets.token_bytes", rng.randbytes)
    monkeypatch.setattr("ulara.aggregator.checks._unused_ids", [])
