"""The names behind the hashes in rows: those of versions, and of the segments that are common."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from msgspec import Struct

from ulara.fusion.batch import Requests
from ulara.monitor.rows import Hashes
from ulara.schemas.hiding import hidden_segment
from ulara.schemas.messages import Message
from ulara.schemas.scope import segment_hash
from ulara.state.erasure import Unwanted

_COMMON_FROM, _COUNTED_REQUESTS = 5, 256
"""A context's value is named once so many of that many requests have it. Others stay hashes."""
_MOST_NAMES = 128


def context_of(segment: str | None) -> dict[str, str] | None:
    """Return the part of a context whose text a segment's name holds, if it holds any."""
    return dict([segment.split("=", 1)]) if segment and segment != hidden_segment(segment) else None


class StoredNames(Struct):
    """Both are by hash, with the latest last."""

    versions: dict[int, str] = {}
    segments: dict[int, tuple[str, float]] = {}
    """Each has the time at which it was last found to be common."""


class Names:
    """One partition's names of a stream."""

    def __init__(self) -> None:
        self.known, self.is_changed = StoredNames(), False
        self._sightings: Counter[int] = Counter()
        self._requests = 0

    def segments_of(
        self, messages: Sequence[Message], arrivals: Sequence[float], *, keeps_texts: bool
    ) -> Hashes:
        """Return `Rows.segments` for these requests, and note the names that become common."""
        if not any(message.context for message in messages):
            return np.empty((len(messages), 0), np.uint32)
        hashes = []
        for message, arrival in zip(messages, arrivals, strict=True):
            if (requests := self._requests % _COUNTED_REQUESTS) == 0:
                self._sightings.clear()
            self._requests, own = requests + 1, []
            for segment in map("=".join, (message.context or {}).items()):
                own.append(key := segment_hash(segment))
                self._sightings[key] += 1
                if self._sightings[key] == _COMMON_FROM:
                    name = segment if keeps_texts else hidden_segment(segment)
                    self._note(self.known.segments, key, (name, arrival))
            hashes.append(own)
        return np.array([*zip_longest(*hashes, fillvalue=0)], np.uint32).T.copy()

    def note_versions(self, requests: Requests) -> None:
        """Note the versions of these requests' lists."""
        if np.count_nonzero(hashes := requests.lists["version"]):
            by_hash = dict(zip(hashes.tolist(), range(len(hashes)), strict=True))
            for key, index in by_hash.items():
                if key and key not in self.known.versions:
                    self._note(self.known.versions, key, requests.version(index))

    def _note(self, names: dict[int, Any], key: int, value: object) -> None:
        names.pop(key, None)
        names[key], self.is_changed = value, True
        if len(names) > _MOST_NAMES:
            del names[next(iter(names))]

    def erase(self, stream: str, is_unwanted: Unwanted) -> int:
        """Forget the names of unwanted segments, and return how many there were."""
        unwanted = [
            key
            for key, (segment, time) in self.known.segments.items()
            if is_unwanted(stream, None, context_of(segment), time)
        ]
        for key in unwanted:
            del self.known.segments[key], self._sightings[key]
        self.is_changed |= bool(unwanted)
        return len(unwanted)
