"""The traffic and the controls behind the fixtures, and what is read back from an `Aggregator`.

Both release 0.2.0 and today's code run this module, so it uses only names from the manual.
"""

import random
import time

from tests.state.release_0_1_0.scenario import NOISE, PAPER_METHODS, request

HEALTHY_UNTIL, FAULTY_UNTIL = 240, 400
FAULTS = {
    "broken": ("dense", "junk"),
    "silent": ("title", "failed"),
    "copied": ("title", "copy"),
    "rescored": ("splade", "rescaled"),
    "mended": ("bm25", "failed"),
}
QUIET = ("controlled", "frozen", "rolled-back", "judged", "scored", "clicked", "tried", "ended")
SPLIT_REQUESTS = (900, 901, 902, 903)
TALLY = ("method", "against", "share", "started", "stopped", "running", "wins", "losses", "ties")


def search(stream, number, is_faulty=False):
    """One of 24 queries, which repeat, so that the monitor has a past to compare with."""
    topic = random.Random(f"{stream} {number}").randrange(24)
    message = _with_own_ids(request(stream, topic), f"q{topic}")
    rankings = {each["ranker"]: each for each in message["rankings"]}
    ranker, fault = FAULTS[stream] if is_faulty else (None, None)
    match fault:
        case "junk":
            rankings[ranker]["items"] = [f"junk{number}-{place}" for place in range(8)]
        case "failed":
            rankings[ranker] = {"ranker": ranker, "failed": True}
        case "copy":
            rankings[ranker]["items"] = rankings["bm25"]["items"]
        case "rescaled":
            rankings[ranker]["scores"] = [100 * each for each in rankings[ranker]["scores"]]
    return message | {"request_id": f"r{number}", "rankings": list(rankings.values())}


def strangers(number):
    """A ranker that has never shared an id with the others."""
    message = _with_own_ids(request("strangers", number), f"q{number}")
    message["rankings"][3]["items"] = [f"other{number}-{place}" for place in range(8)]
    return message


def _with_own_ids(message, start):
    for each in message["rankings"]:
        each["items"] = [start + item for item in each["items"]]
    return message


def feedback(stream, number):
    shown = ["i1", "i0", "i3", "i2"]
    labels = {
        "judged": {"judgments": {"i0": 2, "i1": 1, "i2": 0, "i4": 0}},
        "scored": {"scores": {"i0": 0.9, "i1": 0.7, "i2": 0.2, "i4": -1.5}},
    }.get(stream, {"shown": shown, "clicks": [shown[number % 3]]})
    return {"request_id": f"r{number}", "stream": stream, **labels}


def parts(number):
    """A request as its rankers would send it, each on its own, with the items' texts."""
    whole = request("judged", number)
    for each in whole["rankings"]:
        each["items"] = [{"id": item, "text": f"the text of {item}"} for item in each["items"]]
    return [whole | {"rankings": [each], "expected": list(NOISE)} for each in whole["rankings"]]


def before_controls():
    messages = [request(stream, number) for stream in QUIET for number in range(16)]
    for stream in FAULTS:
        messages += [search(stream, n, n >= HEALTHY_UNTIL) for n in range(FAULTY_UNTIL)]
    messages += [search("mended", FAULTY_UNTIL + number) for number in range(160)]
    messages += map(strangers, range(240))
    messages += [feedback(s, n) for s in ("judged", "scored", "clicked") for n in range(8)]
    return [*messages, feedback("judged", 800)]  # Its request comes only in `after_upgrade`.


def set_controls(aggregator):
    aggregator.pin("bm25", 0.4, stream="controlled")
    aggregator.cap("dense", 0.1, stream="controlled")
    aggregator.floor("splade", 0.2, stream="controlled")
    aggregator.mute("title", stream="controlled")
    aggregator.set_method("ulara-exp", stream="controlled")
    aggregator.retire("title", stream="ended")
    aggregator.mute("splade", stream="clicked")
    aggregator.release("splade", stream="clicked")
    aggregator.freeze("frozen")
    aggregator.roll_back("rolled-back", time.time())
    aggregator.start_experiment("rrf:k=20", stream="tried")
    aggregator.start_experiment(share=0.5, stream="ended")
    aggregator.stop_experiment("ended")


def after_controls():
    """What is learned moves away from the frozen weights, and joins are left open."""
    streams = ("frozen", "rolled-back")
    messages = [request(stream, n, {"bm25"}) for stream in streams for n in range(16, 19)]
    messages += [feedback("tried", number) for number in range(12)]
    return messages + [part for number in SPLIT_REQUESTS for part in parts(number)[:2]]


def after_upgrade():
    """The rest of the open joins, an awaited request, repeats, visits, and faults that go on."""
    messages = [part for number in SPLIT_REQUESTS for part in parts(number)[2:]]
    messages += [request("judged", 800), request("judged", 0), feedback("judged", 15)]
    messages += [feedback("tried", number) for number in range(8, 16)]
    return messages + [search(s, n, True) for s in ("broken", "silent") for n in range(500, 508)]


def observe(aggregator):
    """What users can see of the stored state, by topic and then by stream."""
    streams = aggregator.streams()
    health = {stream: aggregator.health(stream) for stream in streams}
    return {
        "queries": {stream: each["queries"] for stream, each in aggregator.report().items()},
        "weights": {stream: aggregator.weights(stream) for stream in streams},
        "paper_weights": {
            f"{stream} {method}": aggregator.weights(stream, method)
            for stream in QUIET
            for method in PAPER_METHODS
        },
        "controls": {stream: _control(aggregator.control(stream)) for stream in QUIET},
        "labels": {
            f"{stream} {source}": count
            for stream in streams
            for source, count in health[stream]["labels"].items()
            if count
        },
        "experiments": {
            stream: {name: aggregator.experiment(stream)[name] for name in TALLY}
            for stream in ("tried", "ended")
        },
        "incidents": {
            f"{stream} {ranker} {incident['kind']}": incident["since"]
            for stream in streams
            for ranker, figures in health[stream]["rankers"].items()
            for incident in figures["incidents"]
        },
        "alerts": [[each.stream, each.ranker, each.kind] for each in aggregator.alerts()],
    }


def _control(control):
    return {
        "method": control.method,
        "pinned": control.pinned,
        "floors": control.floors,
        "capped": control.capped,
        "muted": sorted(control.muted),
        "retired": sorted(control.retired),
        "frozen": control.frozen and control.frozen.weights,
    }
