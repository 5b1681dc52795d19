"""What the chart renders, and refuses, with no cluster."""

import re
import subprocess

from cluster import CHART, helm
from harness.case import Case
from harness.gateway import USHER, expect
from harness.processes import temporary_folder

USUAL = {"image": {"repository": "usher"}, "secrets": {"variables": "v"}, "policy": "version: 1"}
AUDITED = {"secrets": {"variables": "v", "auditKey": "a"}}
MONITORED = {"serviceMonitor": {"enabled": True}}
ADMIN = "admin: {listen: '0.0.0.0:8081', key: '${USHER_SCRAPE_KEY}', tls: {cert_file: a}}"
REFUSED = [
    ({"image": {"repository": ""}}, "set image.repository"),
    ({"secrets": {"variables": ""}}, "set secrets.variables"),
    ({"replicas": 2}, "SQLite serves one pod"),
    ({"replica": 2}, "'replica' not allowed"),
    ({"storage": "mysql"}, "'sqlite', 'postgres'"),
    ({"storage": "postgres"}, "needs secrets.auditKey"),
    (
        {"storage": "postgres", "volume": {"existingClaim": "c"}} | AUDITED,
        "only for storage sqlite",
    ),
    ({"resources": {"limits": {"memory": None}}}, "missing property 'memory'"),
    ({"admin": {"enabled": False}} | MONITORED, "needs admin.enabled"),
    ({"existingConfigMap": {"name": "own"}}, "one or the other"),
    ({"files": {"usher.yaml": ""}}, "files cannot have usher.yaml"),
    ({"files": {"a/b": ""}}, "a/b"),
    ({"preStopSeconds": 15}, "must be above 45"),
    ({"policy": ""}, "give a policy"),
    ({"policy": "a: ["}, "not a YAML mapping"),
    ({"policy": '{"version": 1}'}, "cannot append"),
    ({"policy": "listen: 127.0.0.1:8080"}, "remove listen"),
    ({"policy": "redis: redis://cache"}, "remove redis"),
    ({"policy": "env_file: usher.env"}, "remove env_file"),
    ({"policy": "timeouts: {drain: 1min 30s}"}, "must be above 95"),
    ({"policy": "timeouts: {drain: '${DRAIN}'}"}, "like 90s"),
    ({"policy": "audit: {retention: 9d}"} | AUDITED, "needs key_file"),
    ({"policy": "admin: {key: k}"}, "needs listen: 0.0.0.0:8081"),
    ({"policy": "admin: {listen: '0.0.0.0:8081'}"} | MONITORED, "needs an operator"),
    ({"policy": ADMIN} | MONITORED, "scheme to https"),
]


class Values(Case):
    def template(self, **values):
        return helm(temporary_folder(self.stack), "template", "usher", CHART, values=USUAL | values)

    def render(self, **values):
        return expect(0, self.template(**values)).stdout

    def test_bad_values_are_refused_with_the_reason(self):
        for values, reason in REFUSED:
            with self.subTest(reason):
                self.assertIn(reason, expect(1, self.template(**values)).stderr)

    def test_every_rendering_is_the_same_and_has_no_secret(self):
        values = {"storage": "postgres", "replicas": 3} | AUDITED | MONITORED
        self.assertEqual(text := self.render(**values), self.render(**values))
        self.assertNotIn("kind: Secret", text)

    def test_the_policy_keeps_its_text(self):
        text = self.render(policy="version: 1\n# Why\nrouting: {languages: [en, no]}\n")
        self.assertIn("    version: 1\n    # Why\n    routing: {languages: [en, no]}\n", text)

    def test_pods_roll_only_for_what_needs_a_new_process(self):
        def mark(line):
            return re.search("checksum/restart: (.*)", self.render(policy=f"version: 1\n{line}"))[1]

        usual = mark("")
        for line, rolls in [
            ("timezone: Asia/Tokyo", False),
            ("# ${UNUSED}", False),
            ("timezone: ${ZONE}", True),
            ("tls: {cert_file: a, key_file: b}", True),
            ("telemetry: {sample: 1%}", True),
        ]:
            with self.subTest(line):
                self.assertEqual(mark(line) != usual, rolls)

    def test_the_probes_follow_tls(self):
        own = {"policy": "", "existingConfigMap": {"name": "own", "tls": True}}
        for values, count in [({}, 0), ({"policy": "tls: {cert_file: a}"}, 3), (own, 3)]:
            self.assertEqual(self.render(**values).count("scheme: HTTPS"), count, values)

    def test_the_default_tag_is_the_binarys_version(self):
        version = subprocess.check_output([USHER, "--version"], text=True).split()[1]
        self.assertIn(f'image: "usher:{version}"', self.render())
