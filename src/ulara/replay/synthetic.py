"""Generated requests whose right answers are known. Both generators are seeded and endless."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulara.schemas.messages import Message, Ranking

_Floats = NDArray[np.float64]

PAPER_ITEMS = 1000
PAPER_WINDOWS = {
    f"w{window}-{number}": window
    for window, rankers in ((200, 2), (600, 2), (1000, 10))
    for number in range(1, rankers + 1)
}


class Ordered(NamedTuple):
    """A request and its items in their true order."""

    message: Message
    truth: list[str]


def paper_experiment(seed: int = 0) -> Iterator[Ordered]:
    """The controlled experiment of Klementiev, Roth and Small (ECML 2007), which used 50 requests.

    Each ranker draws an item's place uniformly from a window around its true rank. The window
    slides to stay inside the list, and tied items share the mean of their ranks.
    """
    rng = np.random.default_rng(seed)
    true_ranks = np.arange(1, PAPER_ITEMS + 1)
    for number in count(1):
        # Ids break ties in a fused list, so they must say nothing of the truth.
        truth = [f"x{item}" for item in rng.permutation(PAPER_ITEMS).tolist()]
        rankings = []
        for ranker, window in PAPER_WINDOWS.items():
            lowest = np.clip(true_ranks - window // 2, 0, PAPER_ITEMS - window)
            draws = rng.integers(lowest, lowest + window, endpoint=True)
            tied = np.bincount(draws)
            ranks = (np.cumsum(tied) - (tied - 1) / 2)[draws]
            order = np.lexsort((rng.random(PAPER_ITEMS), ranks))
            items = [truth[at] for at in order.tolist()]
            rankings.append(Ranking(ranker, items, ranks=ranks[order].tolist(), depth=PAPER_ITEMS))
        yield Ordered(Message(f"paper-{seed}-{number}", rankings), truth)


class Judged(NamedTuple):
    """A request and the grade, from 1 to 3, of each relevant item."""

    message: Message
    judgments: dict[str, int]


class _Retriever(NamedTuple):
    """What a simulated ranker responds to, and the scale on which it reports."""

    relevance: float
    wording: float
    meaning: float
    noise: float
    scale: Callable[[_Floats], _Floats]
    latency_ms: float
    lower_is_better: bool = False


POOR_RANKER = "popularity"
# Rankers of one family make the same mistakes: those that match words, and those that embed them.
_RETRIEVERS = {
    "bm25": _Retriever(1.0, 0.8, 0.0, 0.7, lambda x: 6 * np.exp(0.35 * x), 12),
    "dense": _Retriever(1.0, 0.0, 0.7, 0.5, lambda x: 0.6 + 0.35 * np.tanh(x / 4), 25),
    "image": _Retriever(0.8, 0.0, 0.5, 1.0, lambda x: 1.2 * np.exp(-0.2 * x), 40, True),
    POOR_RANKER: _Retriever(0.05, 0.0, 0.0, 1.0, lambda x: np.round(400 * np.exp(1.5 * x)), 3),
    "splade": _Retriever(1.0, 0.5, 0.3, 0.6, lambda x: 900 + 170 * x, 35),
}
HYBRID_RANKERS = tuple(_RETRIEVERS)
_CORPUS = 1_000_000
_CANDIDATES = 150
_DEPTH = 30
_ADJECTIVES = ("waterproof", "folding", "quiet", "compact", "wooden", "wireless", "warm", "light")
_NOUNS = ("jacket", "desk", "kettle", "tent", "lamp", "keyboard", "backpack", "chair", "speaker")


def hybrid_search(seed: int = 0) -> Iterator[Judged]:
    """Simulated product searches, each answered by five rankers, of which one is poor."""
    rng = np.random.default_rng(seed)
    for number in count(1):
        ids = [f"item-{item:06}" for item in rng.choice(_CORPUS, _CANDIDATES, False).tolist()]
        relevance, wording, meaning = rng.standard_normal((3, _CANDIDATES))
        rankings = []
        for name, ranker in _RETRIEVERS.items():
            belief = ranker.relevance * relevance + ranker.wording * wording
            belief += ranker.meaning * meaning + rng.normal(0, ranker.noise, _CANDIDATES)
            best = np.argsort(-belief)[:_DEPTH]
            items, scores = [ids[at] for at in best.tolist()], ranker.scale(belief[best]).round(4)
            latency = round(ranker.latency_ms * rng.lognormal(0, 0.3), 1)
            rankings.append(
                Ranking(name, items, scores.tolist(), ranker.lower_is_better, latency_ms=latency)
            )
        relevant = np.argsort(-relevance)[: rng.integers(4, 20)].tolist()
        grades = {ids[at]: 3 - 3 * place // len(relevant) for place, at in enumerate(relevant)}
        query = f"{_ADJECTIVES[rng.integers(len(_ADJECTIVES))]} {_NOUNS[rng.integers(len(_NOUNS))]}"
        yield Judged(Message(f"search-{seed}-{number}", rankings, query=query), grades)
