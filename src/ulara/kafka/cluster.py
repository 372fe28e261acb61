"""What the brokers last said about the deployment's topics."""

import logging
import time
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection

from ulara.kafka.clients import KAFKA_TIMEOUT, check_kafka
from ulara.kafka.size_limits import SizeLimits
from ulara.kafka.topics import ensure_topics
from ulara.schemas.config import Config
from ulara.schemas.servers import Topic

# A dead broker is still listed for some seconds, so a question may have to go to another.
_ASK_SECONDS = 1.0

log = logging.getLogger(__name__)


class TopicIdentity(NamedTuple):
    """A topic that is deleted and made again keeps its name, but not its id."""

    id: str
    partitions: int


class Cluster:
    """The topics, and which of their partitions are offline. Any thread may use it.

    Making one creates the topics that are missing. Whoever writes or reads avoids the offline
    partitions, so that the others go on.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.admin = config, check_kafka(config)
        self.topics = ensure_topics(config, admin=self.admin)
        self.limits = SizeLimits(self.topics)
        self.requests = TopicIdentity("", self.topics["requests"].partitions)
        self.partitions = {kind: topic.partitions for kind, topic in self.topics.items()}
        self.offline: dict[Topic, frozenset[int]] = dict.fromkeys(self.topics, frozenset())
        """The partitions with no leader, or with too few replicas in sync for us to write."""

    def online(self, kind: Topic) -> list[int]:
        """Return a topic's partitions that are not offline."""
        offline = self.offline[kind]
        return [each for each in range(self.partitions[kind]) if each not in offline]

    def refresh(self) -> None:
        """Ask the brokers again. It raises if they do not answer, or the requests topic is gone."""
        answers, offline = self._describe(), dict(self.offline)
        for kind, topic in self.topics.items():
            # Another topic that was deleted is made again once a write to it has failed.
            if answers[topic.name].exception():
                continue
            partitions = answers[topic.name].result().partitions
            least = 0 if kind == "requests" else topic.min_in_sync
            offline[kind] = frozenset(
                each.id
                for each in partitions
                if each.leader is None or len(each.isr) < min(least, len(each.replicas))
            )
            self.partitions[kind] = len(partitions)
            if offline[kind] - self.offline[kind]:
                log.warning("%s has offline partitions: %s", topic.name, sorted(offline[kind]))
            elif self.offline[kind] and not offline[kind]:
                log.info("all partitions of %s are online again", topic.name)
        self.offline = offline
        topic_id = answers[self.topics["requests"].name].result().topic_id
        self.requests = TopicIdentity(str(topic_id), self.partitions["requests"])

    def _describe(self) -> dict[str, Future[Any]]:
        names = [topic.name for topic in self.topics.values()]
        deadline = time.monotonic() + KAFKA_TIMEOUT
        while True:
            self.admin.poll(0)
            answers = self.admin.describe_topics(
                TopicCollection(names), request_timeout=_ASK_SECONDS
            )
            error = answers[names[0]].exception()
            if not (error and _is_unanswered(error.args[0])) or time.monotonic() > deadline:
                return dict(answers)
            self._find_live_broker(names[0])

    def _find_live_broker(self, name: str) -> None:
        """Fetch metadata, which names the broker that librdkafka will ask next."""
        try:
            self.admin.list_topics(name, timeout=_ASK_SECONDS)
        except KafkaException as error:
            log.debug("no broker gives metadata: %s", error.args[0].str())


def _is_unanswered(error: KafkaError) -> bool:
    return error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT)
