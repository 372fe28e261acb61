"""A process that learns elsewhere reads the texts itself, and sends only what it found."""

from functools import partial

import pytest

from tests.monitor.library import search
from tests.web.traffic import TOKEN
from ulara import Aggregator
from ulara.aggregator.remote.publisher import ServerPublisher
from ulara.schemas.codec import encode


@pytest.mark.parametrize("verb", ["fuse", "learn"])
def test_a_client_sends_which_lists_are_off_topic_and_no_text(serve, monkeypatch, verb):
    sent, send = [], ServerPublisher.send
    monkeypatch.setattr(ServerPublisher, "send", lambda *pair: sent.append(pair[1]) or send(*pair))
    with Aggregator(server=serve().url, token=TOKEN) as client:
        call = partial(client.fuse, learn=True) if verb == "fuse" else client.learn
        for subject in range(1, 60):
            call(**search(subject, is_broken=True))
        statuses = {name: each["status"] for name, each in client.health()["rankers"].items()}
    assert statuses["dense"] == "degraded" != statuses["bm25"]
    marks = {each.ranker: each.off_topic for each in sent[-1].rankings}
    assert marks == {"bm25": 0, "dense": 2}
    assert not any(b"story" in encode(message) for message in sent)
