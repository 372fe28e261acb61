"""Break workers and servers under load, and check that nothing is lost or counted twice.

    python -m tests.chaos.run [--brokers 3] [--faults N] [--seed N] [--exactly-once]

It starts its own Kafka and Redis on loopback. Faults strike the learners, the fusers, Redis and the
brokers side by side, so they overlap. Each waits until work has been done since the last fault on
its target, so that it has something to break. The seed fixes the requests and each target's faults.
"""

import argparse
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

from tests.chaos.faults import WORKER_FAULTS, System
from tests.chaos.workload import Workload, check

FAULTS = {
    "learn": [f"{fault}_learn" for fault in WORKER_FAULTS],
    "fuse": [f"{fault}_fuse" for fault in WORKER_FAULTS],
    "redis": ["redis_restart", "redis_wipe", "redis_rollback", "lost_replies", "forget"],
    "kafka": ["leader_kill"],
}
WORK_OF = {"learn": ["learn"], "fuse": ["fuse"], "redis": ["learn"], "kafka": ["learn", "fuse"]}
# A broker takes long to start, and meanwhile its JVM leaves the workers little of the CPU.
ROUNDS_PER_LEADER_KILL = 2
LONGEST_WAIT_SECONDS = 20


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--rate", type=float, default=50, help="requests a second")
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
    print(f"{len(workload.callers)} of the requests had a caller, and {workload.clicks} a click")
    print(f"{struck.total()} faults, of which {leaders} killed a leader")
    print(f"{system.finished_forgets} calls of forget ran to their end")
    print(f"{on_work} faults came after new work; {time.monotonic() - started:.0f} s in all")
    if problems:
        sys.exit(f"FAILED: {'; '.join(problems)}")
    shutil.rmtree(system.logs)


if __name__ == "__main__":
    main()
