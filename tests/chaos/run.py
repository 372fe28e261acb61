"""Break workers and servers under load, and check that nothing is lost or counted twice.

    python -m tests.chaos.run [--brokers 3] [--faults N] [--seed N] [--exactly-once]

It starts its own Kafka and Redis on loopback. Faults strike the learners, the fusers, Redis and the
brokers side by side, so they overlap. Each waits until work has been done since the last fault on
its target, so that it has something to break. The seed fixes the requests and each target's faults.
"""

import argparse
import heapq
import random
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

from msgspec import msgpack

from tests.chaos.faults import WORKER_FAULTS, System
from tests.worker.deployment import RANKERS, Deployment, address, learned_alone, parts
from ulara.schemas.codec import encode
from ulara.schemas.messages import Fused, Message, Ranking
from ulara.schemas.replies import ERROR

FAULTS = {
    "learn": [f"{fault}_learn" for fault in WORKER_FAULTS],
    "fuse": [f"{fault}_fuse" for fault in WORKER_FAULTS],
    "redis": ["redis_restart", "redis_wipe", "redis_rollback", "lost_replies"],
    "kafka": ["leader_kill"],
}
WORK_OF = {"learn": ["learn"], "fuse": ["fuse"], "redis": ["learn"], "kafka": ["learn", "fuse"]}
# A broker takes long to start, and meanwhile its JVM leaves the workers little of the CPU.
ROUNDS_PER_LEADER_KILL = 2
LONGEST_WAIT_SECONDS = 20
REPLY_PARTITIONS = 3


class Workload:
    """Requests, of which half come in parts and half have a caller. Some records come twice."""

    def __init__(self, deployment: Deployment, rng: random.Random) -> None:
        self._deployment, self._rng = deployment, rng
        self.requests: list[Message] = []
        self.callers: dict[str, int] = {}
        """The reply partition of each request that has a caller."""
        self.reply_topic = deployment.reply_topic(partitions=REPLY_PARTITIONS)
        self.records = 0
        self._later: list[tuple[float, int, Message]] = []
        self._serials = count()

    def publish_until(self, total: int) -> None:
        rng = self._rng
        for number in range(len(self.requests), total):
            pool = [f"d{item}" for item in rng.sample(range(10**6), 12)]
            lists = [rng.sample(pool[:reach], 8) for reach in (8, 10, 12)]
            # Streams that end keep any damage that was done to them.
            stream = "busy" if number % 3 == 0 else f"passing-{number // 500 % 900}"
            request = Message(f"r{number}", list(map(Ranking, RANKERS, lists)), stream)
            self.requests.append(request)
            if number % 4 < 2:
                self.callers[request.request_id] = number % REPLY_PARTITIONS
            for message in parts(request) if number % 2 else [request]:
                for _ in range(1 + (rng.random() < 0.02)):
                    due = number + rng.uniform(0, 100)
                    heapq.heappush(self._later, (due, next(self._serials), message))
        self._send_before(total)

    def finish(self) -> None:
        self._send_before(float("inf"))
        self._deployment.publish([])

    def _send_before(self, due: float) -> None:
        producer, topic = self._deployment.producer, self._deployment.topic
        while self._later and self._later[0][0] < due:
            message = heapq.heappop(self._later)[2]
            name, headers = message.request_id, None
            # Only one part has the address, so the fusers must keep it with the open join.
            if name in self.callers and message.rankings[0].ranker == RANKERS[0]:
                headers = address(self.reply_topic, self.callers[name], name)
            producer.produce(topic, encode(message), name, headers=headers)
            self.records += 1
        producer.poll(0)


def schedule(options: argparse.Namespace, rng: random.Random) -> dict[str, list[str]]:
    """Each target's faults. Every round has each fault once, so workers come and go in balance."""
    target_of = {fault: target for target, own in FAULTS.items() for fault in own}
    faults: list[str] = []
    for number in count():
        if len(faults) >= options.faults:
            break
        has_leader = options.only or number % ROUNDS_PER_LEADER_KILL == 0
        kinds = [each for each in options.only or target_of if has_leader or each != "leader_kill"]
        faults += rng.sample(kinds, len(kinds))
    chosen = faults[: options.faults]
    return {target: [each for each in chosen if target_of[each] == target] for target in FAULTS}


