"""One pass over a stream, in which every method fuses each request from the same learning."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from ulara.engine.output import ranked_items
from ulara.engine.planner import Plan, Planner
from ulara.ingest.intake import RequestGroup
from ulara.replay.compare.changed_queries import MostChanged, excerpts
from ulara.replay.compare.pool import RankerOverlaps
from ulara.replay.evaluation import Evaluator, Scores
from ulara.replay.weight_history import WeightRecorder
from ulara.schemas.codec import as_list, packed
from ulara.schemas.messages import Message


def shared(ours: Sequence[str], theirs: Sequence[str]) -> float:
    """Return the share of items that two lists have in common; 1 if both are empty."""
    longest = max(len(ours), len(theirs))
    return len(set(ours).intersection(theirs)) / longest if longest else 1.0


class Observation:
    """What is kept of a stream: sums over all requests, and the scores of the judged ones."""

    def __init__(
        self, methods: Sequence[str], baseline: str, evaluator: Evaluator | None, k: int
    ) -> None:
        self._methods, self.baseline, self.evaluator, self._k = methods, baseline, evaluator, k
        self.has_scores = False
        """Whether a list of a judged request had scores."""
        self.requests = 0
        self.pool = RankerOverlaps()
        self.judged: dict[str, Message] = {}
        """The first request under each judged topic."""
        self.texts: dict[str, dict[str, str]] = {}
        """The items' texts, by judged topic and id."""
        self.scores: dict[str, dict[str, Scores]] = {method: {} for method in methods}
        """By method and judged topic. Whatever is put here is tested as a method."""
        self.tops: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """The first results, by method and judged topic."""
        self.most_changed = {method: MostChanged() for method in methods}
        self.overlaps = dict.fromkeys(methods, 0.0)
        self.same_firsts = dict.fromkeys(methods, 0)
        self.histories: dict[str, WeightRecorder] = defaultdict(WeightRecorder)
        self._plans: dict[str, Plan] = {}
        self._version: object = None

    def add(self, group: RequestGroup, planner: Planner) -> dict[str, list[list[str]]]:
        """Fuse requests with every method. Returns, by method, each request's first k items."""
        self._follow(group.stream, planner)
        judged, heads = self._newly_judged(group.messages), {}
        depth = self.evaluator.depth if judged and self.evaluator else self._k
        for method, plan in self._plans.items():
            rankings = ranked_items(
                group.requests, group.messages, plan, min(plan.top or depth, depth)
            )
            heads[method] = [items[: self._k] for items in rankings]
            for position, topic in judged.items():
                self.score(method, topic, rankings[position])
            if plan.fuser.method.is_learned:
                history, shares = self.histories[method], plan.fuser.weights.shares
                for count in range(self.requests, self.requests + len(rankings)):
                    history.offer(count, shares)
        for method, own in heads.items():
            for message, head, usual in zip(group.messages, own, heads[self.baseline], strict=True):
                self.overlaps[method] += (overlap := shared(head, usual))
                self.most_changed[method].offer(message, overlap, usual, head)
                self.same_firsts[method] += head[:1] == usual[:1]
        self.pool.add(group.requests, planner.statistics(group.stream).rankers)
        self.requests += len(group.messages)
        return heads

    def score(self, method: str, topic: str, items: Sequence[str]) -> None:
        """Measure a method's ranking for a judged topic."""
        assert self.evaluator
        self.scores.setdefault(method, {})[topic] = self.evaluator.score(topic, items)
        kept = (item for item in items if not self.evaluator.is_dropped(topic, item))
        self.tops[method][topic] = list(islice(kept, self._k))

    def _follow(self, stream: str, planner: Planner) -> None:
        """Take new weights when the engine does, so that each method fuses as its replay would."""
        plan = planner.plan(stream)
        if (version := (plan.version, plan.preferences)) != self._version:
            self._version = version
            self._plans = {method: planner.plan_for(stream, method) for method in self._methods}

    def _newly_judged(self, messages: Sequence[Message]) -> dict[int, str]:
        topics = {}
        for position, message in enumerate(messages):
            topic = message.request_id
            if self.evaluator and self.evaluator.is_scored(topic) and topic not in self.judged:
                self.judged[topic] = replace(message, rankings=list(map(packed, message.rankings)))
                self.texts[topic] = excerpts(message)
                self.has_scores |= any(as_list(each.scores) for each in message.rankings)
                topics[position] = topic
        return topics
