from concurrent.futures import Future
from types import SimpleNamespace

from confluent_kafka import KafkaError, KafkaException

from ulara.kafka.cluster import TopicIdentity
from ulara.schemas.settings import Settings
from ulara.worker.until_end import FinishLine


def test_a_start_outlasts_a_moment_without_leaders():
    failed, answered = Future(), Future()
    failed.set_exception(KafkaException(KafkaError(KafkaError._NOENT, "No leaders found")))
    answered.set_result(SimpleNamespace(offset=7))
    answers = iter([failed, answered])
    consumer = SimpleNamespace(
        identity=TopicIdentity("topic", 1), ask_ends=lambda _: {0: next(answers)}
    )
    finish = FinishLine(consumer, Settings())
    assert (finish.partitions, finish.is_passed(0, None)) == ({0}, False)
