"""Only bodies are made here. Nothing is sent."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest

from ulara.monitor.incidents import ENDINGS
from ulara.monitor.kinds import KINDS
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import Alert
from ulara.telemetry.sentences import description, headline, summary
from ulara.telemetry.webhook_bodies import webhook_body

EXAMPLE = {
    "query": "<!channel> a&b\nc",
    "returned": ["x"],
    "before": ["a"],
    "peers": {"bm25": list("abcd")},
}
EVIDENCE = {"out_of_step": 9, "requests": 10, "examples": [EXAMPLE], "together": ["title"]}
OPENED = Alert("web", "dense", "degraded", "r-1", 5.0, EVIDENCE)
ENDED = Alert("web", "dense", "recovered", "r-2", 9.0, {"from": "degraded"})
ANOTHER = Alert("web", "dense", "changed", "r-3", 9.0, {})


def body(form, alert):
    config = load_config(webhook="http://127.0.0.1/", webhook_format=form, webhook_key="key")
    return json.loads(webhook_body(config, alert))


def test_slack_gets_sentences_in_which_a_query_stays_text():
    assert body("slack", OPENED)["text"] == (
        "Ranker “dense” of stream “web” is returning poor results.\n"
        "Disagreed with the other rankers on 9 of 10 requests. "
        "Check its latest deployment, index and model. "
        "It began together with “title”: look for a shared cause. "
        "For “&lt;!channel&gt; a&amp;b c” it returned “x”; it used to return “a”; "
        "“bm25” returned “a”, “b”, “c”."
    )


def test_an_alert_says_which_lists_how_often_and_what_was_done():
    evidence = {"reason": "It is off topic.", "version": "v2\x1b", "segment": "locale=de"}
    evidence |= {"affected": 9, "requests": 10, "usual_share": 0.1, "source": "probes"}
    evidence |= {"action": "Its lists are left out.", "examples": [EXAMPLE]}
    assert summary(Alert("web", "dense", "degraded", "", None, evidence)) == (
        "Ranker “dense” of stream “web”, as version “v2\\x1b” in “locale=de”, is returning "
        "poor results. It is off topic. This was seen in 9 of 10 probes (usually 10%). "
        "Its lists are left out."
    )


def test_an_ending_says_why_and_does_not_pass_its_old_example_off_as_new():
    ends = [{"from": "degraded", "ended": how, "examples": [EXAMPLE]} for how in ENDINGS]
    alerts = [Alert("web", "dense", "closed", "", None, each) for each in ends]
    said = set(map(description, alerts))
    assert len(said - {"No longer degraded."}) == len(ENDINGS)
    assert not any("returned" in each for each in said)
    assert headline(alerts[0]).endswith("is no longer reported.")


def test_an_alert_about_a_pair_names_both_rankers():
    evidence = {"reason": "It has stopped agreeing with another ranker.", "other": "bm25"}
    assert body("slack", Alert("web", "dense", "drifted-apart", "", None, evidence))["text"] == (
        "Ranker “dense” of stream “web” disagrees with another ranker.\n"
        "It has stopped agreeing with another ranker. The other ranker is “bm25”. "
        "Try a few queries on both, and mute the one that is wrong."
    )


def test_a_recovery_resolves_its_own_pagerduty_incident():
    opened, ended, another = (body("pagerduty", each) for each in (OPENED, ENDED, ANOTHER))
    assert (opened["event_action"], opened["routing_key"]) == ("trigger", "key")
    assert opened["payload"].items() >= {"source": "ulara", "severity": "error"}.items()
    assert opened["payload"]["summary"].startswith("Ranker “dense”")
    assert ended == {
        "routing_key": "key",
        "dedup_key": opened["dedup_key"],
        "event_action": "resolve",
    }
    assert another["dedup_key"] != opened["dedup_key"]
    assert another["payload"]["severity"] == "info"


def test_pagerdutys_limits_hold_for_the_longest_names():
    long = ["x" * 2048] * 9
    evidence = {
        "examples": [dict.fromkeys(("returned", "before"), long)],
        "together": long,
    }
    event = body("pagerduty", Alert("s" * 256, "r" * 256, "degraded", "", None, evidence))
    assert len(event["dedup_key"]) <= 255
    assert len(event["payload"]["summary"]) <= 1024


def test_an_alertmanager_alert_fires_until_its_recovery():
    (opened,), (ended,) = body("alertmanager", OPENED), body("alertmanager", ENDED)
    assert opened["labels"] == ended["labels"]
    assert opened["labels"].items() >= {"ranker": "dense", "kind": "degraded"}.items()
    now = datetime.now(UTC)
    assert now < datetime.fromisoformat(opened["endsAt"]) < now + timedelta(minutes=10)
    assert datetime.fromisoformat(ended["endsAt"]) <= now


def test_each_version_and_segment_has_its_own_incident_and_others_keep_their_keys():
    scopes = [{"version": None}, {"version": "v2"}, {"segment": "locale=de"}]
    alerts = [Alert("web", "dense", "degraded", "", None, each) for each in scopes]
    keys = [body("pagerduty", each)["dedup_key"] for each in alerts]
    assert keys[0] == sha256(b'["ulara","web","dense","degraded"]').hexdigest()
    assert len(set(keys)) == 3
    assert body("alertmanager", alerts[2])[0]["labels"]["segment"] == "locale=de"


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fault_comes_with_advice(kind):
    advice = description(Alert("web", "dense", kind, "", None, {})).lower()
    assert any(verb in advice for verb in ("check", "try", "make"))


@pytest.mark.parametrize(
    ("url", "form"),
    [
        ("https://hooks.slack.com/services/T/B/x", "slack"),
        ("https://events.pagerduty.com/v2/enqueue", "pagerduty"),
        ("https://events.eu.pagerduty.com/v2/enqueue", "pagerduty"),
        ("http://alertmanager:9093/api/v2/alerts", "alertmanager"),
        ("https://example.com/hooks.slack.com", "json"),
    ],
)
def test_the_form_is_known_from_the_url(url, form):
    assert load_config(webhook=url, webhook_key="key").webhook_form == form


def test_pagerduty_without_its_key_is_refused_at_the_start():
    with pytest.raises(SettingsError, match="ULARA_WEBHOOK_KEY"):
        load_config(webhook="http://127.0.0.1/", webhook_format="pagerduty")
