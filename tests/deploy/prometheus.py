"""Run the chart's pods as processes, scrape them with Prometheus, and ask the dashboard's queries.

    python -m tests.deploy.prometheus

Each process has the arguments and variables that the chart renders, but listens on loopback. The
traffic has parts, callers, labels and a ranker that falls silent, so every panel has its data.
"""

import json
import math
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import urllib3
import yaml

from tests.deploy.chart import CHART, DASHBOARD, EVERYTHING, RULES, UBI_TOPIC, helm, succeeded
from tests.services import Kafka, Redis, free_port, toolchain
from tests.services.process import HOST, Server
from tests.worker.deployment import eventually
from ulara import Producer
from ulara.kafka.topics import ensure_topic
from ulara.replay.synthetic import hybrid_search
from ulara.schemas.config import load_config
from ulara.schemas.topics import NewTopic

TOKEN = "only-for-this-check"
VARIABLES = {"$job": "ulara.*", "$stream": ".*", "$__rate_interval": "30s"}
HEALTHY_REQUESTS, SECONDS = 400, 60


class Prometheus(Server):
    def __init__(self, ports):
        super().__init__("prometheus", None)
        self._ports = ports

    def _prepare(self):
        jobs = [
            {
                "job_name": job,
                "authorization": {"credentials": TOKEN},
                "static_configs": [{"targets": [f"{HOST}:{port}"]}],
            }
            for job, port in self._ports.items()
        ]
        config = {"scrape_configs": jobs, "rule_files": [str(RULES)]}
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        (file := self.folder / "prometheus.yml").write_text(json.dumps(config))
        options = [f"--config.file={file}", f"--storage.tsdb.path={self.data}"]
        options.append(f"--web.listen-address={HOST}:{self.port}")
        return [toolchain.prometheus("prometheus"), *options], "Server is ready"

    def has_data(self, query):
        url = f"http://{HOST}:{self.port}/api/v1/query"
        answer = urllib3.request("GET", url, fields={"query": query}).json()
        if answer["status"] != "success":
            sys.exit(f"FAILED: {query}: {answer['error']}")
        return any(math.isfinite(float(each["value"][1])) for each in answer["data"]["result"])


class Outside(BaseHTTPRequestHandler):
    """Stands for the rerank service and the webhook."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = enumerate(asked.get("documents", ()))
        results = [{"index": index, "relevance_score": 1 / (1 + index)} for index, _ in texts]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"results": results}).encode())

    def log_message(self, *_):
        pass


def of_kind(objects, kind):
    return [each["spec"] for each in objects if each["kind"] == kind]


def start_pods(stack, objects):
    """Start one process for each Deployment, and return their ports by Prometheus's job."""
    shared = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for each in objects:
        if each["metadata"]["name"] == "ulara":
            shared |= each.get("data", {}) | each.get("stringData", {})
    [monitor], ports = of_kind(objects, "PodMonitor"), {}
    job = monitor["podMetricsEndpoints"][0]["relabelings"][0]["replacement"]
    for pod in (each["template"]["spec"] for each in of_kind(objects, "Deployment")):
        [main], port = pod["containers"], free_port()
        local = {"0.0.0.0": HOST, str(main["ports"][0]["containerPort"]): str(port)}
        own = {each["name"]: local.get(each["value"], each["value"]) for each in main["env"]}
        command = ["ulara", *(local.get(each, each) for each in main["args"])]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=shared | own)).terminate)
        for probe in ("startupProbe", "readinessProbe"):
            eventually(lambda p=port, path=main[probe]["httpGet"]["path"]: answers(p, path), 120)
        ports[job.replace("$1", main["name"])] = port
    return ports


def answers(port, path):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"http://{HOST}:{port}{path}", retries=False).status == 200


def search(producer, number, message, judgments):
    lists = {
        each.ranker: [{"id": item, "text": f"About {item}"} for item in each.items]
        for each in message.rankings
    }
    names, query = list(lists), message.query or f"query {number}"
    if number >= HEALTHY_REQUESTS:
        del lists[names[0]]
    producer.ask(number, lists, query=query, expected=names, deadline_ms=10, timeout=30)
    producer.feedback(number, judgments=judgments)


def queries(objects):
    """Every query of the dashboard, of its variables and of the autoscalers, and an alert's."""
    dashboard = json.loads(DASHBOARD.read_text())
    found = [each["expr"] for panel in dashboard["panels"] for each in panel.get("targets", ())]
    for variable in dashboard["templating"]["list"]:
        found += re.findall(r"label_values\((.*), \w+\)", variable["query"])
    found += [each["triggers"][0]["metadata"]["query"] for each in of_kind(objects, "ScaledObject")]
    found.append('ALERTS{alertname="UlaraRankerUnwell"}')
    return [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], each) for each in found]


def main():
    with Kafka() as kafka, Redis() as redis, ExitStack() as stack:
        outside = stack.enter_context(HTTPServer((HOST, 0), Outside))
        threading.Thread(target=outside.serve_forever, daemon=True).start()
        url = f"http://{HOST}:{outside.server_port}/"
        values = EVERYTHING | {
            "partitions": 2,
            "settings": {"kafka": kafka.address, "redis": redis.url, "log_level": "error"},
            "secrets": {"token": TOKEN, "judge": url, "webhook": url},
        }
        rendered = succeeded(helm("template", "ulara", CHART, values=values))
        objects = list(filter(None, yaml.safe_load_all(rendered)))
        config = load_config(kafka=kafka.address)
        ensure_topic(config, NewTopic(UBI_TOPIC, 1, 1, {}))
        prometheus = stack.enter_context(Prometheus(ports := start_pods(stack, objects)))
        producer = stack.enter_context(Producer(kafka.address))
        empty = asked = [*queries(objects), *(f'up{{job="{job}"}} == 1' for job in ports)]
        asked.append(f'ulara_partitions{{state="working"}} == {values["partitions"]}')
        deadline = time.monotonic() + SECONDS
        for number, each in enumerate(hybrid_search()):
            search(producer, number, each.message, each.judgments)
            if number % 50 == 0:
                empty = [query for query in empty if not prometheus.has_data(query)]
            if not empty or time.monotonic() > deadline:
                break
    print(f"{len(asked) - len(empty)} of {len(asked)} queries return data")
    if empty:
        sys.exit("FAILED: no data for\n" + "\n".join(empty))


if __name__ == "__main__":
    main()
