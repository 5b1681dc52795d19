"""The chart on a real API server, and the binary on what that then holds."""

import json
import signal
import time

from cluster import Cluster, Namespace
from harness.case import Case
from harness.policy import ADMIN_KEY, AUDIT_KEY, key_of
from harness.stores import Postgres, Redis, new_database
from harness.waiting import becomes, eventually, meanwhile
from pod import Pod

VARIABLES = {
    "USHER_ADMIN_KEY": ADMIN_KEY,
    "USHER_SCRAPE_KEY": "the-key-that-prometheus-has",
    "APP_KEY": key_of("app"),
}
REPLICAS = {
    "storage": "postgres",
    "replicas": 2,
    "secrets": {"variables": "variables", "auditKey": "audit"},
}


def selects(selector, thing):
    return selector.items() <= thing["metadata"]["labels"].items()


class Chart(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.cluster = Cluster(cls.shared)

    def setUp(self):
        super().setUp()
        self.space = Namespace(self.cluster)

    def policy(self, agent="echo", more=""):
        agents = json.dumps({agent: self.agent.section()})
        return f'version: 1\ncallers: {{app: {{key: "${{APP_KEY}}"}}}}\nagents: {agents}\n{more}'

    def apply(self, **values):
        usual = {
            "image": {"repository": "usher"},
            "secrets": {"variables": "variables"},
            "serviceMonitor": {"enabled": True},
            "policy": self.policy(),
        }
        self.space.apply(usual | values)

    def make_secrets(self, **more):
        self.space.create("secrets", "variables", stringData=VARIABLES | more)
        self.space.create("secrets", "audit", stringData={"audit.key": AUDIT_KEY})

    def boot(self, count):
        pods = [Pod(self.stack, self.space, pod).boot() for pod in self.space.pods(count)]
        for pod in pods:
            self.assertEqual(pod.probes(), [200, 200, 200])
        return pods

    def template(self, kind):
        return self.space.get(kind)["spec"]["template"]

    def assert_reaches(self, pods, agent):
        for pod in pods:
            pod.update_volumes()
        for pod in pods:
            becomes(lambda pod=pod: pod.models("app") - {"auto"}, {agent})

    def assert_upgrades_and_rolls_back_in_place(self, kind, pods, **values):
        before = self.template(kind)
        self.apply(policy=self.policy("renamed"), **values)
        self.assertEqual(self.template(kind), before)
        self.assert_reaches(pods, "renamed")
        self.space.helm("rollback", "usher")
        self.assertEqual(self.template(kind), before)
        self.assert_reaches(pods, "echo")

    def assert_is_scraped(self, pod):
        monitor = self.space.get("servicemonitors")["spec"]
        services = self.space.all("services")
        [service] = [s for s in services if selects(monitor["selector"]["matchLabels"], s)]
        self.assertTrue(selects(service["spec"]["selector"], self.space.all("pods")[0]))
        [endpoint] = monitor["endpoints"]
        [port] = [
            p["targetPort"] for p in service["spec"]["ports"] if p["name"] == endpoint["port"]
        ]
        source = endpoint["authorization"]["credentials"]
        key = pod.secret(source["name"])[source["key"]]
        self.assertIn("usher_ready 1", pod.get(port, endpoint["path"], key).text)
        self.assertEqual(pod.get(port, endpoint["path"]).status, 401)

    def test_the_namespace_refuses_a_pod_that_is_not_restricted(self):
        spec = {"containers": [{"name": "plain", "image": "usher"}]}
        reply = self.space.request("POST", "pods", body={"metadata": {"name": "a"}, "spec": spec})
        self.assertIn("violates PodSecurity", reply.expect(403)["message"])

    def test_one_pod_serves_follows_its_policy_and_drains(self):
        self.make_secrets()
        self.apply()
        [pod] = self.boot(1)
        self.assertEqual(pod.chat("app").content, "echo: hello")
        self.assertTrue((pod.folder / "data/usher.db").exists())
        self.assert_is_scraped(pod)
        self.assert_upgrades_and_rolls_back_in_place("statefulsets", [pod])

        call = meanwhile(pod.chat, "app", text := self.agent.hold())
        self.agent.wait_for(text)
        pod.process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        self.agent.release(text)
        self.assertEqual(call.result().content, f"echo: {text}")
        self.assertEqual(pod.process.wait(), 0)

        self.space.helm("uninstall", "usher")
        self.assertNotIn("deletionTimestamp", self.space.get("persistentvolumeclaims")["metadata"])

    def test_one_pod_is_replaced_only_once_it_is_gone(self):
        self.apply()
        [old] = self.space.pods(1)
        # Once on a node, a pod stays until that node says that it has ended.
        binding = {"metadata": {"name": "usher-0"}, "target": {"name": "node"}}
        self.space.request("POST", "pods", "/usher-0/binding", binding).expect(201)

        self.apply(policy=self.policy(more="telemetry: {url: 'http://127.0.0.1:1'}"))
        eventually(
            lambda: "deletionTimestamp" in self.space.get("pods", "usher-0")["metadata"], "a roll"
        )
        time.sleep(1)
        self.assertEqual(self.ids(), [old["metadata"]["uid"]])
        self.space.request("DELETE", "pods", "/usher-0?gracePeriodSeconds=0").expect(200)
        self.assertNotEqual(self.space.pods(1)[0]["metadata"]["uid"], old["metadata"]["uid"])

    def ids(self):
        return [pod["metadata"]["uid"] for pod in self.space.all("pods")]

    def install_replicas(self):
        database, redis = new_database(Postgres(self.stack).url), Redis(self.stack).url
        self.make_secrets(USHER_POSTGRES_URL=database, USHER_REDIS_URL=redis)
        self.apply(**REPLICAS)

    def test_replicas_serve_and_follow_their_policy(self):
        self.install_replicas()
        pods = self.boot(2)
        for pod in pods:
            self.assertEqual(pod.chat("app").content, "echo: hello")
            pod.wait_until(store="up", redis="up")
            becomes(lambda pod=pod: pod.count("live"), 2)
        self.assert_is_scraped(pods[0])
        self.assertEqual(self.space.all("persistentvolumeclaims"), [])
        becomes(lambda: self.space.get("poddisruptionbudgets")["status"]["expectedPods"], 2)
        self.assert_upgrades_and_rolls_back_in_place("deployments", pods, **REPLICAS)

    def test_a_new_replica_brings_a_rollback_and_the_api_edits_nothing(self):
        self.install_replicas()
        old = Pod(self.stack, self.space, self.space.pods(2)[0]).boot()
        self.apply(policy=self.policy("renamed"), **REPLICAS)
        self.assert_reaches([old], "renamed")
        self.space.helm("rollback", "usher")
        # The old pod's mount is not updated, so only the new one has the earlier text.
        new = Pod(self.stack, self.space, self.space.pods(2)[1]).boot()
        for pod in (new, old):
            becomes(lambda pod=pod: pod.models("app") - {"auto"}, {"echo"})

        policy = new.read("policy")
        edit = {"text": policy["text"] + "timezone: Asia/Tokyo\n", "base": policy["version"]}
        self.assertIn(new.admin("PUT", "/api/policy", edit).status, range(400, 500))
        self.assertEqual(new.read("policy")["version"], policy["version"])

    def test_a_policy_can_name_files(self):
        self.make_secrets()
        more = "env_file: more.env\ntimezone: ${ZONE}"
        self.apply(policy=self.policy(more=more), files={"more.env": "ZONE=Asia/Tokyo\n"})
        [pod] = self.boot(1)
        self.assertEqual(pod.chat("app").content, "echo: hello")

    def test_an_existing_config_map_and_claim_are_used(self):
        self.make_secrets()
        own = self.policy(more="listen: 0.0.0.0:8080\nstorage: /var/lib/usher/usher.db")
        self.space.create("configmaps", "own", data={"usher.yaml": own})
        self.apply(
            policy="",
            existingConfigMap={"name": "own"},
            volume={"existingClaim": "kept"},
            admin={"enabled": False},
            serviceMonitor={"enabled": False},
        )
        [pod] = self.boot(1)
        self.assertEqual(pod.chat("app").content, "echo: hello")
        claim = {"name": "data", "persistentVolumeClaim": {"claimName": "kept"}}
        self.assertIn(claim, pod.spec["volumes"])
        self.assertEqual(self.space.all("persistentvolumeclaims"), [])
