"""The traffic and the controls behind the fixtures, and what is read back from an `Aggregator`.

Both release 0.1.0 and today's code run this module, so it uses only names from the manual.
"""

import json
import random
import time

try:
    from ulara.schemas.decoder import Decoder
except ImportError:  # The earlier releases had it here.
    from ulara.schemas.codec import Decoder

# The joins must still be open whenever the tests run.
SETTINGS = {"join_deadline_ms": 1e15}
PARTITIONS = 2
NOISE = {"bm25": 0.3, "dense": 0.2, "splade": 0.25, "title": 0.6}
STREAMS = ("broken", "clicked", "frozen", "judged", "other-method", "rolled-back")
PAPER_METHODS = ("ulara-add", "ulara-exp")
SPLIT_REQUESTS = (900, 901, 902, 903)


def request(stream, number, broken=()):
    """Four noisy views of the items i0, i1, ..., of which the first are the most relevant."""
    draw = random.Random(f"{stream} {number}").random
    rankings = []
    for ranker, noise in NOISE.items():
        scores = {f"i{item}": round(9 - item / 20 + noise * draw(), 3) for item in range(12)}
        items = sorted(scores, key=scores.get, reverse=True)[:8]
        ranking = {"ranker": ranker, "items": items, "latency_ms": 20}
        if ranker in broken:
            ranking["items"] = [f"junk{number}-{place}" for place in range(8)]
        elif ranker != "title":
            ranking["scores"] = [scores[item] for item in items]
        rankings.append(ranking)
    return _message(stream, number, query=f"query {number}", rankings=rankings)


def judgments(number):
    return _message("judged", number, judgments={"i0": 2, "i1": 1, "i2": 0, "i4": 0})


def clicks(number):
    shown = ["i1", "i0", "i3", "i2"]
    return _message("clicked", number, shown=shown, clicks=[shown[number % 2]])


def parts(number):
    """A request as its rankers would send it, each on its own."""
    whole = request("judged", number)
    return [whole | {"rankings": [each], "expected": list(NOISE)} for each in whole["rankings"]]


def _message(stream, number, **fields):
    return {"request_id": f"r{number}", "stream": stream, **fields}


def before_controls():
    messages = [request(stream, number) for stream in STREAMS for number in range(16)]
    messages += [request("broken", number) for number in range(16, 160)]
    messages += [request("broken", number, {"dense"}) for number in range(160, 200)]
    messages += [label(number) for label in (judgments, clicks) for number in range(8)]
    return [*messages, judgments(800)]  # Its request comes only in `after_upgrade`.


def set_controls(aggregator):
    aggregator.pin("bm25", 0.4, stream="other-method")
    aggregator.cap("dense", 0.1, stream="other-method")
    aggregator.mute("title", stream="other-method")
    aggregator.set_method("ulara-exp", stream="other-method")
    aggregator.mute("splade", stream="clicked")
    aggregator.release("splade", stream="clicked")
    aggregator.freeze("frozen")
    aggregator.roll_back("rolled-back", time.time())


def after_controls():
    """What is learned moves away from the frozen weights, and joins are left open."""
    streams = ("frozen", "rolled-back")
    messages = [request(stream, n, {"bm25"}) for stream in streams for n in range(16, 19)]
    return messages + [part for number in SPLIT_REQUESTS for part in parts(number)[:2]]


def after_upgrade():
    """The rest of the open joins, the request that feedback waits for, a repeat, and new ones."""
    messages = [part for number in SPLIT_REQUESTS for part in parts(number)[2:]]
    messages += [request("judged", 800), request("judged", 0)]
    return messages + [request(stream, number) for stream in STREAMS for number in (500, 501)]


def submit(aggregator, messages):
    decoder = Decoder(aggregator.settings)
    for message in messages:
        aggregator.submit(decoder.decode(json.dumps(message).encode(), json=True))


def observe(aggregator):
    """What users can see of the stored state, by topic and then by stream."""
    streams = aggregator.streams()
    health = {stream: aggregator.health(stream)["rankers"] for stream in streams}
    return {
        "queries": {stream: each["queries"] for stream, each in aggregator.report().items()},
        "weights": {stream: aggregator.weights(stream) for stream in streams},
        "paper_weights": {
            f"{stream} {method}": aggregator.weights(stream, method)
            for stream in streams
            for method in PAPER_METHODS
        },
        "controls": {stream: _control(aggregator.control(stream)) for stream in streams},
        "labels": sorted(
            f"{each.stream} {each.request_id} {each.item} {each.grade:g}"
            for stream in streams
            for each in aggregator.review(stream, 1000)
        ),
        "incidents": {
            f"{stream} {ranker}": [figures["status"], figures["since"]]
            for stream in streams
            for ranker, figures in health[stream].items()
            if figures["incidents"]
        },
        "alerts": [[each.stream, each.ranker, each.kind] for each in aggregator.alerts()],
    }


def _control(control):
    frozen = control.frozen and {
        "weights": control.frozen.weights,
        "newcomer": control.frozen.newcomer,
    }
    return {
        "method": control.method,
        "pinned": control.pinned,
        "capped": control.capped,
        "muted": sorted(control.muted),
        "frozen": frozen,
    }