def disturb(system: System, workload: Workload, options: argparse.Namespace) -> Counter:
    """Publish steadily while the faults strike. Counts them by kind, and if work came first."""
    plan, struck = schedule(options, random.Random(options.seed)), []
    abandoned, started = threading.Event(), time.monotonic()

    def has_worked(role: str, deadline: float) -> bool:
        first = None
        while time.monotonic() < deadline and not abandoned.wait(0.1):
            if (now := system.progress(role)) is not None:
                if first is not None and now > first:
                    return True
                first = now
        return False

    def strike_all(target: str) -> None:
        rng = random.Random(f"{options.seed} {target}")
        for number, fault in enumerate(plan[target]):
            # A target with few faults spreads them over the run.
            while len(struck) < options.faults * number / len(plan[target]) - 15:
                if abandoned.wait(0.1):
                    return
            deadline = time.monotonic() + LONGEST_WAIT_SECONDS
            was_working = all(has_worked(role, deadline) for role in WORK_OF[target])
            if abandoned.wait(rng.uniform(0, 0.2)):
                return
            struck.append((fault, was_working))
            elapsed = time.monotonic() - started
            note = "" if was_working else ", with no work since the last"
            print(f"{len(struck)}/{options.faults} {elapsed:.0f} s {fault}{note}", file=sys.stderr)
            system.strike(fault, rng)

    with ThreadPoolExecutor(len(plan)) as pool, ExitStack() as stack:
        stack.callback(abandoned.set)
        lanes = [pool.submit(strike_all, target) for target in plan]
        while not all(lane.done() for lane in lanes):
            if any(lane.done() and lane.exception() for lane in lanes):
                abandoned.set()
            workload.publish_until(int(options.rate * (time.monotonic() - started)))
            system.supervise()
            time.sleep(0.04)
        for lane in lanes:
            lane.result()
    workload.finish()
    return Counter(struck)


def check(deployment: Deployment, workload: Workload, exactly_once: bool) -> list[str]:
    requests = workload.requests
    engine = learned_alone(requests)
    expected, found = engine.weights("ulara-add"), deployment.weights("ulara-add")
    nothing = {"queries": 0, "weights": dict.fromkeys(RANKERS, 0)}
    pairs = [(expected.get(s, nothing), found.get(s, nothing)) for s in expected | found]
    miscounted = sum(abs(ours["queries"] - theirs["queries"]) for ours, theirs in pairs)
    error = max(abs(a["weights"][r] - b["weights"][r]) for a, b in pairs for r in RANKERS)

    fused = deployment.read("fused")
    copies = Counter(message.request_id for message in fused)
    pools = {r.request_id: {i for each in r.rankings for i in each.items} for r in requests}
    replies = deployment.first_replies(workload.reply_topic)

    def is_answered(name: str, partition: int) -> bool:
        place, headers, value = replies.get(name.encode(), (None, {}, b""))
        is_ranking = place == partition and ERROR not in headers
        return is_ranking and set(msgpack.decode(value, type=Fused).items) == pools[name]

    figures = {
        "requests learned too often or not at all": miscounted,
        "requests with no fused message": len(pools.keys() - copies.keys()),
        "fused messages that lack a list": sum(
            bool(each.missing) or set(each.items) != pools[each.request_id] for each in fused
        ),
        "callers without their whole answer": sum(
            not is_answered(*each) for each in workload.callers.items()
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
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--rate", type=float, default=100, help="requests a second")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exactly-once", action="store_true")
    every = [fault for own in FAULTS.values() for fault in own]
    parser.add_argument("--only", nargs="+", choices=every, help="inject only these faults")
    parser.add_argument("--without-fence", action="store_true", help="the check should then fail")
    options, started = parser.parse_args(), time.monotonic()
    # Ending by an exception stops the workers too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    with System(options) as system:
        print(f"the logs are in {system.logs}, and stay if it fails", file=sys.stderr)
        workload = Workload(system.deployment, random.Random(options.seed))
        struck = disturb(system, workload, options)
        problems = system.settle()
        problems += check(system.deployment, workload, options.exactly_once)
    leaders = struck["leader_kill", True] + struck["leader_kill", False]
    on_work = sum(number for (_, was_working), number in struck.items() if was_working)
    print(f"{len(workload.requests)} requests, {workload.records} records")
    print(f"{len(workload.callers)} of the requests had a caller")
    print(f"{struck.total()} faults, of which {leaders} killed a leader")
    print(f"{on_work} faults came after new work; {time.monotonic() - started:.0f} s in all")
    if problems:
        sys.exit(f"FAILED: {'; '.join(problems)}")
    shutil.rmtree(system.logs)


if __name__ == "__main__":
    main()
