from contextlib import ExitStack

import pytest

from tests.aggregator.lists import scored
from tests.telemetry.hooks import listening
from tests.worker.deployment import eventually
from ulara import Aggregator
from ulara.aggregator import durable
from ulara.schemas.config import load_config
from ulara.schemas.messages import Alert
from ulara.telemetry import webhook
from ulara.telemetry.webhook import Webhook
from ulara.telemetry.webhook_bodies import closings

OPENED = Alert("web", "dense", "degraded", "r-1", 5.0, {"since": 1.0})
ANOTHER = Alert("web", "bm25", "silent", "r-2", 6.0, {"since": 1.0})
ENDED = Alert("web", "dense", "recovered", "r-3", 9.0, {"from": "degraded"})
PAGER = {"webhook_format": "pagerduty", "webhook_key": "key"}


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr(webhook, "_FIRST_PAUSE", 0.002)
    monkeypatch.setattr(webhook, "_LONGEST_PAUSE", 0.01)
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 0.02)
    with listening() as server, ExitStack() as stack:

        def poster(open_incidents=list, **settings):
            made = Webhook(load_config(**{"webhook": server.url} | settings), open_incidents)
            stack.callback(made.close)
            return made

        server.poster = poster
        yield server


def actions(hook):
    return [post["event_action"] for post in hook.posts]


@pytest.mark.parametrize("status", [302, 403, 404, 429, 503])
def test_it_is_tried_until_it_takes_the_alert_and_is_never_named(hook, caplog, status):
    hook.answers = [(status, {"Location": "/moved"})] * 6
    poster = hook.poster(webhook=hook.url.replace("//", "//me:hush@") + "hush")
    poster.add([OPENED, ENDED])
    eventually(lambda: not poster.waiting)
    assert [post["kind"] for post in hook.posts] == ["degraded", "recovered"]
    assert hook.tries[0][1] == "Basic bWU6aHVzaA=="
    assert +poster.posts.read() == {"failed": 6, "delivered": 2}
    assert "hush" not in caplog.text


def test_it_waits_as_long_as_it_is_asked_to(hook):
    hook.answers = [(429, {"Retry-After": "1"})]
    hook.poster().add([OPENED])
    eventually(lambda: hook.posts)
    assert hook.tries[1][0] - hook.tries[0][0] >= 1


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (500, 5)])
def test_an_alert_that_it_cannot_take_holds_up_no_other(hook, status, tries):
    hook.answers, poster = [(status, {})] * tries, hook.poster()
    poster.add([OPENED, ANOTHER])
    assert eventually(lambda: hook.posts)[0]["ranker"] == "bm25"


def test_a_stuck_webhook_holds_nobody_up_and_an_end_is_not_dropped(hook, monkeypatch):
    monkeypatch.setattr(webhook, "MOST_WAITING", 2)
    hook.is_open.clear()
    (poster := hook.poster()).add([OPENED] * 10 + [ENDED])
    assert (poster.waiting, poster.posts.read()["dropped"]) == ([OPENED, OPENED, ENDED], 8)


def test_a_late_alert_pages_only_if_its_incident_is_still_open(hook):
    (poster := hook.poster(lambda: [ANOTHER], **PAGER)).add([OPENED, ANOTHER, ENDED], is_late=True)
    eventually(lambda: not poster.waiting)
    assert actions(hook) == ["trigger", "resolve"]
    assert hook.posts[0]["payload"]["component"] == "bm25"


def test_only_a_webhook_that_holds_state_hears_that_an_incident_is_closed(hook):
    (plain := hook.poster()).add(closings([OPENED]))
    assert not plain.waiting
    hook.poster(**PAGER).add([OPENED, *closings([OPENED])])
    eventually(lambda: actions(hook) == ["trigger", "resolve"])
    assert hook.posts[0]["dedup_key"] == hook.posts[1]["dedup_key"]


def test_alertmanager_is_told_again_of_what_is_open_and_of_what_has_just_ended(hook, monkeypatch):
    monkeypatch.setattr(webhook, "RESEND_SECONDS", 0.02)
    hook.poster(lambda: [ANOTHER], webhook_format="alertmanager").add([ENDED])
    eventually(lambda: sum(len(post) == 2 for post in hook.posts) >= 2)
    firing, ended = hook.posts[-1]
    assert (firing["labels"]["ranker"], ended["labels"]["ranker"]) == ("bm25", "dense")
    assert firing["endsAt"] > firing["startsAt"]
    assert ended["endsAt"] == ended["startsAt"]


def fall_silent(aggregator):
    for number in range(260):
        aggregator.learn(scored(number) | ({"d": None} if number >= 200 else {}))


def test_an_alert_outlasts_a_restart_and_an_evicted_streams_incident_is_resolved(hook, tmp_path):
    settings = {"state": tmp_path / "state", "webhook": hook.url, "max_streams": 1, **PAGER}
    hook.status, heard = 503, []
    with Aggregator(**settings) as aggregator:
        fall_silent(aggregator)
    assert hook.tries
    hook.status = 202
    with Aggregator(on_alert=heard.append, **settings) as aggregator:
        eventually(lambda: actions(hook) == ["trigger"])
        aggregator.learn(scored(0), stream="another")
        assert [alert.kind for alert in aggregator.alerts()] == ["silent"]
    Aggregator(**settings).close()
    assert (actions(hook), heard) == (["trigger", "resolve"], [])
    assert hook.posts[0]["dedup_key"] == hook.posts[1]["dedup_key"]


def test_retiring_a_ranker_resolves_its_incident(hook):
    with Aggregator(webhook=hook.url, **PAGER) as aggregator:
        fall_silent(aggregator)
        aggregator.retire("d")
        aggregator.learn({ranker: scored(0)[ranker] for ranker in "abc"})
    assert actions(hook) == ["trigger", "resolve"]
