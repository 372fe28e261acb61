"""A test collection's runs and judgments as arrays, with items and topics numbered."""

import hashlib
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from ulara.replay.evaluation import TREC_DEPTH
from ulara.replay.inputs import read_messages, read_qrels
from ulara.schemas.codec import unpacked
from ulara.schemas.settings import Settings

CATALOGUE = 10**7
"""Items are numbered below this, from 1 and in the order of their ids. 0 is an empty place."""
PAGE = 10
DISCOUNTS = 1 / np.log2(np.arange(PAGE) + 2)
CACHE = Path.home() / ".cache" / "ulara-traffic-benchmark"


@dataclass(frozen=True)
class Collection:
    """`items` and `scores` are indexed by ranker, topic and place."""

    name: str
    rankers: list[str]
    items: np.ndarray
    scores: np.ndarray
    relevant: np.ndarray
    """Each relevant item as `topic * CATALOGUE + item`, in ascending order."""
    grades: np.ndarray

    @cached_property
    def topics(self):
        """The topics that have a relevant item."""
        return np.unique(self.relevant // CATALOGUE)

    @cached_property
    def quality(self):
        """Each ranker's own nDCG@10."""
        pages = self.items[:, self.topics, :PAGE]
        return np.array([self.ndcg(self.topics, own).mean() for own in pages])

    @cached_property
    def _ideal(self):
        ideal = np.ones(self.items.shape[1])
        for topic in self.topics:
            best = np.sort(self.grades[self.relevant // CATALOGUE == topic])[::-1][:PAGE]
            ideal[topic] = best @ DISCOUNTS[: len(best)]
        return ideal

    def grades_of(self, topics, items):
        """The grade of each item for its topic. An unjudged item counts as irrelevant."""
        keys = topics * CATALOGUE + items
        found = self.relevant.searchsorted(keys).clip(max=len(self.relevant) - 1)
        return np.where(self.relevant[found] == keys, self.grades[found], 0)

    def ndcg(self, topics, pages):
        """The graded nDCG@10 of each row of `pages`, as trec_eval has it."""
        return self.grades_of(topics[:, None], pages[:, :PAGE]) @ DISCOUNTS / self._ideal[topics]


def collections_in(folder):
    """The names of the collections in a folder."""
    return sorted(path.parent.name for path in folder.glob("*/qrels.txt"))


@cache
def load(folder, kept_in=CACHE):
    """The collection in a folder. Its arrays are kept on disk until one of its files changes."""
    files = [folder / "qrels.txt", *sorted((folder / "runs").iterdir())]
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime) for path in files]
    cached = kept_in / hashlib.sha256(repr(stamps).encode()).hexdigest()
    if not cached.exists():
        kept_in.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=kept_in))
        for name, array in _parse(folder).items():
            np.save(unfinished / name, array)
        unfinished.rename(cached)
    arrays = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in cached.iterdir()}
    return Collection(folder.name, arrays.pop("rankers").tolist(), **arrays)


def _parse(folder):
    messages = [entry.message for entry in read_messages([folder / "runs"], Settings())]
    qrels = read_qrels(folder / "qrels.txt")
    lists = [(at, unpacked(each)) for at, m in enumerate(messages) for each in m.rankings]
    rankers = sorted({ranking.ranker for _, ranking in lists})
    ids = set().union(*(ranking.items for _, ranking in lists), *qrels.values())
    numbers = {item: number for number, item in enumerate(sorted(ids), 1)}
    depth = min(TREC_DEPTH, max(PAGE, *(len(ranking.items) for _, ranking in lists)))
    items = np.zeros((len(rankers), len(messages), depth), np.int32)
    scores = np.zeros(items.shape)
    for topic, ranking in lists:
        own = [numbers[item] for item in ranking.items[:depth]]
        places = rankers.index(ranking.ranker), topic, slice(len(own))
        items[places], scores[places] = own, ranking.scores[:depth]
    judged = sorted(
        (topic * CATALOGUE + numbers[item], grade)
        for topic, message in enumerate(messages)
        for item, grade in qrels.get(message.request_id, {}).items()
        if grade > 0
    )
    relevant, grades = map(np.array, zip(*judged, strict=True))
    return {
        "rankers": np.array(rankers),
        "items": items,
        "scores": scores,
        "relevant": relevant,
        "grades": grades,
    }
