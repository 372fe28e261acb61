"""A tracer provider is global and cannot be unset, so the application is another process."""

import json
import subprocess
import sys

APPLICATION = """
import contextlib, json, sys
from ulara import Aggregator, UlaraError

aggregator = Aggregator()
lists = {"bm25": [{"id": "secret-id", "text": "secret text"}], "dense": None}
aggregator.fuse(lists, learn=True)
assert "opentelemetry" not in sys.modules

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

aggregator.fuse(lists)
provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
with trace.get_tracer("shop").start_as_current_span("search"):
    aggregator.fuse(lists, query="secret", context={"user": "secret"}, learn=True, request_id="r")
    with contextlib.suppress(UlaraError):
        aggregator.fuse(lists, stream="")
    aggregator.probe({"bm25": str.split}, ["secret"])
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def test_a_fusion_has_a_span_without_any_text_once_the_application_traces():
    output = subprocess.check_output([sys.executable, "-c", APPLICATION], text=True)
    fusion, refusal, search = json.loads(output)
    assert (fusion["name"], fusion["parent_id"]) == ("ulara.fuse", search["context"]["span_id"])
    assert fusion["attributes"] == {
        "ulara.stream": "default",
        "ulara.request_id": "r",
        "ulara.method": "ulara-robust",
        "ulara.weights_version": 1,
        "ulara.rankers": ["bm25", "dense"],
        "ulara.missing": ["dense"],
        "ulara.left_out": [],
        "ulara.items": 1,
    }
    assert refusal["status"] == {"status_code": "ERROR"}
    assert refusal["attributes"] == {"error.type": "InvalidMessageError"}
    assert "secret" not in output
