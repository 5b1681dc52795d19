"""A real Prometheus scrapes the demo, and must find data for every shipped query."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from harness import web
from harness.case import Case
from harness.gateway import USHER
from harness.processes import reserve_port, temporary_folder
from harness.waiting import eventually

MONITORING = Path(__file__).resolve().parents[2] / "monitoring"


class Prometheus(Case):
    @classmethod
    def start(cls, command, **options):
        process = cls.shared.enter_context(subprocess.Popen(command, text=True, **options))
        cls.shared.callback(process.terminate)
        return process

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = temporary_folder(cls.shared)
        demo = cls.start([USHER, "demo", "--port", "0"], stdout=subprocess.PIPE)
        link = next(line for line in demo.stdout if "#key=" in line)
        cls.admin, cls.key = link.strip().removeprefix("http://").split("/#key=")
        job = {
            "job_name": "usher",
            "scrape_interval": "1s",
            "authorization": {"credentials": cls.key},
            "static_configs": [{"targets": [cls.admin]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        cls.address = f"127.0.0.1:{reserve_port(cls.shared)}"
        flags = [
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={cls.address}",
            "--log.level=error",
        ]
        cls.start(["prometheus", *flags])

        def has_scraped():
            # It refuses connections, and then requests, until it is ready.
            with suppress(OSError, AssertionError):
                return cls.query("count_over_time(usher_ready[1m]) > 2")

        eventually(has_scraped, "Prometheus to scrape Usher", seconds=120)

    @classmethod
    def query(cls, expression):
        path = f"/api/v1/query?{urlencode({'query': expression})}"
        return web.request(f"http://{cls.address}", "GET", path).expect(200)["data"]["result"]

    def test_the_metrics_follow_the_conventions(self):
        reply = web.request(f"http://{self.admin}", "GET", "/metrics", self.key)
        self.assertEqual(reply.status, 200, reply.text)
        checked = subprocess.run(["promtool", "check", "metrics"], input=reply.text, text=True)
        self.assertEqual(checked.returncode, 0)

    def test_every_panel_has_data(self):
        panels = json.loads((MONITORING / "grafana-dashboard.json").read_text())["panels"]
        self.assertTrue(panels)
        for panel in panels:
            expression = re.sub(r"\$__\w+", "1m", panel["targets"][0]["expr"])
            with self.subTest(panel["title"]):
                self.assertTrue(self.query(expression.replace("$agent", ".*")))

    def test_every_series_that_an_alert_reads_exists(self):
        selectors = re.findall(r"usher_\w+(?:\{.*?\})?", (MONITORING / "alerts.yml").read_text())
        # The demo has no Redis. The tests of replicas read that one.
        selectors.remove("usher_redis_up")
        self.assertTrue(selectors)
        for selector in selectors:
            with self.subTest(selector):
                self.assertTrue(self.query(selector))
