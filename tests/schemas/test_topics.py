import pytest

from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError
from ulara.schemas.topics import MIN_IN_SYNC, RECORD_LIMIT, Refusal, create_topic, own_topic


def create(config, kind, ask):
    return create_topic(config, own_topic(config, kind), ask)


def brokers(count):
    return lambda topic: Refusal(38, "too few brokers") if topic.replicas > count else None


@pytest.mark.parametrize(("count", "replicas", "in_sync"), [(1, 1, "1"), (2, 2, "1"), (9, 3, "2")])
def test_topics_are_replicated_as_far_as_the_cluster_allows(count, replicas, in_sync):
    topic = create(load_config(), "fused", brokers(count))
    assert (topic.replicas, topic.settings[MIN_IN_SYNC]) == (replicas, in_sync)


@pytest.mark.parametrize("setting", ["replication_factor", "min_insync_replicas"])
def test_replication_that_was_asked_for_is_never_given_up(setting):
    config = load_config(**{setting: 2})
    assert create(config, "fused", brokers(1)) == Refusal(38, "too few brokers")
    assert create(config, "fused", brokers(2)).replicas == 2


@pytest.mark.parametrize("text", [f"{RECORD_LIMIT} is too high", "not allowed"])
@pytest.mark.parametrize(("cap", "limit"), [(2**23, "8388608"), (5e6, "4194304"), (1e6, None)])
def test_a_capped_record_limit_costs_no_other_setting(text, cap, limit):
    def ask(topic):
        return Refusal(44, text) if int(topic.settings.get(RECORD_LIMIT, 0)) > cap else None

    settings = create(load_config(), "checkpoints", ask).settings
    assert settings.get(RECORD_LIMIT) == limit
    assert settings.keys() >= {"segment.ms", "message.timestamp.type", MIN_IN_SYNC}


def test_compaction_is_never_given_up():
    def ask(topic):
        return Refusal(44, "no") if "cleanup.policy" in topic.settings else None

    assert create(load_config(), "checkpoints", ask) == Refusal(44, "no")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fused_topic": "ulara.requests"}, "both named ulara.requests"),
        ({"dead_topic": "dead letters"}, "dead_topic"),
        ({"replication_factor": 1, "min_insync_replicas": 2}, "cannot be more"),
        ({"kafka_sasl_mechanism": "OAUTHBEARER"}, "needs kafka_token_provider"),
        ({"kafka_token_provider": "no_such_module:token"}, "no_such_module"),
        ({"kafka_token_provider": "os:sep"}, "callable"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        load_config(**settings)
