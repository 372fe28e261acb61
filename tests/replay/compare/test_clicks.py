import random

import pytest
from msgspec.structs import replace

from tests.replay.compare.logs import message, stream_of
from ulara.schemas.messages import Message

PAGE = list("abcdef")


def log(visits, clicked, query=lambda _: "tea"):
    for number in range(visits):
        yield replace(message(str(number), one=PAGE, other=PAGE), query=query(number))
        yield Message(str(number), shown=PAGE, clicks=clicked())


def test_clicks_that_a_method_could_have_foreseen_favour_it():
    report = stream_of(log(200, lambda: ["d"]))
    assert (report.clicks.shown, report.clicks.baseline) == pytest.approx((0.25, 0.25))
    assert 0.9 < report.clicks.default < 1
    assert report.decision.headline.startswith("The clicks favour the default")
    assert "--holdout" in report.decision.reasons[-1]


def test_no_page_is_scored_with_its_own_clicks_learned():
    report = stream_of(log(200, lambda: ["d"], query=str))
    assert (report.clicks.default, report.clicks.frequent_share) == (0.25, 0)


def test_clicks_by_place_alone_show_no_gain():
    rng = random.Random(0)
    report = stream_of(log(300, lambda: rng.choices(PAGE, [6, 3, 2, 1, 1, 1])))
    assert "no gain" in report.decision.headline


def test_a_few_visits_tell_nothing():
    assert "too few" in stream_of(log(20, lambda: ["d"])).decision.headline
