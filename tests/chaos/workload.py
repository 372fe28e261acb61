"""The traffic of a chaos run, and the check of what became of it."""

import heapq
import random
from collections import Counter
from itertools import count

from msgspec import msgpack

from tests.chaos.faults import PARTITIONS
from tests.worker.deployment import RANKERS, Deployment, address, learned_alone, parts
from ulara.engine.partition import Partition
from ulara.fusion.batch import Batch
from ulara.preferences.evidence import QuerySums
from ulara.schemas.codec import encode
from ulara.schemas.messages import Fused, Message, Ranking
from ulara.schemas.replies import ERROR

REPLY_PARTITIONS = 3
REQUESTS_PER_CLICK = 21
# A query's visits fade with each new one, so they can be counted only while they are few.
CLICKS_PER_QUERY = 5
LONGEST_DELAY_REQUESTS = 100


class Workload:
    """Requests, of which half come in parts, half have a caller, and some get a click.

    Records come out of order, and some come twice.
    """

    def __init__(self, deployment: Deployment, rng: random.Random) -> None:
        self._deployment, self._rng = deployment, rng
        self.requests: list[Message] = []
        self.callers: dict[str, int] = {}
        """The reply partition of each request that has a caller."""
        self.reply_topic = deployment.reply_topic(partitions=REPLY_PARTITIONS)
        self.records = self.clicks = 0
        self._later: list[tuple[float, int, Message]] = []
        self._serials = count()

    def publish_until(self, total: int) -> None:
        for number in range(len(self.requests), total):
            request = self._request(number)
            self.requests.append(request)
            if number % 4 < 2:
                self.callers[request.request_id] = number % REPLY_PARTITIONS
            for message in parts(request) if number % 2 else [request]:
                self._send_after(number, message)
            if number % REQUESTS_PER_CLICK == 0:
                shown = request.rankings[0].items
                click = Message(request.request_id, [], request.stream, shown=shown)
                click.clicks, self.clicks = [self._rng.choice(shown)], self.clicks + 1
                self._send_after(number + LONGEST_DELAY_REQUESTS, click)
        self._send_before(total)

    def finish(self) -> None:
        self._send_before(float("inf"))
        self._deployment.publish([])

    def _request(self, number: int) -> Message:
        pool = [f"d{item}" for item in self._rng.sample(range(10**6), 12)]
        lists = [self._rng.sample(pool[:reach], 8) for reach in (8, 10, 12)]
        # Streams that end keep any damage that was done to them.
        stream = "busy" if number % 3 == 0 else f"passing-{number // 500 % 900}"
        is_clicked = number % REQUESTS_PER_CLICK == 0
        query = f"clicked {self.clicks // CLICKS_PER_QUERY}" if is_clicked else f"query {number}"
        return Message(f"r{number}", list(map(Ranking, RANKERS, lists)), stream, query=query)

    def _send_after(self, number: int, message: Message) -> None:
        for _ in range(1 + (self._rng.random() < 0.02)):
            due = number + self._rng.uniform(0, LONGEST_DELAY_REQUESTS)
            heapq.heappush(self._later, (due, next(self._serials), message))

    def _send_before(self, due: float) -> None:
        producer, topic = self._deployment.producer, self._deployment.topic
        while self._later and self._later[0][0] < due:
            message = heapq.heappop(self._later)[2]
            name, headers = message.request_id, None
            # Only one part has the address, so the fusers must keep it with the open join.
            if name in self.callers and any(each.ranker == RANKERS[0] for each in message.rankings):
                headers = address(self.reply_topic, self.callers[name], name)
            producer.produce(topic, encode(message), name, headers=headers)
            self.records += 1
        producer.poll(0)


def clicks_counted(deployment: Deployment) -> tuple[int, int]:
    """How many clicks the checkpoints hold as labels, and how many in the queries' evidence."""
    config, labels, visits = deployment.config, 0, 0
    for number in range(PARTITIONS):
        state = Partition(config, Batch(config), deployment.store.read(number).fields)
        labels += state.intake.counts["feedback"]
        for bucket in state.memory._buckets.values():
            for entry in bucket.entries.values():
                visits += round(msgpack.decode(entry.evidence, type=QuerySums).visits)
    return labels, visits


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

    labels, visits = clicks_counted(deployment)
    figures = {
        "requests learned too often or not at all": miscounted,
        "clicks learned too often or not at all": abs(labels - workload.clicks),
        "clicks added to their query too often or not at all": abs(visits - workload.clicks),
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
