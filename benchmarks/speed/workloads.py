"""Seeded requests of a given shape."""

import string
from typing import NamedTuple
from zlib import crc32

import numpy as np

from ulara.schemas.messages import Message, Ranking


class Shape(NamedTuple):
    rankers: int
    depth: int
    urls: bool = False
    scores: bool = True
    texts: bool = False
    """The items are maps with an id, a score and a text, and each request has a query."""

    def __str__(self) -> str:
        ids, scores = "URLs" if self.urls else "ids", "scores" if self.scores else "no scores"
        return f"{self.rankers} × {self.depth}, " + ("texts" if self.texts else f"{ids}, {scores}")


STANDARD = [Shape(3, 20), Shape(8, 100), Shape(40, 1000)]
_VOCABULARY, _PASSAGES, _PASSAGE_WORDS, _QUERY_WORDS = 5000, 500, 60, 4


def varied(seed: int) -> list[Shape]:
    """The standard sizes in every form, and three shapes drawn at random."""
    forms = [(False, True), (False, False), (True, True)]
    shapes = [Shape(*size[:2], *form) for size in STANDARD for form in forms]
    rng = np.random.default_rng(seed)
    for _ in range(3):
        rankers, depth = np.exp(rng.uniform(np.log([2, 10]), np.log([60, 1000]))).astype(int)
        shapes.append(Shape(int(rankers), int(depth), *(rng.random(2) < 0.5).tolist()))
    return shapes


def requests(shape: Shape, entries: int = 200_000, seed: int = 0) -> list[Message]:
    """About `entries` list entries in all. Rankers are noisy views of one true order."""
    rng = np.random.default_rng(seed)
    pattern = "https://www.example.org/articles/2024/{0:09}/index-{0:x}.html"
    pattern = pattern if shape.urls else "doc-{:09}"
    messages = []
    for number in range(max(3, entries // (shape.rankers * shape.depth))):
        pool = [pattern.format(each) for each in rng.choice(10**9, 10 * shape.depth, replace=False)]
        quality = rng.normal(size=len(pool))
        rankings = []
        for ranker in range(shape.rankers):
            scores = quality + 0.7 * rng.normal(size=len(pool))
            best = np.argsort(-scores)[: shape.depth]
            own = scores[best].tolist() if shape.scores else None
            rankings.append(Ranking(f"ranker-{ranker}", [pool[item] for item in best], own))
        messages.append(Message(f"request-{number}", rankings))
    return _with_texts(messages, rng) if shape.texts else messages


def _with_texts(messages: list[Message], rng: np.random.Generator) -> list[Message]:
    """Each text has about 450 characters, and two of its query's words among them."""
    letters = list(string.ascii_lowercase)
    words = ["".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(_VOCABULARY)]
    passages = [" ".join(each) for each in rng.choice(words, (_PASSAGES, _PASSAGE_WORDS))]
    for message in messages:
        asked = [words[at] for at in rng.integers(_VOCABULARY, size=_QUERY_WORDS)]
        message.query = " ".join(asked)
        for ranking in message.rankings:
            hashes = (crc32(item.encode()) for item in ranking.items)
            texts = (
                f"{asked[n % 2]} {asked[2 + n % 4 // 2]} {passages[n % _PASSAGES]}" for n in hashes
            )
            ranking.items = [
                {"id": item, "score": score, "text": text}
                for item, score, text in zip(ranking.items, ranking.scores, texts, strict=True)
            ]
            ranking.scores = None
    return messages
