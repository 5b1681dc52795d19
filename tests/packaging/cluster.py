"""Kubernetes' control plane on loopback. It has no node, so its pods are made but never run."""

import json
import os
import ssl
import subprocess
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path
from uuid import uuid4

from harness.certificates import Authority
from harness.gateway import expect
from harness.processes import reserve_port, spawn, temporary_folder
from harness.waiting import PATIENCE, eventually
from harness.web import Reply

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
CHART = PACKAGING / "chart/usher"
GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
}
# Only the name of the Prometheus Operator's resource, and none of its schema.
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
SERVICE_MONITOR = {
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": ANYTHING}}
        ],
    },
}


def helm(folder, *arguments, values=None):
    """Helm sees only the cluster in the folder's `kubeconfig`, and none of the user's settings."""
    own = {"PATH": os.environ["PATH"], "HOME": folder, "KUBECONFIG": folder / "kubeconfig"}
    command = ["helm", *arguments, *(["--values", "-"] if values else [])]
    return subprocess.run(
        command, input=json.dumps(values), env=own, capture_output=True, text=True, timeout=PATIENCE
    )


class Cluster:
    def __init__(self, stack):
        self.stack, self.folder = stack, temporary_folder(stack)
        self.port, self.token = reserve_port(stack), uuid4().hex
        authority = Authority("cluster")
        self.tls = ssl.create_default_context(cafile=authority.file)
        self.write_kubeconfig(authority)
        self.start_api_server(authority.issue("127.0.0.1"), self.start_etcd())
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        self.request("POST", definitions, SERVICE_MONITOR).expect(201)
        self.start(
            "kube-controller-manager",
            kubeconfig=self.folder / "kubeconfig",
            controllers="deployment,replicaset,statefulset,serviceaccount,disruption",
            leader_elect="false",
            secure_port=0,
        )

    def write_kubeconfig(self, authority):
        server = f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(authority.file)}
        settings = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(settings))

    def start(self, program, **flags):
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        with (self.folder / "log").open("a") as log:
            own = {"PATH": os.environ["PATH"]}
            spawn(self.stack, [program, *words], cwd=self.folder, env=own, stdout=log, stderr=log)

    def start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{reserve_port(self.stack)}" for _ in range(2))
        self.start(
            "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        return clients

    def start_api_server(self, certificate, etcd):
        (self.folder / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        self.start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=self.port,
            tls_cert_file=certificate.file,
            tls_private_key_file=certificate.key_file,
            token_auth_file="tokens",
            authorization_mode="RBAC",
            service_account_issuer="test",
            service_account_key_file=certificate.file,
            service_account_signing_key_file=certificate.key_file,
            service_cluster_ip_range="10.96.0.0/24",
        )

        def is_ready():
            with suppress(OSError):
                return self.request("GET", "/readyz").status == 200

        try:
            eventually(is_ready, "the API server", 4 * PATIENCE)
        except AssertionError as error:
            error.add_note((self.folder / "log").read_text()[-4000:])
            raise

    def request(self, method, path, body=None):
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        connection = HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=PATIENCE)
        with closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())


class Namespace:
    """One that enforces the restricted Pod Security level, for a release named `usher`."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, uuid4().hex
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        body = {"metadata": {"name": self.name, "labels": labels}}
        cluster.request("POST", "/api/v1/namespaces", body).expect(201)
        eventually(lambda: self.all("serviceaccounts"), "the default service account")

    def request(self, method, kind, rest="", body=None):
        path = f"/{GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}{rest}"
        return self.cluster.request(method, path, body)

    def all(self, kind):
        return self.request("GET", kind).expect(200)["items"]

    def get(self, kind, name="usher"):
        return self.request("GET", kind, f"/{name}").expect(200)

    def create(self, kind, name, **fields):
        self.request("POST", kind, body={"metadata": {"name": name}} | fields).expect(201)

    def helm(self, *arguments, values=None):
        expect(0, helm(self.cluster.folder, *arguments, "--namespace", self.name, values=values))

    def apply(self, values):
        self.helm("upgrade", "--install", "usher", CHART, values=values)

    def pods(self, count):
        """The pods, once there are so many."""
        eventually(lambda: len(self.all("pods")) == count, f"{count} pods")
        return self.all("pods")
