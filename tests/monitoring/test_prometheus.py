"""A real Prometheus scrapes the demo, and must find data for every shipped query."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

MONITORING = Path(__file__).resolve().parents[2] / "monitoring"
PATIENCE = 120
DIRECT = build_opener(ProxyHandler({}))


class Prometheus(unittest.TestCase):
    @classmethod
    def start(cls, command, **options):
        process = cls.enterClassContext(subprocess.Popen(command, text=True, **options))
        cls.addClassCleanup(process.terminate)
        return process

    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        demo = cls.start([os.environ["USHER"], "demo", "--port", "0"], stdout=subprocess.PIPE)
        link = next(line for line in demo.stdout if "#key=" in line)
        cls.admin, cls.key = link.strip().removeprefix("http://").split("/#key=")
        job = {
            "job_name": "usher",
            "scrape_interval": "1s",
            "authorization": {"credentials": cls.key},
            "static_configs": [{"targets": [cls.admin]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            cls.address = f"127.0.0.1:{probe.getsockname()[1]}"
        flags = [
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={cls.address}",
            "--log.level=error",
        ]
        cls.start(["prometheus", *flags])

        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(OSError):
                if cls.query("count_over_time(usher_ready[1m]) > 2"):
                    return
            time.sleep(0.2)
        raise AssertionError("Prometheus never scraped Usher")

    @classmethod
    def query(cls, expression):
        url = f"http://{cls.address}/api/v1/query?{urlencode({'query': expression})}"
        with DIRECT.open(url) as response:
            return json.load(response)["data"]["result"]

    def test_the_metrics_follow_the_conventions(self):
        headers = {"Authorization": f"Bearer {self.key}"}
        with DIRECT.open(Request(f"http://{self.admin}/metrics", headers=headers)) as response:
            checked = subprocess.run(["promtool", "check", "metrics"], input=response.read())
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
