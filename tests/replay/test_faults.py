from itertools import islice

import pytest

from ulara.replay.faults import FAULTS, break_rankers, inject, only
from ulara.replay.synthetic import hybrid_search
from ulara.schemas.codec import encode, packed, unpacked
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import NULL_LIST, Message, Ranking


def requests(count):
    return [judged.message for judged in islice(hybrid_search(), count)]


def by_ranker(message):
    return {ranking.ranker: unpacked(ranking) for ranking in message.rankings}


@pytest.mark.parametrize(("fault", "broken"), [("random", 2), ("off-topic", 1), ("copies", 2)])
def test_a_fault_is_seeded_and_spares_the_healthy(fault, broken):
    clean = requests(3)
    faulty = inject(clean, fault, seed=1)
    assert clean == requests(3)
    assert faulty == inject(clean, fault, seed=1) != inject(clean, fault, seed=2)
    assert len(faulty.broken) == broken
    assert sorted(faulty.healthy + faulty.broken) == sorted(by_ranker(faulty.messages[0]))
    assert list(only(faulty.messages, faulty.healthy)) == list(only(clean, faulty.healthy))


@pytest.mark.parametrize("fault", ["random", "off-topic"])
def test_broken_lists_keep_their_scores_and_draw_on_the_pool_or_on_nothing(fault):
    (clean,) = requests(1)
    (changed,) = break_rankers([clean], fault, ["bm25", "dense"])
    before, after = by_ranker(clean), by_ranker(changed)
    pool = {item for ranking in clean.rankings for item in ranking.items}
    items = set(after["bm25"].items)
    assert after["bm25"].scores == before["bm25"].scores
    assert len(items) == len(before["bm25"].items)
    assert items != set(before["bm25"].items)
    assert items <= pool if fault == "random" else not items & (pool | set(after["dense"].items))


def test_copies_are_of_the_lower_quartile_and_slightly_shuffled():
    quality = {"popularity": 0.1, "image": 0.2, "bm25": 0.3, "splade": 0.4, "dense": 0.5}
    faulty = inject(requests(1), "copies", quality=quality)
    assert faulty.broken == ["image-copy-1", "image-copy-2"]
    lists = by_ranker(faulty.messages[0])
    original, copy = lists["image"], lists["image-copy-1"]
    assert copy.items != original.items
    assert (sorted(copy.items), copy.items[0]) == (sorted(original.items), original.items[0])
    assert copy.lower_is_better


def test_feedback_passes_unchanged_and_does_not_alter_the_faults():
    feedback, clean = Message("f", judgments={}), requests(3)
    alone = list(break_rankers(clean, "random", "bm25"))
    assert alone != clean
    assert list(break_rankers([feedback, *clean], "random", "bm25")) == [feedback, *alone]


@pytest.mark.parametrize("fault", FAULTS)
def test_packed_failed_and_repeating_lists_stay_valid(fault):
    rankings = [packed(Ranking("a", [1, 1, 2], [3.0, 2.0, 1.0])), Ranking("b", failed=True)]
    (changed,) = break_rankers([Message("r", rankings, expected=["a", "b"])], fault, ["a", "b"])
    lists = by_ranker(changed)
    assert sorted(changed.expected) == sorted(lists)
    assert all(each.failed or len(each.items) == len(each.scores) for each in lists.values())
    assert lists["b"].failed
    assert encode(changed)


def test_impossible_faults_are_refused():
    with pytest.raises(SettingsError, match="choose from random, off-topic, copies"):
        inject(requests(1), "slow")
    with pytest.raises(SettingsError, match="at least two rankers"):
        inject(list(only(requests(1), ["bm25"])), "random")


def test_a_null_list_is_no_ranker_to_break():
    faulty = inject([Message("r", [NULL_LIST, Ranking("a", ["x"]), Ranking("b", ["y"])])], "random")
    assert sorted(faulty.healthy + faulty.broken) == ["a", "b"]
