"""The release archive, unpacked outside the checkout."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import httpx
from harness.bodies import CHAT, chat
from harness.gateway import USHER
from harness.httpx_client import client_for
from harness.transport_case import TransportCase
from harness.waiting import PATIENCE, eventually

BUILD = Path(__file__).resolve().parents[2] / "packaging/build"


class Package(TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        environment = os.environ | {"CARGO_TARGET_DIR": folder, "COMPRESSION": "1"}
        cls.archive = Path(subprocess.check_output(BUILD, env=environment, text=True).strip())
        subprocess.check_call(["tar", "-xf", cls.archive], cwd=folder)
        cls.unpacked = Path(folder, cls.archive.name.removesuffix(".tar.gz"))

    def test_its_name_and_checksum(self):
        version = subprocess.check_output([USHER, "--version"], text=True).split()[1]
        self.assertTrue(self.archive.name.startswith(f"usher-{version}-"), self.archive)
        command = ["sha256sum", "--check", "--quiet", f"{self.archive.name}.sha256"]
        subprocess.check_call(command, cwd=self.archive.parent)

    def test_the_manuals_links_lead_to_files_in_it(self):
        pages = [self.unpacked / "README.md", *self.unpacked.glob("docs/**/*.md")]
        broken = [
            (page.name, link)
            for page in pages
            for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
            if not (page.parent / link).exists()
        ]
        self.assertEqual(broken, [])
        self.assertTrue((self.unpacked / "LICENSE").exists())

    def test_the_sample_policy_serves_under_the_units_command(self):
        subprocess.check_output(["./usher", "check"], cwd=self.unpacked)
        gateway = self.new_gateway(self.stack)
        policy = (self.unpacked / "usher.yaml").read_text()
        for sample, ours in [
            ("127.0.0.1:8080", "127.0.0.1:0"),
            ("http://127.0.0.1:9001", self.agent.url),
            ("/var/lib/usher", str(gateway.folder)),
        ]:
            self.assertIn(sample, policy)
            policy = policy.replace(sample, ours)
        gateway.write_files({"usher.yaml": policy.encode()})
        key = re.search(r"usk_\w+", gateway.run("keys", "create", "my-app"))[0]
        unit = (self.unpacked / "usher.service").read_text().replace("/etc/usher/", "")
        arguments = re.search(r"^ExecStart=\S+ (.*)", unit, re.MULTILINE)[1].split()
        client = client_for(gateway.start(arguments), key=key)
        self.assert_echo(client.post(CHAT, json=chat("hello", "auto")), "hello")

    def test_the_demo_runs(self):
        output = self.unpacked.with_name("output")
        with output.open("w") as file:
            command = ["./usher", "demo", "--port", "0"]
            demo = subprocess.Popen(command, cwd=self.unpacked, stdout=file, stderr=file)
        self.enterContext(demo)
        self.addCleanup(demo.terminate)
        # Long enough to download its model.
        eventually(
            lambda: "Serving on" in output.read_text() or demo.poll(), "the demo", seconds=300
        )
        self.assertIsNone(demo.poll(), output.read_text())

        url, key = re.search(r"(http://\S+)/#key=(\S+)", output.read_text()).groups()
        browser = self.enterContext(httpx.Client(base_url=url, trust_env=False))
        page = browser.get("/").raise_for_status().text
        files = re.findall(r'(?:src|href)="([^"#]+)"', page)
        self.assertIn("main.js", files)
        for name in files:
            browser.get(name).raise_for_status()
        usage = browser.get("/api/usage", headers={"authorization": f"Bearer {key}"}).json()
        self.assertGreater(usage["total"]["requests"], 0)
        demo.terminate()
        self.assertEqual(demo.wait(PATIENCE), 0)
