"""The servers and workers of a chaos run, and the faults that can strike them."""

import os
import random
import shutil
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from redis import RedisError

from tests.chaos import workers
from tests.services import KafkaCluster, Redis
from tests.worker.deployment import Deployment
from tests.worker.relay import Relay

PARTITIONS = 4
SESSION_SECONDS = 2
SETTLE_SECONDS = 180
WORKER_FAULTS = ("kill", "pause", "stall", "add", "remove")
QUICK_BROKER = {
    "group.min.session.timeout.ms": 1000,
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
}


def send(process, number: int) -> None:
    if process.is_alive():
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


class System(ExitStack):
    """It has a method for each fault. Faults of different targets may run at once, on threads."""

    def __init__(self, options) -> None:
        super().__init__()
        self._has_fence = not options.without_fence
        self.logs = Path(tempfile.mkdtemp(prefix="ulara-chaos-"))
        self.kafka = self.enter_context(KafkaCluster(options.brokers, QUICK_BROKER))
        for number, broker in self.kafka.brokers.items():
            self.callback(shutil.copy, broker.log, self.logs / f"broker-{number}.log")
        self.redis = self.enter_context(Redis())
        self.relay = self.enter_context(Relay(self.redis.port))
        self.deployment = Deployment(self.kafka.address, self.redis.url, "chaos", PARTITIONS)
        self._variables = {
            "ULARA_KAFKA": self.kafka.address,
            "ULARA_REDIS": self.relay.url,
            "ULARA_PREFIX": "chaos",
            "ULARA_EXACTLY_ONCE": str(options.exactly_once),
            "ULARA_SESSION_TIMEOUT_MS": str(1000 * SESSION_SECONDS),
            # A restarting broker must not make a part late, or no two runs would be alike.
            "ULARA_JOIN_DEADLINE_MS": "3600000",
        }
        self._lock = threading.RLock()
        self.running, self.endings, self._started, self._paused_until = [], set(), 0, {}
        self.callback(lambda: [process.kill() for process in self.running])
        self.workers = {role: [self.start(role), self.start(role)] for role in ("learn", "fuse")}
        self._older_keys, self.finished_forgets = {}, 0

    def start(self, *arguments: str):
        self._started += 1
        log = self.logs / f"{self._started}-{arguments[0]}.log"
        self.running.append(workers.start(list(arguments), self._variables, log, self._has_fence))
        return self.running[-1]

    def supervise(self) -> None:
        """A worker that starts while a server is down exits, as it should, and is started again."""
        with self._lock:
            for role, own in self.workers.items():
                own[:] = [each if each.is_alive() else self.start(role) for each in own]
            self._wake()
            ended = [each for each in self.running if not each.is_alive()]
            self.endings |= {each.exitcode for each in ended}
            self.running[:] = [each for each in self.running if each not in ended]

    def _wake(self) -> None:
        # A stalling worker stops itself at its next write, which may come late.
        self._paused_until = {w: end for w, end in self._paused_until.items() if w.is_alive()}
        for worker, until in self._paused_until.items():
            if time.monotonic() > until:
                send(worker, signal.SIGCONT)

    def progress(self, role: str) -> int | None:
        """A number that changes when the learners checkpoint, or fused messages become visible."""
        deployment = self.deployment
        with suppress(RedisError, KafkaException):
            if role == "learn":
                positions = deployment.store.positions(range(PARTITIONS))
                offsets = sum(position.offset for position in positions.values())
                return offsets if len(positions) == PARTITIONS else None
            topic = deployment.config.topic("fused")
            # Otherwise the client would go on asking a former leader, for minutes.
            deployment.admin.list_topics(topic, timeout=1)
            asked = {TopicPartition(topic, each): OffsetSpec.latest() for each in range(PARTITIONS)}
            level = IsolationLevel.READ_COMMITTED
            ends = deployment.admin.list_offsets(asked, isolation_level=level, request_timeout=1)
            return sum(end.result().offset for end in ends.values())
        return None

    def strike(self, fault: str, rng: random.Random) -> None:
        action, _, role = fault.partition("_")
        if action not in WORKER_FAULTS:
            getattr(self, fault)(rng)
            return
        # Pausing the last worker that runs would leave none to take over.
        while len(awake := self._awake(role)) < (2 if action in ("pause", "stall") else 1):
            time.sleep(0.1)
        with self._lock:
            getattr(self, f"_{action}")(role, rng.choice(awake))

    def _awake(self, role: str) -> list:
        with self._lock:
            now, own = time.monotonic(), self.workers[role]
            return [w for w in own if w.is_alive() and now > self._paused_until.get(w, 0)]

    def _kill(self, role: str, worker) -> None:
        worker.kill()
        worker.join()

    def _pause(self, role: str, worker, number: int = signal.SIGSTOP) -> None:
        self._paused_until[worker] = time.monotonic() + 2.5 * SESSION_SECONDS
        send(worker, number)

    def _stall(self, role: str, worker) -> None:
        self._pause(role, worker, signal.SIGUSR1)

    def _add(self, role: str, worker) -> None:
        self.workers[role].append(self.start(role))

    def _remove(self, role: str, worker) -> None:
        worker.terminate()
        if len(self.workers[role]) > 2:
            self.workers[role].remove(worker)

    def redis_restart(self, rng: random.Random) -> None:
        self.redis.kill()
        time.sleep(rng.uniform(0, 1))
        self.redis.start()
        self.deployment.redis.connection_pool.disconnect(inuse_connections=False)

    def redis_wipe(self, rng: random.Random) -> None:
        self._older_keys = self.deployment.keys()
        self.redis.wipe()
        self.deployment.redis.connection_pool.disconnect(inuse_connections=False)

    def redis_rollback(self, rng: random.Random) -> None:
        older, self._older_keys = self._older_keys, self.deployment.keys()
        rollback = self.deployment.redis.pipeline().flushdb()
        for name, dump in older.items():
            if dump and not name.endswith(b":lock"):
                rollback.restore(name, 0, dump)
        rollback.execute()

    def lost_replies(self, rng: random.Random) -> None:
        self.relay.to_lose = 2

    def forget(self, rng: random.Random) -> None:
        """Edit every checkpoint under its learner. A call that an outage cuts short is left so."""
        with self._lock:
            command = self.start("forget", "--query", f"query {rng.randrange(1000)}")
        while command in self.running:
            time.sleep(0.1)
        self.finished_forgets += command.exitcode == 0

    def leader_kill(self, rng: random.Random) -> None:
        """Kill the leader of any partition in use, the coordinators' included, and restart it."""
        broker = self.kafka.brokers[rng.choice(self._leaders())]
        broker.kill()
        if len(self.kafka.brokers) > 1:
            # Some come back before they are missed, and others after they are replaced.
            time.sleep(rng.uniform(0, 4))
        broker.start()

    def _leaders(self) -> list[int]:
        """The leaders once all replicas are in sync, since a second loss could stop every write."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < deadline:
            with suppress(KafkaException):
                topics = self.deployment.admin.list_topics(timeout=2).topics.values()
                partitions = [each for topic in topics for each in topic.partitions.values()]
                if all(
                    each.leader > 0 and each.isrs and len(each.isrs) == len(each.replicas)
                    for each in partitions
                ):
                    return [each.leader for each in partitions]
            time.sleep(0.2)
        raise TimeoutError("the replicas did not catch up")

    def settle(self) -> list[str]:
        """Let the workers finish, and stop them. Returns what went wrong."""
        self.supervise()
        waiting = [self.start(role, "--until-end") for role in self.workers]
        self._wait_for(waiting, SETTLE_SECONDS)
        problems = [f"--until-end ended with {p.exitcode}" for p in waiting if p.exitcode != 0]
        for process in self.running:
            if problems:
                send(process, signal.SIGUSR2)  # Its log then shows where each thread stands.
            process.terminate()
        self._wait_for(self.running, 45)
        endings = self.endings | {each.exitcode for each in self.running}
        unexpected = endings - {0, 1, -signal.SIGKILL, -signal.SIGTERM}
        return problems + [f"a worker ended with {ending}" for ending in unexpected]

    def _wait_for(self, processes: list, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(each.is_alive() for each in processes) and time.monotonic() < deadline:
            self._wake()
            time.sleep(0.1)
