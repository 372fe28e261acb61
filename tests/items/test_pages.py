import random

import pytest

from tests.engine.drive import Pipeline, request
from ulara import Aggregator
from ulara.engine import pages

LISTS = {name: [f"{name}-{place}" for place in range(9)] for name in "ABC"}
"""They share nothing, so any change of the weights changes their fused order."""


def teaching(seed):
    """All three are healthy, but B copies A. An incident would take effect even between pages."""
    rng = random.Random(seed)
    one, other = (
        [f"{seed}-{n}" for n in sorted(range(20), key=lambda n: n + 12 * rng.random())[:9]]
        for _ in range(2)
    )
    return {"A": one, "B": one, "C": other}


@pytest.mark.parametrize("learn", [False, True])
def test_pages_make_up_the_first_page_s_ranking_whatever_is_learned_between_them(learn):
    aggregator, found = Aggregator(), []
    whole = aggregator.fuse(LISTS).items
    for offset in range(0, 27, 4):
        found += aggregator.fuse(LISTS, top=4, offset=offset, learn=learn).items
        for seed in range(10):
            aggregator.learn(teaching(10 * offset + seed))
    assert found == whole != aggregator.fuse(LISTS).items
    assert aggregator.fuse(LISTS, top=4).items == aggregator.fuse(LISTS).items[:4]


def test_a_worker_keeps_each_visitor_s_pages_apart_by_the_request_s_id():
    pipeline = Pipeline(method="ulara-robust")

    def first_page(name):
        return pipeline.send(request(name, **LISTS) | {"top": 9})[0]

    early = first_page("early")
    pipeline.send(*(request(str(seed), **teaching(seed)) for seed in range(60)))
    late = first_page("late")
    assert set(early["items"]) != set(late["items"])
    for name, first in (("early", early), ("late", late)):
        [rest] = pipeline.send(request(name, **LISTS) | {"offset": 9})
        assert len({*first["items"], *rest["items"]}) == 27
        assert rest["weights_version"] == first["weights_version"]


def test_a_mute_reaches_the_next_page():
    aggregator = Aggregator()
    aggregator.fuse(LISTS, top=3, learn=True)
    aggregator.mute("C")
    assert {item[0] for item in aggregator.fuse(LISTS, offset=3).items} == {"A", "B"}


def test_old_pages_are_forgotten(monkeypatch):
    monkeypatch.setattr(pages, "_MOST_PLANS", 2)
    aggregator = Aggregator()
    aggregator.fuse(LISTS, top=3)
    for seed in range(8):
        aggregator.fuse(teaching(seed), top=3, learn=True)
    assert (
        aggregator.fuse(LISTS, offset=3).weights_version == aggregator.fuse(LISTS).weights_version
    )
