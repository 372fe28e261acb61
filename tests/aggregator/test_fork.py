"""A fork while another thread imports a module hangs the child when it imports that module too.

So an `Aggregator` imports all that it needs when it is made, and nothing afterwards.
"""

import json
import subprocess
import sys

from tests.web.conftest import serve
from ulara import Aggregator

__all__ = ["serve"]

USES_EVERYTHING = """
import json, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from ulara import Aggregator

settings, late = json.loads(sys.argv[1]), []
is_embedded = "state" in settings

def watch(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        late.append(arguments[0])

def lists(number):
    urls = [f"https://example.org/{number}/{n}" for n in range(3)]
    hits = [{"id": url, "text": url} for url in urls]
    return {"a": hits, "b": hits[::-1], "c": hits[1:]}

def search():
    for number in range(6):
        fused = aggregator.fuse(lists(number), learn=True, query=f"query {number}")
        aggregator.feedback(fused.request_id, judgments={fused.items[0]: 0, fused.items[1]: 1})
    fused = aggregator.gather({"a": lambda: ["x", "y"], "b": lambda: ["y"]}, deadline=9, learn=True)
    aggregator.feedback(fused.request_id, shown=["x", "y"], clicks=["y"])
    aggregator.health()
    aggregator.review()

sys.addaudithook(watch)
if is_embedded:
    settings["judge"] = lambda query, texts: list(range(len(texts)))
if "server" not in settings:
    settings["identity"] = "url"
with Aggregator(**settings) as aggregator:
    ThreadPoolExecutor().submit(search).result()
print(json.dumps(late))
"""


def late_imports(**settings):
    command = [sys.executable, "-c", USES_EVERYTHING, json.dumps(settings)]
    return json.loads(subprocess.check_output(command))


def test_no_thread_imports_when_embedded(tmp_path):
    assert late_imports(state=str(tmp_path / "state")) == []


def test_no_thread_imports_with_a_server(serve):
    assert late_imports(server=serve(token=None).url) == []


def test_no_thread_imports_when_connected(services, prefix):
    assert late_imports(kafka=services.kafka, redis=services.redis, prefix=prefix) == []


def test_embedding_loads_no_library_that_it_does_not_need():
    Aggregator()  # This fills the kernels' cache, since compiling them imports more.
    code = "import sys, ulara; ulara.Aggregator().learn({'a': ['x']}); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "numba" in loaded
    assert not loaded & {
        *("confluent_kafka", "fastapi", "jinja2", "kafka", "prometheus_client", "pyarrow"),
        *("redis", "rich", "scipy.linalg", "scipy.special", "typer", "urllib3"),
    }
