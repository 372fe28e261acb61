"""`Aggregator(server=URL)`, against real servers."""

import socket
from datetime import datetime, timedelta

import pytest

from tests.web.processes import share_one_server
from tests.web.traffic import SCRIPT, TOKEN, break_a_ranker, lists, mislabel
from tests.worker.deployment import eventually
from ulara import Aggregator
from ulara.aggregator.feedback import Feedback
from ulara.aggregator.probing import Probes
from ulara.aggregator.remote import publisher
from ulara.aggregator.remote.protocol import SERVER_CALLS
from ulara.aggregator.serving import Serving
from ulara.aggregator.status import Status
from ulara.engine.planner import Plan
from ulara.engine.stored_plan import StoredPlan
from ulara.fusion.method import REGISTRY, Method
from ulara.schemas.errors import InvalidMessageError, SettingsError, UnavailableError

LISTS = {"bm25": ["a", "b", "c"], "dense": ["b", "d"], "spam": ["junk", "b"]}


@pytest.fixture
def join():
    """Makes a client of a served aggregator, or of a URL."""
    made = []

    def joined(server, token=TOKEN, **settings):
        made.append(Aggregator(server=getattr(server, "url", server), token=token, **settings))
        if not isinstance(server, str):
            eventually(lambda: made[-1].age < 0.5)
        return made[-1]

    yield joined
    for each in made:
        each.close()


def scored(number):
    return {
        ranker: [(item, (20 - place) * (1 + (number + len(ranker)) % 3)) for place, item in own]
        for ranker, own in ((name, enumerate(items)) for name, items in lists(number).items())
    }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "rrf:k=5", "fixed_weights": {"bm25": 3, "dense": 0}, "top": 4},
        {"streams": {"web": {"method": "ulara-add", "kappa": 5, "explain": True}}},
    ],
)
def test_a_client_fuses_exactly_as_its_server_does(serve, join, settings):
    server = serve(Aggregator(**settings))
    client = join(server)
    for number in range(40):
        client.fuse(scored(number), stream="web", learn=True)
    mislabel(client, "web")
    assert client.report()["web"]["queries"] >= 40
    for stream in ("web", "unheard-of"):
        eventually(
            lambda s=stream: (
                client.fuse(scored(99), stream=s) == server.aggregator.fuse(scored(99), stream=s)
            )
        )


def test_a_stored_plan_has_all_that_a_plan_has():
    assert {*StoredPlan.__struct_fields__, "first_pages"} == {*Plan._fields}


def test_the_server_says_how_ids_are_compared_and_the_client_how_many_it_wants(serve, join):
    client = join(serve(Aggregator(identity="url", top=1)), top=2)
    pages = {"a": ["https://x.example/?utm_source=a", "b", "c"], "b": ["https://x.example/"]}
    assert client.fuse(pages).items[1:] == ["b"]


def test_every_report_is_the_servers_own(client, join):
    joined = join(client)
    break_a_ranker(joined, "default")
    mislabel(joined, "default")
    assert joined.alerts()
    eventually(joined.review)  # The server fits the labels in the background.
    for name in ("weights", "report", "streams", "health", "alerts", "review", "control"):
        eventually(lambda n=name: getattr(joined, n)() == getattr(client.aggregator, n)())
    assert joined.counts() == {"delivered": 170, "undelivered": 0, "pending": 0}


def test_every_call_is_either_local_or_the_servers():
    """A new call that reads the learned state must be in a class that `SERVER_CALLS` covers."""
    kinds = Aggregator, Probes, Feedback, Serving, Status
    local = {name for kind in kinds for name in vars(kind) if not name.startswith("_")}
    assert {name for name in dir(Aggregator) if name[0] != "_"} == local | SERVER_CALLS.keys()


