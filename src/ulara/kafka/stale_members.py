"""Taking a worker's former identity out of its consumer group.

While the brokers replace a dead one, heartbeats go unanswered for longer than a session. librdkafka
then joins under a new id, and the group would wait one more session for the old id to answer.
"""

import logging
import threading

from ulara.schemas.config import Config

_TIMEOUT_MS = 5000

log = logging.getLogger(__name__)


def remove_member(config: Config, group: str, member_id: str) -> None:
    """Remove a member on another thread. If that fails, the member's session ends by itself."""
    # confluent-kafka has no such call. kafka-python is loaded only now, as most workers never
    # need it.
    from kafka.admin import MemberToRemove
    from kafka.errors import KafkaError

    from ulara.producer.client import THREAD_NAME, admin_client

    def remove() -> None:
        try:
            with admin_client(config, _TIMEOUT_MS) as admin:
                admin.remove_group_members(group, [MemberToRemove(member_id)])
        except (KafkaError, OSError) as error:
            log.info("the group will wait for this worker's former session to end: %s", error)

    threading.Thread(target=remove, name=f"{THREAD_NAME}-leave", daemon=True).start()
