"""All that one partition keeps on the health of a stream's rankers. It only counts."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from statistics import mode
from typing import Any

import numpy as np

from ulara.kernels.compiled import Matrix
from ulara.learning.distinct import DistinctQueries
from ulara.monitor.examples import MOST_SHOWN, AlertExample, first_ids, shortened
from ulara.monitor.figures import figures_of
from ulara.monitor.incidents import PROBES, REQUESTS
from ulara.monitor.labels import LABEL_COLUMNS, SOURCES
from ulara.monitor.log import Log
from ulara.monitor.names import Names, StoredNames
from ulara.monitor.recorder import Compared, Measured, Recorder
from ulara.monitor.rows import Rows, joined
from ulara.monitor.screen import Screen
from ulara.monitor.symptoms import another_answer
from ulara.monitor.topics import TopicReader
from ulara.schemas.hits import hits_of
from ulara.schemas.visitors import visitor_of
from ulara.state.erasure import Unwanted
from ulara.state.format import Changes, Fields, deserialise, serialise

MOST_ROWS = 1024
"""A review reads so many of a stream's latest requests. They hold its past and its windows."""
FEWEST_ROWS = 128
"""Even the largest pool keeps so many, which is room for a past and a window."""
_MOST_LISTS = 8 * MOST_ROWS
"""A pool of many rankers keeps fewer rows, since each of its rows holds more evidence."""
_MOST_OTHER_ROWS = 256
"""So many probes are kept, and so many labelled requests of each source."""
_MOST_EXAMPLES = 4 * MOST_SHOWN
_ODD_FROM, _SECONDS_BETWEEN_ODD, _SECONDS_BETWEEN_ANY = 1.0, 0.25, 60
"""Between reviews, an odd request or else any request becomes an example at most so often."""
_EXAMPLES, _NAMES = "odd-requests:", "scopes:"
RELEASED_PREFIXES = ("detectors:", "remembered-lists:", "detector-layouts:", "examples:")
"""These fields held the monitor of 0.2.0. The next checkpoint deletes them."""