def test_a_control_holds_here_at_once_and_elsewhere_soon(client, join):
    one, other = join(client), join(client)
    assert "junk" in other.fuse(LISTS, learn=True).items
    one.mute("spam", version="v2", segment={"locale": "de"})
    canary = {"versions": {"spam": "v2"}, "context": {"locale": "de"}}
    eventually(lambda: other.fuse(LISTS, **canary).left_out == ["spam"])
    assert one.mute("spam").muted == {"spam"}
    assert "junk" not in one.fuse(LISTS).items
    eventually(lambda: "junk" not in other.fuse(LISTS).items)
    one.set_method("borda")
    assert one.fuse(LISTS).method == "borda"
    with pytest.raises(SettingsError, match=r"^share: "):
        one.pin("bm25", 7)
    with pytest.raises(InvalidMessageError, match=r"^stream: "):
        one.weights("")


def test_every_control_and_an_experiment_work_through_a_client(client, join):
    joined, own = join(client), client.aggregator
    break_a_ranker(joined, "default")
    actions = {
        "pin": ("bm25", 0.3),
        "floor": ("dense", 0.4),
        "cap": ("a/b", 0.1),
        "release": ("bm25",),
        "mute": ("bm25",),
        "retire": ("a/b",),
        "freeze": (),
        "roll_back": ("default", datetime.now() + timedelta(minutes=1)),  # noqa: DTZ005
        "unfreeze": (),
        "set_method": ("combsum:weights=learned",),
    }
    for name, arguments in actions.items():
        assert getattr(joined, name)(*arguments) == own.control()
        assert joined.fuse(lists(0)) == own.fuse(lists(0))

    joined.start_experiment(against="isr")
    page = joined.fuse(lists(0), request_id="visit", learn=True)
    assert " vs isr" in page.method
    assert joined.stop_experiment() == joined.experiment() == own.experiment()
    assert " vs " not in joined.fuse(lists(0), request_id="visit").method


def test_a_client_ignores_the_order_of_a_ranker_that_has_lost_it(client, join):
    joined = join(client)
    break_a_ranker(joined, "default")
    assert joined.health()["rankers"][SCRIPT]["status"] == "degraded"

    def has_order(ranker):
        lists = dict.fromkeys((SCRIPT, "bm25"), ("x", "y"))
        first, second = joined.fuse(lists, explain=True).explanations
        return first[ranker].contribution > second[ranker].contribution

    eventually(lambda: not has_order(SCRIPT))
    assert has_order("bm25")


def test_a_later_page_keeps_its_weights_until_a_control_comes(client, join):
    client.aggregator.learn(LISTS)
    joined = join(client)
    first = joined.fuse(LISTS, top=2, learn=True)
    eventually(lambda: joined.fuse(LISTS).weights_version > first.weights_version)
    assert joined.fuse(LISTS, top=2, offset=2).weights_version == first.weights_version
    joined.pin("spam", 0.9)
    assert joined.fuse(LISTS, top=2, offset=2).items == joined.fuse(LISTS).items[2:4]


def test_a_missing_token_is_named(client, serve, join):
    with pytest.raises(UnavailableError, match="wants its token"):
        join(client.url, token=None).weights()
    without = join(serve(token=None), token=None)
    assert without.weights() == {}
    with pytest.raises(UnavailableError, match="ULARA_TOKEN"):
        without.mute("spam")


def test_it_keeps_fusing_while_the_server_is_down_and_then_delivers(serve, join):
    first = serve()
    client = join(first)
    client.mute("spam")
    first.stop()
    fused = client.fuse(LISTS, learn=True)
    client.feedback(fused.request_id, shown=fused.items, clicks=["a"])
    assert "junk" not in fused.items
    with pytest.raises(UnavailableError, match="no answer from the server"):
        client.health()
    assert client.counts() == {"delivered": 0, "undelivered": 0, "pending": 2}

    second = serve(port=first.base_url.port)
    eventually(lambda: second.aggregator.counts() == {"requests": 1, "feedback": 1})
    # This server has no state, and its plans replace the first one's.
    eventually(lambda: "junk" in client.fuse(LISTS).items)


