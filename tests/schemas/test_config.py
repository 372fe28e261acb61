import pytest

from ulara import UlaraError
from ulara.schemas.config import load_config


def test_options_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    file = tmp_path / "ulara.toml"
    file.write_text('top = 1\ntheta = 1\nkappa = 1\n[streams.web]\nidentity = "url"\n')
    monkeypatch.setenv("ULARA_TOP", "2")
    monkeypatch.setenv("ULARA_THETA", "2")
    config = load_config(file, top=3, theta=None)
    assert (config.top, config.theta, config.kappa) == (3, 2, 1)
    assert (config.of("web").identity, config.of("web").top) == ("url", 3)
    assert config.of("other").identity == "exact"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tpo = 3", "tpo: there is no such setting"),
        ("max-items = 3", "ulara.toml: max-items: .*did you mean max_items"),
        ("model = 3", "model: there is no such setting"),
        ("top = 0", "top: .*greater than.*from .*ulara.toml"),
        ("learning_rate = nan", "learning_rate: .*finite"),
        ("top =", "ulara.toml: .*line 1|end of document"),
    ],
)
def test_a_bad_file_names_the_setting(tmp_path, text, cause):
    file = tmp_path / "ulara.toml"
    file.write_text(text)
    with pytest.raises(UlaraError, match=cause):
        load_config(file)


def test_a_bad_or_misspelt_variable_is_named(monkeypatch, caplog):
    monkeypatch.setenv("ULARA_REDIS_URL", "redis://localhost")
    monkeypatch.setenv("ULARA_SERVICE_HOST", "ulara")
    monkeypatch.setenv("ULARA_TOP", "ten")
    with pytest.raises(UlaraError, match=r"top: .*from ULARA_TOP"):
        load_config()
    assert caplog.messages == ["ULARA_REDIS_URL is no setting; did you mean ULARA_REDIS?"]


def test_what_kubernetes_sets_for_a_service_is_no_setting(monkeypatch, caplog, tmp_path):
    for service in ("ULARA", "ULARA_METRICS", "ULARA_REDIS", "ULARA_REDIS_SENTINEL"):
        for name in ("PORT", "PORT_9100_TCP"):
            monkeypatch.setenv(f"{service}_{name}", "tcp://127.0.0.1:9100")
        for name in ("SERVICE_PORT", "SERVICE_PORT_HTTP", "SERVICE_HOST", "PORT_9100_TCP_PORT"):
            monkeypatch.setenv(f"{service}_{name}", "9100")
    (file := tmp_path / "ulara.toml").write_text("metrics_port = 7")
    assert (load_config().metrics_port, load_config(file).metrics_port) == (None, 7)
    assert not caplog.messages
    monkeypatch.setenv("ULARA_METRICS_PORT", "9100")
    assert load_config().metrics_port == 9100
