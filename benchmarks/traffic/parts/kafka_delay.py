"""Kafka's delay: the requests that a service sends before a total fault is on the alerts topic.

Real learners share 16 partitions. Each case is a stream of its own, at 50 requests a second.
"""

import os
import time
from math import inf

from benchmarks.traffic.hybrid.cases import cases
from benchmarks.traffic.hybrid.changes import HEALTHY_REQUESTS, REQUESTS
from ulara import Aggregator

_PARTITIONS, _REQUESTS_A_SECOND = 16, 50
_CASES = (
    "fixed vector in dense, 2 rankers, ids",
    "wrong model in dense, 2 rankers, scores",
    "other vector in dense, 2 rankers, texts",
    "other vector in dense, 2 rankers, repeats",
    "other vector in both, 3 rankers, texts",
)


def measure(run):
    if not {"ULARA_KAFKA", "ULARA_REDIS"} <= os.environ.keys():
        print("Not measured: run it under scripts/with-services.")
        run.missed.append("kafka-delay")
        return
    from benchmarks.traffic.drivers.kafka import running_cluster

    chosen = [each for each in cases("faults", run.source) if str(each) in _CASES]
    streams = {str(case): case for case in chosen if run.includes(case)}
    requests = {stream: case.requests() for stream, case in streams.items()}
    delays, blamed = dict.fromkeys(streams, inf), set()
    with running_cluster(_PARTITIONS) as cluster, Aggregator.from_config(cluster.config) as service:
        cluster.wait_for_learners()
        start = time.monotonic()
        for number in range(REQUESTS):
            for stream, own in requests.items():
                service.fuse(own[number].lists, stream=stream, query=own[number].query, learn=True)
            time.sleep(max(0, start + (number + 1) / _REQUESTS_A_SECOND - time.monotonic()))
            for alert in cluster.new_alerts(0):
                since = number + 1 - HEALTHY_REQUESTS
                run.detail(alert.stream, alert.ranker, alert.kind, f"at {since:+d}")
                if alert.kind != "degraded":
                    continue
                if since > 0 and alert.ranker in streams[alert.stream].life.bad:
                    delays[alert.stream] = min(delays[alert.stream], since)
                else:
                    blamed.add(alert.stream)
            if inf not in delays.values():
                break
        rate = (number + 1) / (time.monotonic() - start)
    run.figure("Requests a second that each stream really had", rate, ".1f")
    for stream, delay in delays.items():
        run.figure(f"Requests until it is named: {stream}", delay, ".0f", most=75)
    run.figure("Cases with a healthy ranker degraded", len(blamed), "d", most=0)