def test_with_no_server_yet_it_fuses_and_reports_what_it_loses(monkeypatch, caplog):
    monkeypatch.setattr(publisher, "_BUFFER_BYTES", 5000)
    monkeypatch.setattr("ulara.aggregator.publishing._CLOSE_SECONDS", 0)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with Aggregator(server=url, method="rrf") as client:
            for _ in range(10):
                assert (
                    client.fuse(LISTS, learn=True).scores
                    == Aggregator(method="rrf").fuse(LISTS).scores
                )
    assert client.counts() == {"delivered": 0, "undelivered": 10, "pending": 0}
    assert "the buffer is full" in caplog.text


def test_a_batch_that_is_sent_twice_counts_once(client, join):
    joined = join(client)
    for _ in range(2):
        joined.learn(LISTS, request_id="r")
        joined.feedback("r", shown=["b", "a"], clicks=["a"])
    joined.streams()
    assert client.aggregator.counts().items() >= {"requests": 1, "feedback": 1}.items()


def test_a_message_that_the_server_refuses_is_reported_and_loses_no_other(serve, join, caplog):
    server = serve(Aggregator(max_rankers=2))
    client = join(server)
    client.learn(LISTS)
    client.learn({"bm25": ["a"]})
    eventually(lambda: client.counts() == {"delivered": 1, "undelivered": 1, "pending": 0})
    assert "not delivered" in caplog.text


def test_a_message_on_which_the_server_fails_does_not_block_the_rest(client, join, monkeypatch):
    monkeypatch.setattr(publisher, "_RETRY_SECONDS", 0)
    submit_many, joined = client.aggregator.submit_many, join(client)

    def failing(messages):
        assert all(each.request_id != "bad" for each in messages)
        return submit_many(messages)

    client.aggregator.submit_many = failing
    for name in ("before", "bad", "after"):
        joined.learn(LISTS, request_id=name)
    eventually(lambda: joined.counts() == {"delivered": 2, "undelivered": 1, "pending": 0})
    assert client.aggregator.counts()["requests"] == 2


def test_a_method_that_only_the_server_has_leaves_its_mutes_in_force(
    serve, join, caplog, monkeypatch
):
    monkeypatch.setitem(REGISTRY, "theirs", lambda: Method(lambda each: -each.ranks))
    server = serve(Aggregator(method="theirs"))
    server.aggregator.mute("spam")
    client = join(server)
    monkeypatch.delitem(REGISTRY, "theirs")
    fused = client.fuse(LISTS)
    assert (fused.method, "junk" in fused.items) == ("ulara-robust", False)
    assert "unknown method 'theirs'" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"server": "localhost:8000"}, "expected a URL"),
        ({"server": "http://me:hush@localhost"}, "expected a URL"),
        ({"state": "file"}, "state .*ulara serve"),
        ({"on_alert": print}, "on_alert .*ulara serve"),
        ({"redis": "redis://localhost"}, "redis .*ulara serve"),
    ],
)
def test_what_belongs_to_the_server_is_refused(options, cause):
    with pytest.raises(SettingsError, match=cause) as error:
        Aggregator(**{"server": "http://localhost"} | options)
    assert "hush" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preload"])
def test_four_gunicorn_workers_lose_no_click_and_all_follow_a_mute(tmp_path, options):
    shared = share_one_server(tmp_path, 60, 1, *options)
    assert (shared.requests, shared.clicks) == (60, 60)
    assert shared.crossed > 0


def test_a_client_is_warned_of_a_misspelt_ranker(serve, join, caplog):
    client = join(serve(Aggregator()))
    client.learn(LISTS, stream="web")
    client.mute("spam", stream="web")
    client.mute("spma", stream="web")
    [warning] = [each for each in caplog.records if each.name == "ulara.aggregator.remote.backend"]
    assert "no ranker named 'spma'" in warning.message
