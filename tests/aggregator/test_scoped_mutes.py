"""Mutes of one version or one segment."""

import pytest

from ulara import Aggregator, Ranking
from ulara.schemas.errors import SettingsError

LISTS = {"bm25": ["a", "b"], "dense": ["x", "a"]}
GERMAN, CANARY = {"context": {"locale": "de", "user": 7}}, {"versions": {"dense": "v2"}}


@pytest.fixture
def aggregator():
    aggregator = Aggregator()
    aggregator.learn(LISTS)
    return aggregator


def muted_where(aggregator):
    """Whether `dense` is muted in a plain request, a German one, a canary's, and one of both."""
    requests = {"context": {"locale": "en"}}, GERMAN, CANARY, GERMAN | CANARY
    return ["x" not in aggregator.fuse(LISTS, learn=True, **each).items for each in requests]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({"version": "v2"}, [False, False, True, True]),
        ({"segment": {"locale": "de"}}, [False, True, False, True]),
        ({"segment": "locale=de"}, [False, True, False, True]),
        ({"segment": {"user": 7.0}}, [False, True, False, True]),
        ({"segment": "locale=de", "version": "v2"}, [False, False, False, True]),
    ],
)
def test_a_mute_acts_only_in_its_scope_until_it_is_released(aggregator, scope, expected):
    aggregator.mute("dense", **scope)
    assert muted_where(aggregator) == expected
    assert not aggregator.release("dense", **scope).overrides
    assert not any(muted_where(aggregator))


@pytest.mark.parametrize("method", ["rrf", "markov", "ulara-robust"])
def test_it_holds_under_any_method_and_in_an_experiment(aggregator, method):
    aggregator.set_method(method)
    aggregator.mute("dense", segment="locale=de")
    aggregator.start_experiment(against="borda")
    assert muted_where(aggregator) == [False, True, False, True]


def test_it_stands_beside_a_pin_and_plain_releases_end_one_after_the_other(aggregator):
    aggregator.mute("dense", version="v2")
    aggregator.pin("dense", 0.75)
    aggregator.mute("dense", segment="locale=de")
    assert (aggregator.weights()["dense"], muted_where(aggregator)) == (
        0.75,
        [False, True, True, True],
    )
    assert aggregator.release("dense", version="v2").pinned == {"dense": 0.75}
    assert aggregator.release("dense").muted_in
    assert not aggregator.release("dense").overrides


def test_it_outlasts_retiring_the_ranker(aggregator):
    aggregator.mute("dense", version="v2")
    assert aggregator.retire("dense").muted_in


def test_a_later_page_follows_it_at_once(aggregator):
    lists = [Ranking("bm25", ["a", "b"]), Ranking("dense", ["x", "y"], version="2")]
    aggregator.fuse(lists, top=1)
    aggregator.mute("dense", version=2)
    assert aggregator.fuse(lists, top=5, offset=1).items == ["b"]


def test_it_outlasts_a_restart(tmp_path):
    with Aggregator(state=tmp_path / "state") as aggregator:
        aggregator.learn(LISTS)
        control = aggregator.mute("dense", version="v2")
        aggregator.fuse(LISTS)
    with Aggregator(state=tmp_path / "state") as aggregator:
        assert aggregator.control() == control
        assert muted_where(aggregator) == [False, False, True, True]


def test_a_misspelt_ranker_is_warned_of(aggregator, caplog):
    aggregator.mute("dnese", version="v2")
    assert "no ranker named 'dnese'" in caplog.text


@pytest.mark.parametrize(
    ("scope", "cause"),
    [
        ({"version": ""}, "version: it is empty"),
        ({"version": ["v2"]}, "version: "),
        *(
            ({"segment": segment}, "segment: ")
            for segment in ("de", "", "=de", {}, {"locale": None}, {"a": 1, "b": 2}, ["locale=de"])
        ),
    ],
)
def test_an_unclear_scope_is_refused_and_mutes_nothing(aggregator, scope, cause):
    with pytest.raises(SettingsError, match=cause):
        aggregator.mute("dense", **scope)
    assert not aggregator.control().overrides


def test_what_cannot_be_done_is_refused(aggregator):
    aggregator.mute("dense", segment="locale=de")
    for scope in ({"segment": "locale=de"}, {}):
        with pytest.raises(SettingsError, match="every ranker would be muted in locale=de"):
            aggregator.mute("bm25", **scope)
    with pytest.raises(SettingsError, match="'dense' has no mute in locale=fr"):
        aggregator.release("dense", segment="locale=fr")
    for version in range(99):
        aggregator.mute("dense", version=version)
    with pytest.raises(SettingsError, match="100 versions and segments are muted"):
        aggregator.mute("dense", version="v2")
