"""A WSGI search service for gunicorn, as a user of `Aggregator(server=URL)` would write it."""

import json
import os
import time
from urllib.parse import parse_qsl

from ulara import Aggregator

aggregator = Aggregator(server=os.environ["SHOP_SERVER"])


def app(environment, start_response):
    asked = dict(parse_qsl(environment["QUERY_STRING"]))
    answer = {"worker": os.getpid()}
    if "clicked" in asked:
        shown = asked["shown"].split()
        aggregator.feedback(asked["id"], shown=shown, clicks=[asked["clicked"]])
    else:
        lists = {"bm25": ["a", "b", "c"], "dense": ["b", "a", "d"], "spam": ["junk", "b"]}
        fused = aggregator.fuse(lists, learn="query" in asked, query=asked.get("query"))
        answer |= {"id": fused.request_id, "items": fused.items}
    # While this worker is busy, the others have to take their share.
    time.sleep(0.005)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer).encode()]
