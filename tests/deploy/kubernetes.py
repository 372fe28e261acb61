"""Lint the chart, and install and upgrade it on a real Kubernetes API server.

    python -m tests.deploy.kubernetes

It starts etcd and the API server on loopback. There is no node, so no pod runs. KEDA's and the
Prometheus Operator's kinds are declared without their schemas, so their fields go unchecked.
"""

import json
import secrets
import subprocess
from collections import Counter
from contextlib import suppress

import urllib3
import yaml

from tests.deploy.chart import CHART, EVERYTHING, helm, succeeded
from tests.services import free_port, toolchain
from tests.services.process import HOST, Server
from tests.worker.deployment import eventually

LEAST = {"settings": {"kafka": "kafka:9092", "redis": "redis://redis"}, "secrets": {"token": "t"}}
MISTAKES = {
    "secrets.token": {"secrets": {}},
    "is secret": {"settings": LEAST["settings"] | {"redis": "redis://:sesame@redis"}},
    "secrets.judge": {"judge": {"enabled": True}},
    "ubi.topics": {"ubi": {"enabled": True}},
    "beside `settings`": {"settings": LEAST["settings"] | {"partitions": 3}},
    "podMonitor": {"fuser": {"autoscaling": {"enabled": True}}},
    "replica": {"fuser": {"replica": 3}},
    "autoscaling": {"serve": {"autoscaling": {"enabled": True}}},
}
OPERATORS = {
    "keda.sh/v1alpha1": ["ScaledObject"],
    "monitoring.coreos.com/v1": ["PodMonitor", "PrometheusRule"],
}


class Etcd(Server):
    def __init__(self):
        super().__init__("etcd", None)
        self.url = f"http://{HOST}:{self.port}"

    def _prepare(self):
        peer = f"http://{HOST}:{free_port()}"
        options = {
            "data-dir": self.data,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        return command("etcd", "etcd", options), "ready to serve client requests"


class ApiServer(Server):
    def __init__(self, etcd):
        super().__init__("kube-apiserver", None)
        self._etcd, self._token = etcd, secrets.token_hex()
        self.url, self.kubeconfig = f"https://{HOST}:{self.port}", self.folder / "kubeconfig"
        self._authority = str(self.data / "apiserver.crt")

    def _prepare(self):
        key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": self._authority}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        options = {
            "etcd-servers": self._etcd.url,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "cert-dir": self.data,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-issuer": self.url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        }
        return command("kubernetes-server", "kube-apiserver", options), "Serving securely"

    def ask(self, path, body=None):
        """Get a path, or post to it."""
        headers = {"Authorization": f"Bearer {self._token}"}
        with urllib3.PoolManager(ca_certs=self._authority) as pool:
            method = "POST" if body else "GET"
            return pool.request(method, self.url + path, json=body, headers=headers)

    def is_ready(self):
        with suppress(urllib3.exceptions.HTTPError):
            return self.ask("/readyz").status == 200

    def create(self, path, body):
        if (answer := self.ask(f"{path}?fieldValidation=Strict", body)).status != 201:
            raise SystemExit(f"FAILED: {path}: {answer.json()['message']}")


def command(package, name, options):
    flags = (f"--{option}={value}" for option, value in options.items())
    return [toolchain.from_conda(package, name), *flags]


def declare_operators(api):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for name, kinds in OPERATORS.items():
        group, version = name.split("/")
        served = {"name": version, "served": True, "storage": True}
        for kind in kinds:
            plural = f"{kind.lower()}s"
            spec = {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [served | {"schema": {"openAPIV3Schema": anything}}],
            }
            definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
            api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
            eventually(lambda path=f"/apis/{name}/{plural}": api.ask(path).status == 200)


def check_pods(api):
    """Create each Deployment's pod, as its controller would, under the strictest policy."""
    pods = "/api/v1/namespaces/search/pods"
    for deployment in api.ask("/apis/apps/v1/namespaces/search/deployments").json()["items"]:
        pod = deployment["spec"]["template"]
        pod["metadata"]["name"] = deployment["metadata"]["name"]
        api.create(pods, pod)
        print(f"{pod['metadata']['name']} meets the Pod Security Standard `restricted`")
    pod["metadata"]["name"], pod["spec"]["securityContext"] = "as-root", {}
    if api.ask(pods, pod).status != 403:
        raise SystemExit("FAILED: the policy is not in force, since a pod may run as root")


def main():
    most = EVERYTHING | LEAST | {"secrets": {"token": "t", "judge": "http://reranker/rerank"}}
    own_secret = {"existingSecret": "ours", "serviceAccount": {"name": "ours"}}
    for values in ({}, LEAST, most, own_secret):
        succeeded(helm("lint", "--strict", CHART, values=values))
    for cause, change in MISTAKES.items():
        if cause not in helm("template", CHART, values=LEAST | change).stderr:
            raise SystemExit(f"FAILED: the chart does not refuse {change}")
    print(f"helm lint passes, and {len(MISTAKES)} mistakes in the values are refused")

    with Etcd() as etcd, ApiServer(etcd) as api:
        eventually(api.is_ready, 120)
        strict = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.create("/api/v1/namespaces", {"metadata": {"name": "search", "labels": strict}})
        release = "shop", CHART, "--namespace=search", f"--kubeconfig={api.kubeconfig}"
        succeeded(helm("install", *release, values=own_secret))
        succeeded(helm("upgrade", *release, values=LEAST))
        declare_operators(api)
        succeeded(helm("upgrade", *release, values=most))
        check_pods(api)
        made = yaml.safe_load_all(succeeded(helm("template", *release, values=most)))
        kinds = Counter(each["kind"] for each in made if each)
        version = api.ask("/version").json()["gitVersion"]
    print(f"Kubernetes {version} accepts", ", ".join(f"{n} {kind}" for kind, n in kinds.items()))


if __name__ == "__main__":
    main()
