"""The Compose file as Compose reads it, and the binary with its policy and its health check."""

import json
import shutil
import subprocess
from pathlib import Path

from cluster import PACKAGING
from harness.case import Case
from harness.gateway import Gateway, expect
from harness.policy import ADMIN_KEY, APP_KEY
from harness.processes import reserve_port, temporary_folder


class Compose(Case):
    def setUp(self):
        super().setUp()
        self.root = temporary_folder(self.stack)
        self.folder = self.root / "packaging/compose"
        shutil.copytree(PACKAGING, self.folder.parent, ignore=shutil.ignore_patterns(".env"))

    def config(self):
        command = ["docker-compose", "config", "--format", "json"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def test_it_asks_for_its_keys(self):
        self.assertIn(".env", expect(1, self.config()).stderr)

    def test_its_policy_serves_and_its_health_check_tells(self):
        (self.folder / ".env").write_text(f"USHER_ADMIN_KEY={ADMIN_KEY}\nMY_APP_KEY={APP_KEY}\n")
        service = json.loads(expect(0, self.config()).stdout)["services"]["usher"]
        self.assertTrue(Path(service["build"]["context"], service["build"]["dockerfile"]).exists())
        mounts = {mount["target"]: mount["source"] for mount in service["volumes"]}

        gateway, port = Gateway(self.stack, {}), reserve_port(self.stack)
        policy = Path(mounts["/etc/usher"], "usher.yaml").read_text()
        for sample, ours in [
            ("0.0.0.0:8080", f"127.0.0.1:{port}"),
            ("0.0.0.0:8081", "127.0.0.1:0"),
            ("http://host.docker.internal:9001", self.agent.url),
            ("/var/lib/usher", str(gateway.folder)),
        ]:
            self.assertIn(sample, policy)
            policy = policy.replace(sample, ours)
        gateway.write_files({"usher.yaml": policy.encode()})
        check = [word.replace("8080", str(port)) for word in service["healthcheck"]["test"][1:]]

        expect(1, subprocess.run(check, capture_output=True, text=True))
        gateway.start(**service["environment"])
        expect(0, subprocess.run(check, capture_output=True, text=True))
        self.assertEqual(gateway.chat("app", model="auto").content, "echo: hello")
        self.assertEqual(gateway.admin("GET", "/api/usage").status, 200)
