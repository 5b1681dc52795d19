"""The image's files under its own user, environment and command. `check-image` runs this."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from harness.api import Api
from harness.case import Case
from harness.policy import callers
from harness.processes import Process, spawn, temporary_folder
from harness.waiting import eventually, meanwhile

ROOT = os.environ["IMAGE_ROOT"]
CONFIG = json.loads(os.environ["IMAGE_INFO"])["OCIv1"]["config"]
TRIGGERS = {
    "billing": ["I want my money back", "I was charged twice"],
    "travel": ["Book me a flight", "I need a hotel room"],
}


class Image(Case, Api):
    url = "http://127.0.0.1:8080"

    def contained(self, command, *mounts):
        user, group = CONFIG["User"].split(":")
        self.assertGreater(int(user), 0)
        # Like a new volume, it has the owner and mode that the image gives its folder.
        volume, given = temporary_folder(self.stack), os.stat(f"{ROOT}/var/lib/usher")
        os.chown(volume, given.st_uid, given.st_gid)
        volume.chmod(given.st_mode)
        return [
            *("bwrap", "--unshare-pid", "--as-pid-1", "--ro-bind", ROOT, "/", *mounts),
            *("--proc", "/proc", "--dev", "/dev", "--bind", volume, "/var/lib/usher"),
            *("--chdir", "/", "--clearenv"),
            *(word for each in CONFIG["Env"] for word in ("--setenv", *each.split("=", 1))),
            *("setpriv", "--reuid", user, "--regid", group, "--clear-groups", "--no-new-privs"),
            *("env", "--chdir", CONFIG["WorkingDir"], *command),
        ]

    def start(self, *mounts):
        """Returns bwrap, which ends with the first process's status, and that process."""
        command = self.contained(CONFIG["Entrypoint"] + CONFIG["Cmd"], *mounts)
        outer = spawn(self.stack, command, stderr=subprocess.DEVNULL)

        def is_ready():
            self.assertFalse(outer.has_exited(), command)
            with suppress(OSError):
                return self.readiness()

        eventually(is_ready, "a start")
        first = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()
        return outer, Process(self.stack, int(first))

    def test_it_starts_as_it_is(self):
        _, first = self.start()
        status = Path(f"/proc/{first.pid}/status").read_text()
        self.assertRegex(status, r"Uid:\t10001\t")
        self.assertRegex(status, r"CapEff:\t0+\n")
        self.assertRegex(status, r"NSpid:.*\t1\n")

    def test_it_has_authorities_and_time_zones(self):
        script = "grep -c BEGIN /etc/ssl/certs/ca-certificates.crt; TZ=Asia/Tokyo date +%z"
        count, offset = subprocess.check_output(self.contained(["sh", "-c", script])).split()
        self.assertGreater(int(count), 100)
        self.assertEqual(offset, b"+0900")

    def test_it_routes_by_meaning_in_two_languages_and_drains(self):
        agents = {
            name: self.agent.section(skills={"help": {"triggers": triggers}})
            for name, triggers in TRIGGERS.items()
        }
        sections = {"callers": callers("app"), "agents": agents}
        policy = Path(ROOT, "etc/usher/usher.yaml").read_text()
        policy += "".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items())
        (folder := temporary_folder(self.stack)).chmod(0o755)
        (folder / "usher.yaml").write_text(policy)
        outer, first = self.start("--ro-bind", folder, "/etc/usher")

        for text, agent in [
            ("You charged my card two times", "billing"),
            ("Please book a flight for me", "travel"),
            ("Ich möchte bitte mein Geld zurück", "billing"),
            ("Necesito una habitación de hotel", "travel"),
        ]:
            # The second model is loaded when it is first needed.
            eventually(lambda text=text: self.chat("app", text, model="auto").status == 200, text)
            self.assertEqual(self.chat("app", text, model="auto").headers["x-usher-agent"], agent)

        call = meanwhile(self.chat, "app", text := self.agent.hold(), model="billing")
        self.agent.wait_for(text)
        first.send_signal(signal.SIGTERM)
        time.sleep(1)
        self.agent.release(text)
        self.assertEqual(call.result().content, f"echo: {text}")
        self.assertEqual(outer.wait(), 0)
