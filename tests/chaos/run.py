"""Break workers and servers under load, and check that nothing is lost or counted twice.

    python -m tests.chaos.run [--requests N] [--faults N] [--seed N] [--exactly-once]

It starts its own Kafka and Redis on loopback. The seed fixes the requests and the order of faults.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path

from redis import RedisError

from tests.chaos import workers as chaos_workers
from tests.services import Kafka, Redis
from tests.worker.deployment import RANKERS, Deployment, learned_alone, parts
from tests.worker.relay import Relay
from ulara.schemas.codec import encode
from ulara.schemas.messages import Message, Ranking

PARTITIONS = 4
SESSION_SECONDS = 2
WORKER_FAULTS = [
    f"{fault}_{role}"
    for fault in ("kill", "pause", "stall", "add", "remove")
    for role in ("learn", "fuse")
]
FAULTS = [*WORKER_FAULTS, "redis_restart", "redis_wipe", "redis_rollback", "lost_replies"]
BROKER_FAULT_IN = 25
SETTLE_SECONDS = 90
QUICK_BROKER = {
    "group.min.session.timeout.ms": 1000,
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
}


def workload(count: int, rng: random.Random) -> tuple[list[Message], list[Message]]:
    """The requests, and the messages that carry them: half in parts, and one in fifty twice."""
    requests, timed = [], []
    for number in range(count):
        pool = [f"d{item}" for item in rng.sample(range(10**6), 12)]
        lists = [rng.sample(pool[:reach], 8) for reach in (8, 10, 12)]
        # Streams that end keep any damage that was done to them.
        stream = "busy" if number % 3 == 0 else f"passing-{number // 250}"
        requests.append(Message(f"r{number}", list(map(Ranking, RANKERS, lists)), stream))
        for message in parts(requests[-1]) if number % 2 else requests[-1:]:
            timed += [(number + rng.uniform(0, 300), message)] * (1 + (rng.random() < 0.02))
    return requests, [message for _, message in sorted(timed, key=lambda each: each[0])]


def send(worker, number: int) -> None:
    if worker.is_alive():
        with suppress(ProcessLookupError):
            os.kill(worker.pid, number)


class Cluster(ExitStack):
    """The servers and the workers. It has a method for each fault."""

    def __init__(self, options: argparse.Namespace, rng: random.Random) -> None:
        super().__init__()
        self._rng, self._has_fence = rng, not options.without_fence
        self.logs = Path(tempfile.mkdtemp(prefix="ulara-chaos-"))
        self.kafka = self.enter_context(Kafka(QUICK_BROKER))
        self.callback(shutil.copy, self.kafka.log, self.logs / "broker.log")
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
        self.started, self._paused_until = [], {}
        self.workers = {role: [self.start(role), self.start(role)] for role in ("learn", "fuse")}
        self._older_keys = {}

    def start(self, *arguments: str):
        log = self.logs / f"{len(self.started)}-{arguments[0]}.log"
        process = chaos_workers.start(list(arguments), self._variables, log, self._has_fence)
        self.started.append(process)
        self.callback(process.kill)
        return process

    def supervise(self) -> None:
        """A worker that starts while a server is down exits, as it should, and is started again."""
        for role, workers in self.workers.items():
            workers[:] = [each if each.is_alive() else self.start(role) for each in workers]
        self.wake()

    def wake(self) -> None:
        for worker, until in self._paused_until.items():
            if time.monotonic() > until:
                send(worker, signal.SIGCONT)

    def is_pausing(self, fault: str) -> bool:
        """Whether the fault would stop a second worker of a kind, and leave none to take over."""
        action, _, role = fault.partition("_")
        ends = [self._paused_until.get(each, 0) for each in self.workers.get(role, ())]
        return action in ("pause", "stall") and time.monotonic() < max(ends) + 1

    def wait_for(self, processes: list, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(each.is_alive() for each in processes) and time.monotonic() < deadline:
            self.wake()
            time.sleep(0.1)

    def learned_offsets(self) -> int:
        with suppress(RedisError):
            positions = self.deployment.store.positions(range(PARTITIONS)).values()
            return sum(position.offset for position in positions)
        return 0

    def inject(self, fault: str) -> None:
        if fault in WORKER_FAULTS:
            action, role = fault.split("_")
            getattr(self, action)(role, self._rng.choice(self.workers[role]))
        else:
            getattr(self, fault)()

    def kill(self, role: str, worker) -> None:
        worker.kill()
        worker.join()

    def pause(self, role: str, worker, number: int = signal.SIGSTOP) -> None:
        self._paused_until[worker] = time.monotonic() + 3 * SESSION_SECONDS
        send(worker, number)

    def stall(self, role: str, worker) -> None:
        self.pause(role, worker, signal.SIGUSR1)

    def add(self, role: str, worker) -> None:
        self.workers[role].append(self.start(role))

    def remove(self, role: str, worker) -> None:
        worker.terminate()
        if len(self.workers[role]) > 2:
            self.workers[role].remove(worker)

    def redis_restart(self) -> None:
        self.redis.kill()
        time.sleep(1)
        self.redis.start()
        self.deployment.redis.connection_pool.disconnect()

    def redis_wipe(self) -> None:
        self._older_keys = self.deployment.keys()
        self.redis.wipe()
        self.deployment.redis.connection_pool.disconnect()

    def redis_rollback(self) -> None:
        older, self._older_keys = self._older_keys, self.deployment.keys()
        rollback = self.deployment.redis.pipeline().flushdb()
        for name, dump in older.items():
            if dump and not name.endswith(b":lock"):
                rollback.restore(name, 0, dump)
        rollback.execute()

    def lost_replies(self) -> None:
        self.relay.to_lose = 2

    def broker_restart(self) -> None:
        self.kafka.kill()
        self.kafka.start()

    def settle(self) -> list[str]:
        """Let the workers finish, and stop them. Returns what went wrong."""
        self.supervise()
        waiting = [self.start(role, "--until-end") for role in self.workers]
        self.wait_for(waiting, SETTLE_SECONDS)
        problems = [f"--until-end ended with {p.exitcode}" for p in waiting if p.exitcode != 0]
        for process in self.started:
            if problems:
                send(process, signal.SIGUSR2)  # Its log then shows where each thread stands.
            process.terminate()
        self.wait_for(self.started, 20)
        endings = {each.exitcode for each in self.started} - {
            0,
            1,
            -signal.SIGKILL,
            -signal.SIGTERM,
        }
        return problems + [f"a worker ended with {ending}" for ending in endings]


def schedule(options: argparse.Namespace, rng: random.Random) -> list[str]:
    faults = list(islice(cycle(options.only or FAULTS), options.faults))
    rng.shuffle(faults)
    for _ in range(0 if options.only else -(-options.faults // BROKER_FAULT_IN)):
        faults.insert(rng.randrange(len(faults)), "broker_restart")
    return faults


def disturb(cluster: Cluster, messages: list[Message], faults: list[str]) -> None:
    """Publish steadily, and strike once the learners have moved, or have had long enough."""
    deployment, unsent = cluster.deployment, iter(messages)
    steps = 20
    for number, fault in enumerate(faults, 1):
        before = cluster.learned_offsets()
        for step in range(steps):
            for message in islice(unsent, len(messages) // len(faults) // steps):
                deployment.producer.produce(deployment.topic, encode(message), message.request_id)
            deployment.producer.poll(0)
            cluster.supervise()
            is_stuck = step < steps // 2 and cluster.learned_offsets() == before
            time.sleep(0.4 if cluster.is_pausing(fault) else 0.3 if is_stuck else 0.04)
        cluster.inject(fault)
        print(f"{number}/{len(faults)} {fault}", file=sys.stderr)
    deployment.publish(unsent)


def check(deployment: Deployment, requests: list[Message], exactly_once: bool) -> list[str]:
    engine = learned_alone(requests)
    expected, found = engine.weights("ulara-add"), deployment.weights("ulara-add")
    nothing = {"queries": 0, "weights": dict.fromkeys(RANKERS, 0)}
    pairs = [(expected.get(s, nothing), found.get(s, nothing)) for s in expected | found]
    miscounted = sum(abs(ours["queries"] - theirs["queries"]) for ours, theirs in pairs)
    error = max(abs(a["weights"][r] - b["weights"][r]) for a, b in pairs for r in RANKERS)

    fused = deployment.read("fused")
    copies = Counter(message.request_id for message in fused)
    pools = {r.request_id: {i for each in r.rankings for i in each.items} for r in requests}
    figures = {
        "requests learned too often or not at all": miscounted,
        "requests with no fused message": len(pools.keys() - copies.keys()),
        "fused messages that lack a list": sum(
            bool(each.missing) or set(each.items) != pools[each.request_id] for each in fused
        ),
        "dead letters": len(deployment.read("dead")),
    }
    repeats = {"repeated fused messages": len(fused) - len(copies)}
    difference = {"largest difference in a weight": error}
    for name, figure in (figures | repeats | difference).items():
        print(f"{name}: {figure}")
    figures |= (repeats if exactly_once else {}) | (difference if error > 1e-9 else {})
    return [f"{name}: {figure}" for name, figure in figures.items() if figure]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=100, help="besides restarts of the broker")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exactly-once", action="store_true")
    parser.add_argument("--only", nargs="+", choices=FAULTS, help="inject only these faults")
    parser.add_argument("--without-fence", action="store_true", help="the check should then fail")
    options = parser.parse_args()
    rng, started = random.Random(options.seed), time.monotonic()
    requests, messages = workload(options.requests, rng)
    faults = schedule(options, rng)
    with Cluster(options, rng) as cluster:
        print(f"the logs are in {cluster.logs}, and stay if it fails", file=sys.stderr)
        disturb(cluster, messages, faults)
        problems = cluster.settle() + check(cluster.deployment, requests, options.exactly_once)
    seconds = time.monotonic() - started
    print(
        f"{len(requests)} requests, {len(messages)} records, {len(faults)} faults, {seconds:.0f} s"
    )
    if problems:
        sys.exit(f"FAILED: {'; '.join(problems)}")
    shutil.rmtree(cluster.logs)


if __name__ == "__main__":
    main()
