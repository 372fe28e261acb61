import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.chart import RULES
from tests.monitor.traffic import Search
from tests.services.process import free_port
from tests.stores.test_incidents import degrade
from tests.worker.deployment import eventually, parts, request
from ulara.schemas.counts import OutcomeCounts
from ulara.stores.incidents import Incidents, IncidentStore
from ulara.worker.learner import LearnerRole
from ulara.worker.loop import Worker
from ulara.worker.metrics import fuser_probes, learner_probes
from ulara.worker.totals import Totals


def get(port, path):
    with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as answer:
        return answer.read().decode()


def scrape(port):
    """Values by a metric's name and its labels' values."""
    families = text_string_to_metric_families(get(port, "/metrics"))
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_totals_leave_out_what_a_partition_counted_under_other_owners():
    totals, counts = Totals(), OutcomeCounts(dead_letters=5)
    totals.track(0, counts)
    assert totals.read() == {}
    counts["dead_letters"] += 2
    totals.track(0, counts := OutcomeCounts(dead_letters=100))
    counts["dead_letters"] += 1
    assert totals.read()["dead_letters"] == 3


def test_workers_export_all_that_the_example_rules_name(deployment, webhook):
    search, ports = Search(), [free_port(), free_port()]
    url = f"http://127.0.0.1:{webhook.server_port}/"
    learner = deployment.learner(metrics_port=ports[0], webhook=url).worker
    fuser = deployment.fuser(metrics_port=ports[1]).worker
    deployment.enter_context(learner_probes(learner, learner.role))
    deployment.enter_context(fuser_probes(fuser, fuser.role))
    deployment.producer.produce(deployment.topic, b"rubbish")
    deployment.publish(search.requests(200) + search.requests(50, b="stuck"))
    deployment.publish(parts(request(0, "split"))[:2])

    for port in ports:
        eventually(lambda p=port: scrape(p)["ulara_messages_total", "joins_timed_out"] == 1)
        found = scrape(port)
        assert found["ulara_messages_total", "dead_letters"] == 1
        assert found["ulara_messages_total", "requests"] == 251
        assert (found["ulara_lag_records", "0"], found["ulara_partitions", "working"]) == (0, 1)
        assert ("ulara_weights_age_seconds",) in found
        assert get(port, "/readyz") == "ready\n"

    eventually(lambda: webhook.posts and deployment.queries() == 250)
    assert [(post["kind"], post["ranker"]) for post in webhook.posts] == [("degraded", "b")]
    found = scrape(ports[0])
    assert found["ulara_alerts_total", "degraded"] == 1
    assert found["ulara_ranker_incidents", "degraded", "b", "default"] == 1
    found |= scrape(ports[1])
    # The judge's metrics have a test of their own.
    named = re.findall(r'(ulara_(?!judge)\w+)(?:\{\w+=~?"([^"]+)")?', RULES.read_text())
    assert len(named) > 10
    for name, values in named:
        assert name in {series[0] for series in found}
        assert all((name, value) in found for value in values.split("|") if value)


def test_the_webhook_gets_an_alert_whose_learner_died_before_posting_it(deployment, webhook):
    dead = Incidents(IncidentStore(deployment.store), deployment.store.take_over(0), {})
    degrade(dead, 1.0)
    dead.mark_sent(is_posted=False)
    for _ in range(2):
        deployment.learn(webhook=f"http://127.0.0.1:{webhook.server_port}/")
    assert [post["kind"] for post in webhook.posts] == ["degraded"]
    assert deployment.read("alerts") == []


def test_a_worker_is_alive_but_not_ready_until_it_has_joined(deployment):
    role = LearnerRole(deployment.config.model_copy(update={"metrics_port": (port := free_port())}))
    worker = Worker(role)
    with learner_probes(worker, role):
        assert get(port, "/healthz") == "ok\n"
        with pytest.raises(HTTPError, match="503") as refusal:
            get(port, "/readyz")
        refusal.value.close()
    worker.run(lambda: True)
