import time

import pytest

from ulara.schemas.errors import UlaraError
from ulara.schemas.tokens import current_token


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_token_is_reused_for_half_its_life(monkeypatch, unit):
    now, calls = [1.8e9], []
    monkeypatch.setattr(time, "time", lambda: now[0])

    def provider():
        calls.append(now[0])
        return f"secret-{len(calls)}", (now[0] + 900) * unit

    assert current_token(provider) == ("secret-1", 1.8e9 + 900, {})
    now[0] += 449
    assert current_token(provider).value == "secret-1"
    now[0] += 2
    assert current_token(provider).value == "secret-2"
    assert "secret" not in repr(current_token(provider))


@pytest.mark.parametrize(
    ("provider", "cause"),
    [
        (lambda: "secret", r"must return \(token, expiry\)"),
        (lambda: ("secret", 3600), "not a duration"),
        (lambda: {}["secret"], r"failed with KeyError at test_tokens.py:\d+"),
    ],
)
def test_a_provider_that_fails_is_named_and_its_token_is_not_shown(provider, cause):
    with pytest.raises(UlaraError, match=cause) as caught:
        current_token(provider)
    assert "secret" not in str(caught.value)
