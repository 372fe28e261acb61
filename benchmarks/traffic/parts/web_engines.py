"""Web engines: a log of real result pages, in which `ask` is junk and `bing` is broken."""

import gzip

import msgspec
from msgspec.structs import replace

from benchmarks.traffic.drivers.driver import rrf
from ulara.ingest.urls import unify_urls
from ulara.schemas.messages import Message, Ranking

_HEALTHY, _BROKEN, _OWN_INDEX = {"google", "duckduckgo", "yahoo"}, {"ask", "bing"}, "ask-2022"
_SHARED_REMOVED = 0.7


def measure(run):
    with gzip.open(run.folder / "web-engines" / "log.jsonl.gz") as lines:
        log = list(map(_with_unified_urls, lines))
    five = _only(log, _HEALTHY | _BROKEN)
    driver = run.driver()
    first = driver.send(five)
    _reported(run, driver)
    junk = _own(five, rrf(five, driver.settings), _BROKEN)
    title = "Their results on the pages, in one pass (the bar is RRF's)"
    run.figure(title, _own(five, first, _BROKEN), "d", most=junk)
    run.figure("The same after learning", _own(five, driver.fuse(five), _BROKEN), "d", most=junk)

    rng = run.rng("web-engines")
    four = [_thinned(each, rng) for each in _only(log, {*_HEALTHY, _OWN_INDEX})]
    driver = run.driver()
    first = driver.send(four)
    baseline = _own(four, rrf(four, driver.settings), {_OWN_INDEX})
    run.figure(f"With {_OWN_INDEX} in their place: its own results under RRF", baseline, "d")
    run.figure("Alerts", len(driver.faults()), "d", most=0)
    for title, pages in (("in one pass", first), ("after learning", driver.fuse(four))):
        kept = _own(four, pages, {_OWN_INDEX}) / baseline
        run.figure(f"Part of those that it keeps, {title}", kept, ".0%", least=0.5)


def _with_unified_urls(line):
    fields = msgspec.json.decode(line)
    rankings = unify_urls([Ranking(**ranking) for ranking in fields["rankings"]])
    return Message(fields["request_id"], rankings, query=fields["query"])


def _only(messages, rankers):
    return [replace(m, rankings=[r for r in m.rankings if r.ranker in rankers]) for m in messages]


def _thinned(message, rng):
    """The engine with its own index loses most of the URLs that another engine has too."""
    others = [ranking for ranking in message.rankings if ranking.ranker != _OWN_INDEX]
    (own,) = (ranking for ranking in message.rankings if ranking.ranker == _OWN_INDEX)
    shared = {item for ranking in others for item in ranking.items}
    items = [item for item in own.items if item not in shared or rng.random() > _SHARED_REMOVED]
    return replace(message, rankings=[*others, replace(own, items=items)])


def _own(messages, pages, rankers):
    """How many results on the pages come from these rankers alone."""
    return sum(
        len(set(page).difference(*(r.items for r in message.rankings if r.ranker not in rankers)))
        for message, page in zip(messages, pages, strict=True)
    )


def _reported(run, driver):
    reported = {alert.ranker for alert in driver.faults()}
    run.detail(0, {r: round(w, 2) for r, w in driver.weights().items()}, alerts=driver.alerts)
    title = f"Engines wrongly reported or missed (reported: {', '.join(sorted(reported))})"
    run.figure(title, len(reported ^ _BROKEN), "d", most=0)
