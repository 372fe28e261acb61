import math
import random

import numpy as np
import pytest

from ulara import Ranking
from ulara.fusion.batch import Batch, Requests
from ulara.learning import agreement
from ulara.schemas.limits import Limits


def by_definition(lists):
    heads = [items[:100] for items in lists]
    votes = [{x: math.log((len(h) + 1) / p) for p, x in enumerate(h, 1)} for h in heads]

    def cosine(ours, theirs):
        norm = math.hypot(*ours.values()) * math.hypot(*theirs.values())
        return sum(v * theirs.get(x, 0) for x, v in ours.items()) / norm if norm else math.nan

    def centred(own):
        return {item: vote - sum(own.values()) / len(own) for item, vote in own.items()}

    overlap = [cosine(ours, theirs) for ours in votes for theirs in votes]
    order = [math.nan if a is b else cosine(centred(a), b) for a in votes for b in votes]
    return overlap, order


@pytest.mark.parametrize("counts", [[1, 2, 3], [7, 8, 9], [17, 0, 16, 2]])
def test_every_pair_agrees_with_the_definition(counts):
    rng, batch = random.Random(0), Batch(Limits())
    requests = [
        [rng.sample(range(150), rng.choice([0, 1, 2, 9, 100, 120])) for _ in range(count)]
        for count in counts
    ]
    batch.load([[Ranking(f"{i:02}", x) for i, x in enumerate(lists)] for lists in requests])
    measured = agreement.measure(Requests(batch, 0, len(counts)), sum(n * n for n in counts))
    np.testing.assert_allclose(measured, np.hstack(list(map(by_definition, requests))), atol=1e-12)
    assert not batch.buffers.votes.any()
