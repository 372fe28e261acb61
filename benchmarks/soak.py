"""Measure the two workers as processes with default settings, on a fresh Kafka and Redis.

python -m benchmarks.soak memory      a million requests with ever-new request and item ids
python -m benchmarks.soak names       ever-new ranker and stream names among real requests
python -m benchmarks.soak explain     requests whose explanations are past the limit, or just within
python -m benchmarks.soak takeover    how long a killed worker's partitions stand still

Memory is read from /proc, so it needs Linux.
"""

import argparse
import sys
import time
import uuid
from contextlib import nullcontext
from itertools import count

from confluent_kafka import ConsumerGroupTopicPartitions

from benchmarks.processes import cpu_seconds_of, megabytes_of
from tests.services.pair import fresh_services, started_services
from tests.worker.deployment import RANKERS, Deployment, eventually, parts, request
from ulara.schemas.messages import Message, Ranking

PARTITIONS = 4
ROLES = {"learn": "learners", "fuse": "fusers"}
MOST_MEGABYTES = 400
ROUNDS = 10
CHUNK = 1000


def committed(deployment: Deployment, role: str) -> dict[int, int]:
    group = ConsumerGroupTopicPartitions(f"{deployment.config.prefix}.{ROLES[role]}")

    def ask():
        # A broker that has just started refuses while it loads the groups.
        (answer,) = deployment.admin.list_consumer_group_offsets([group]).values()
        return None if answer.exception() else answer

    answer = eventually(ask)
    return {place.partition: place.offset for place in answer.result().topic_partitions}


def is_shared(deployment: Deployment, role: str) -> bool:
    name = f"{deployment.config.prefix}.{ROLES[role]}"
    members = deployment.admin.describe_consumer_groups([name])[name].result().members
    return [len(each.assignment.topic_partitions) for each in members] == [2, 2]


def drain(deployment: Deployment, records: int) -> None:
    eventually(lambda: all(sum(committed(deployment, r).values()) == records for r in ROLES), 600)


def fresh_request(number: int) -> Message:
    """3 × 20, with ids that no other request has."""
    pool = [f"doc-{number:07}-{item}" for item in range(30)]
    lists = (pool[:20], pool[5:25], pool[:9:-1])
    return Message(f"request-{number}", list(map(Ranking, RANKERS, lists)))


def under_load(deployment: Deployment, requests: int, messages_of) -> bool:
    workers = {role: deployment.spawn(role) for role in ROLES}
    records, step, started = 0, requests // ROUNDS, {}
    for end in range(step, requests + 1, step):
        for first in range(end - step, end, CHUNK):
            messages = [each for n in range(first, first + CHUNK) for each in messages_of(n)]
            deployment.publish(messages)
            records += len(messages)
        drain(deployment, records)
        started = started or {role: cpu_seconds_of(each.pid) for role, each in workers.items()}
        sizes = (
            f"{role} {megabytes_of(each.pid, 'VmRSS'):.0f} MB" for role, each in workers.items()
        )
        print(f"{end:>9,} requests:", ", ".join(sizes), flush=True)
    peaks = {role: megabytes_of(each.pid, "VmHWM") for role, each in workers.items()}
    for role, worker in workers.items():
        cost = 1e6 * (cpu_seconds_of(worker.pid) - started[role]) / (requests - step)
        print(f"{role}: peak {peaks[role]:.0f} MB, {cost:.0f} µs of CPU a request")
    return max(peaks.values()) < MOST_MEGABYTES


def memory(deployment: Deployment, requests: int = 1_000_000) -> bool:
    def messages_of(number: int) -> list[Message]:
        return [fresh_request(number)] if number % 20 else parts(fresh_request(number))

    return under_load(deployment, requests, messages_of) and deployment.queries() == requests


def names(deployment: Deployment, requests: int = 300_000) -> bool:
    def messages_of(number: int) -> list[Message]:
        message = fresh_request(number)
        if number % 3 == 1:
            message.stream = f"stream-{number}"
        elif number % 3 == 2:
            message.rankings[2].ranker = f"ranker-{number}"
        return [message]

    is_bounded = under_load(deployment, requests, messages_of)
    report = deployment.weights()
    real = report["default"]
    print(f"{len(report)} streams; the real one has {real['queries']} requests")
    print(f"and {len(real['weights'])} rankers, with the real ones at", end=" ")
    print({ranker: real["weights"].get(ranker) for ranker in RANKERS})
    has_all = real["queries"] == requests - len(range(1, requests, 3))
    return is_bounded and has_all and real["weights"].keys() >= set(RANKERS)


def explain(deployment: Deployment) -> bool:
    """The largest answers that are built, a burst of them, and some of a gigabyte."""
    fuser, records = deployment.spawn("fuse"), 0
    for rankers, items, copies in ((256, 500, 5), (100, 1000, 5), (256, 11, 30), (8, 10_000, 10)):
        lists = [Ranking(f"r{r}", [f"{r}-{i}" for i in range(items)]) for r in range(rankers)]
        names = [f"{rankers}-{items}-{copy}" for copy in range(copies)]
        deployment.publish(
            [*(Message(name, lists, explain=True) for name in names), request(records)]
        )
        records += copies + 1
        eventually(lambda n=records: sum(committed(deployment, "fuse").values()) == n, 600)
        peak, letters = megabytes_of(fuser.pid, "VmHWM"), len(deployment.read("dead"))
        print(f"{copies} of {rankers} × {items}: peak {peak:.0f} MB, {letters} refused so far")
    return peak < 512 and sum(1 for _ in deployment.records("fused")) == records - letters


def takeover(deployment: Deployment) -> bool:
    """Until every partition has committed a record that was published after the kill."""
    numbers, slowest = count(), 0.0

    def wait_for_one_more(role: str) -> None:
        for partition in range(PARTITIONS):
            deployment.publish([request(next(numbers))], partition=partition)
        ends = dict.fromkeys(range(PARTITIONS), next(rounds))
        eventually(lambda: committed(deployment, role) == ends, 120)

    rounds = count(1)
    for role in ROLES:
        victim, _ = deployment.spawn(role), deployment.spawn(role)
        wait_for_one_more(role)
        eventually(lambda role=role: is_shared(deployment, role), 120)
        wait_for_one_more(role)
        victim.kill()
        killed = time.monotonic()
        wait_for_one_more(role)
        slowest = max(slowest, seconds := time.monotonic() - killed)
        print(f"{role}: all partitions commit again {seconds:.1f} s after the kill")
    return slowest < 15


def main() -> None:
    checks = {check.__name__: check for check in (memory, names, explain, takeover)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("check", choices=checks)
    parser.add_argument("--partitions", type=int, default=PARTITIONS, help="for memory and names")
    options = parser.parse_args()
    check, prefix = checks[options.check], f"soak-{uuid.uuid4().hex[:8]}"
    with (
        nullcontext(started) if (started := started_services()) else fresh_services() as services,
        Deployment(*services, prefix, options.partitions) as deployment,
    ):
        sys.exit(0 if check(deployment) else "FAILED")


if __name__ == "__main__":
    main()