def rows_for(rankers: int, most: int = MOST_ROWS) -> int:
    """Return how many rows to keep for a pool of this size."""
    return max(min(_MOST_LISTS // max(rankers, 1), most), FEWEST_ROWS)


class Monitor:
    """Measures requests, probes and labels into logs, and says when a review is due."""

    def __init__(self) -> None:
        self.recorders = {
            REQUESTS: Recorder(REQUESTS, MOST_ROWS),
            PROBES: Recorder(PROBES, _MOST_OTHER_ROWS),
        }
        self.logs = {source: each.log for source, each in self.recorders.items()}
        self.logs |= {source: Log(source, _MOST_OTHER_ROWS) for source in SOURCES}
        self._parts: list[Recorder | Log] = [
            *self.recorders.values(),
            *map(self.logs.__getitem__, SOURCES),
        ]
        self.screen, self.names, self._topics = Screen(), Names(), TopicReader()
        self.examples: list[AlertExample] = []
        self.dropped: set[str] = set()
        """These rankers have been forgotten since the last review, which ends their incidents."""
        self.unreviewed_labels, self.last_request_id = 0, ""
        self.keeps_texts, self.most_rows = True, MOST_ROWS
        self._stored_examples = self.examples
        self._outdated: list[str] = []

    @property
    def prefixes(self) -> list[str]:
        """The prefixes of its fields in a checkpoint, which the stream's name follows."""
        return [_EXAMPLES, _NAMES, *(prefix for part in self._parts for prefix in part.prefixes)]

    @property
    def has_outdated(self) -> bool:
        """Whether the checkpoint still has fields of an earlier release's monitor."""
        return bool(self._outdated)

    @property
    def time(self) -> float:
        """The time of its latest row."""
        return max(log.last_time for log in self.logs.values())

    def measure(
        self,
        compared: Compared,
        rankers: list[str],
        doubted: Collection[str],
        distinct: DistinctQueries | None,
    ) -> Measured:
        """Measure requests, or with no `distinct` probes. `rankers` is by slot.

        Nothing new is remembered of the answers of `doubted` rankers.
        """
        recorder = self.recorders[REQUESTS if distinct else PROBES]
        if compared.requests.batch.has_maps or any(hits_of(m.rankings) for m in compared.messages):
            self._topics.read(compared.requests, compared.messages)
        if recorder.rankers != rankers:
            recorder.follow(rankers)
        self.names.note_versions(compared.requests)
        segments = self.names.segments_of(
            compared.messages, compared.arrivals.tolist(), keeps_texts=self.keeps_texts
        )
        is_doubted = np.array([ranker in doubted for ranker in rankers], bool)
        return recorder.measure(compared, segments, is_doubted, distinct)

    def add_requests(self, compared: Compared, measured: Measured, first: int) -> tuple[int, bool]:
        """Log measured requests from `first` on. Return their end, and whether a review is due."""
        rows, recorder = measured.rows, self.recorders[REQUESTS]
        due = self.screen.watch(rows, measured.is_new, first, alarms := np.zeros(len(rows.times)))
        end = due or len(alarms)
        self.last_request_id = compared.messages[end - 1].request_id
        part = rows if end - first == len(alarms) else rows.only(slice(first, end))
        recorder.is_memory_due |= recorder.log.add(
            part, rows_for(len(rows.rankers), self.most_rows)
        )
        age = rows.times[end - 1] - self.examples[-1].time if self.examples else inf
        if due or age > _SECONDS_BETWEEN_ODD:
            oddest = (
                first + np.argsort(alarms[first:end], kind="stable")[-MOST_SHOWN if due else -1 :]
            )
            for row in sorted(oddest.tolist()):
                if alarms[row] >= _ODD_FROM or age > _SECONDS_BETWEEN_ANY or due == row + 1:
                    self._take_example(recorder, compared, rows, row)
        return end, due is not None

    def add_probes(self, compared: Compared, measured: Measured, doubted: Collection[str]) -> None:
        """Log measured probes. A first answer counts as unchanged, so one round is a past."""
        rows, recorder = measured.rows, self.recorders[PROBES]
        change = rows.column(another_answer.NAME)
        is_well = np.array([ranker not in doubted for ranker in rows.rankers])
        change[np.isnan(change) & (rows.column("length") > 0) & is_well] = 0
        recorder.log.add(rows, _MOST_OTHER_ROWS)
        recorder.is_memory_due = True
        for row in range(len(rows.times)):
            self._take_example(recorder, compared, rows, row)

    def add_labels(
        self, source: str, key: int, by_ranker: Mapping[str, Sequence[float]], time: float
    ) -> None:
        """Log a labelled request. Each ranker has its values of `LABEL_COLUMNS`."""
        log, values = self.logs[source], np.array([*by_ranker.values()], np.float32).T[:, None]
        names = list(by_ranker), list(LABEL_COLUMNS), list[str]()
        times, keys = log.stamped([max(time, self.time)]), np.array([key], np.uint32)
        hashes: Any = np.zeros((1, len(by_ranker)), np.uint32)
        rows = Rows(*names, times, keys, hashes[:, :0], hashes, values, values[:0])
        log.add(rows, _MOST_OTHER_ROWS)
        self.unreviewed_labels += 1

    def _take_example(self, recorder: Recorder, compared: Compared, rows: Rows, row: int) -> None:
        message = compared.messages[row]
        lists, before = first_ids(compared.requests[row]), {}
        for slot in np.flatnonzero(rows.column(another_answer.NAME)[row] > 0).tolist():
            ranker, answers = rows.rankers[slot], recorder.memory_of(another_answer.NAME)[slot]
            ids = another_answer.earlier_ids(answers, rows.keys[row])
            if ids and ids != (lists[ranker] or [])[: len(ids)]:
                before[ranker] = ids
        query, context = (message.query, message.context) if self.keeps_texts else (None, None)
        texts = query and shortened(query), dict(context) if context else None
        example = AlertExample(float(rows.times[row]), message.request_id, *texts, lists, before)
        example.visitor = message.visitor if query or context else None
        self.examples = [*self.examples[1 - _MOST_EXAMPLES :], example]

    def figures(self, rankers: Sequence[str]) -> Matrix:
        """Return these rankers' present `FIGURES`, as this partition sees them."""
        labels = [self.logs[source].chunks for source in SOURCES]
        return figures_of(rankers, self.logs[REQUESTS].chunks[-2:], labels)

    def versions(self) -> dict[str, int]:
        """By ranker, the hash of the version that gave most of its latest lists."""
        rows = joined(self.logs[REQUESTS].chunks[-2:], ["length"])
        by_ranker = zip(rows.rankers, rows.versions.T, rows.values[0].T > 0, strict=True)
        return {r: mode(own[has].tolist()) for r, own, has in by_ranker if own[has].any()}

    def drop(self, rankers: Collection[str]) -> None:
        """Forget these rankers."""
        for part in self._parts:
            part.drop(rankers)
        self.dropped.update(rankers)

    def erase(self, stream: str, is_unwanted: Unwanted) -> int:
        """Remove the texts of unwanted queries and contexts, and return how many there were."""
        unwanted = [
            each
            for each in self.examples
            if is_unwanted(
                stream, each.query, each.context, each.time, visitor_of(stream, each.visitor)
            )
        ]
        for example in unwanted:
            example.query = example.context = example.visitor = None
            self._stored_examples = []
        return len(unwanted) + self.names.erase(stream, is_unwanted)

    def changes(self, stream: str) -> Changes:
        """Return the fields that differ from the last call's."""
        changes: Changes = dict.fromkeys(self._outdated)
        self._outdated = []
        for part in self._parts:
            changes |= part.changes(stream)
        if self.examples is not self._stored_examples:
            changes[_EXAMPLES + stream] = serialise(self.examples)
            self._stored_examples = self.examples
        if self.names.is_changed:
            changes[_NAMES + stream], self.names.is_changed = serialise(self.names.known), False
        return changes

    def restore(self, stream: str, fields: Fields) -> None:
        """Continue from a checkpoint, or raise a `StateError` that names the field."""
        for part in self._parts:
            part.restore(stream, fields)
        if (name := _EXAMPLES + stream) in fields:
            self.examples = self._stored_examples = deserialise(
                fields[name], list[AlertExample], name
            )
        if (name := _NAMES + stream) in fields:
            self.names.known = deserialise(fields[name], StoredNames, name)
        self._outdated = [each + stream for each in RELEASED_PREFIXES if each + stream in fields]
