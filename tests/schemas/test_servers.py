import pytest

from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError


def test_no_address_is_assumed():
    config = load_config()
    with pytest.raises(SettingsError, match=r"--kafka.*ULARA_KAFKA"):
        _ = config.kafka_servers
    with pytest.raises(SettingsError, match=r"--redis.*ULARA_REDIS"):
        _ = config.redis_url


def test_addresses_and_topic_names():
    config = load_config(kafka="one:9092, [::1]:9093", prefix="shop.eu")
    assert config.kafka_servers == "one:9092,[::1]:9093"
    assert config.topic("dead") == "shop.eu.dead"


@pytest.mark.parametrize(
    "settings",
    [
        {"prefix": "a b"},
        {"prefix": "a*"},
        {"prefix": "a\n"},
        {"prefix": ""},
        {"kafka": "host"},
        {"kafka": "host:99999"},
        {"kafka": "me:sesame@host:9092"},
        {"kafka_password": "sesame"},
        {"kafka_ca_file": "no-such-file.pem"},
        {"redis": "redis://"},
        {"redis": "sesame@host"},
        {"redis": "redis://:sesame/1@host"},
        {"redis": "redis://sesame:1#@host"},
        {"redis": "redis://sesame:1?@host"},
        {"redis": "redis://:sesame@host/one"},
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not_shown(settings):
    with pytest.raises(SettingsError, match=next(iter(settings))) as caught:
        load_config(**settings)
    assert "sesame" not in str(caught.value)


def test_certificates_are_not_silently_ignored_without_tls():
    with pytest.raises(SettingsError, match="rediss://"):
        load_config(redis="redis://host", redis_ca_file=__file__)
    assert load_config(kafka_ca_file=__file__).kafka_protocol == "SSL"


def test_secrets_from_variables_show_in_no_dump(monkeypatch):
    monkeypatch.setenv("ULARA_REDIS", "redis://:sesame@host")
    monkeypatch.setenv("ULARA_KAFKA_PASSWORD", "sesame")
    config = load_config(kafka_username="me", redis_sentinel_password="sesame")
    assert config.redis_url.get_secret_value() == "redis://:sesame@host"
    assert "sesame" not in f"{config} {config!r} {config.model_dump()} {config.model_dump_json()}"
