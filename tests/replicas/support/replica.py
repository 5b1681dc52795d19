"""One usher process with a folder of its own, and the requests and commands that it takes."""

import json
import os
import re
import subprocess
from uuid import uuid4

from . import web
from .stores import reserve_port, temporary_folder
from .waiting import PATIENCE, becomes, eventually

ADMIN_KEY = "the-key-of-the-administrator"
AUDIT_KEY = "the-key-that-signs-the-audit-log"
BACKGROUND = {"prefer": "respond-async"}


def key_of(caller):
    return f"the-key-of-caller-{caller}"


def callers(*plain, **others):
    """A policy's section of callers, each with a key that follows from its name."""
    sections = {name: {} for name in plain} | others
    return {name: {"key": key_of(name)} | section for name, section in sections.items()}


def room_for(calls):
    return {"budget": {"usd": calls, "per": "lifetime"}}


class Replica:
    def __init__(self, stack, policy, audit_key=AUDIT_KEY, **own):
        """`own` has the keys that stay when the rest of its policy is written anew. With a
        `storage`, it gets `audit_key` as its `audit.key_file`, unless that is None."""
        self.folder = temporary_folder(stack)
        self.file, self.log_file = self.folder / "usher.yaml", self.folder / "log"
        self.port, self.admin_port = reserve_port(stack), reserve_port(stack)
        admin = {"listen": f"127.0.0.1:{self.admin_port}", "key": ADMIN_KEY}
        self.own = {"version": 1, "listen": f"127.0.0.1:{self.port}", "admin": admin} | own
        if audit_key and "storage" in own:
            (self.folder / "audit.key").write_text(audit_key)
            self.own["audit"] = {"key_file": "audit.key"}
        inherited = os.environ.items()
        self.environment = {k: v for k, v in inherited if not k.startswith(("USHER_", "OTEL_"))}
        self.process = None
        self.write(policy)
        stack.callback(self.kill)

    def write(self, policy):
        self.policy = policy
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps(self.own | policy, indent=2))
        draft.replace(self.file)

    def launch(self):
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [os.environ["USHER"], "serve"],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: self.is_listening() or not self.is_running(), "a replica to start")

    def start(self):
        self.launch()
        if not self.is_running():
            raise AssertionError(f"a replica did not start:\n{self.log}")
        return self

    def fail_to_start(self):
        """What it says when it must refuse to start."""
        self.launch()
        if self.process.poll() != 1:
            raise AssertionError(f"a replica did not refuse to start:\n{self.log}")
        return self.log

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def is_listening(self):
        return '"message":"listening"' in self.log

    def stop(self):
        self.process.terminate()
        if self.process.wait(PATIENCE) != 0:
            raise AssertionError(f"a replica did not stop cleanly:\n{self.log}")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text() if self.process else ""

    def complaints(self):
        return [line for line in self.log.splitlines() if '"level":"INFO"' not in line]

    def command(self, *arguments, **variables):
        return subprocess.run(
            [os.environ["USHER"], *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )

    def run(self, *arguments, **variables):
        """The output of a command that must succeed."""
        if (done := self.command(*arguments, **variables)).returncode != 0:
            raise AssertionError(f"usher {arguments} ended with {done.returncode}: {done.stderr}")
        return done.stdout

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def fail(self, *arguments, **variables):
        """All that a command says when it must fail."""
        if (done := self.command(*arguments, **variables)).returncode != 1:
            raise AssertionError(f"usher {arguments} ended with {done.returncode}: {done.stdout}")
        return done.stdout + done.stderr

    def ledger(self, caller=None):
        """The store's rows, oldest first."""
        rows = self.run_json("usage", "calls", "--limit", "65535")["calls"]
        return [row for row in reversed(rows) if caller in (None, row["caller"])]

    def outcomes(self, caller):
        return [row["outcome"] for row in self.ledger(caller)]

    def request(self, caller, method, path, body=None, headers=None):
        return web.request(self.port, method, path, key_of(caller), body, headers)

    def chat(self, caller, text="hello", headers=None, key=None, **fields):
        body = {"model": "echo", "messages": [{"role": "user", "content": text}]} | fields
        path = "/v1/chat/completions"
        return web.request(self.port, "POST", path, key or key_of(caller), body, headers)

    def models(self, caller):
        """The names that a caller may use, and none if it is unknown."""
        listed = self.request(caller, "GET", "/v1/models").json
        return {model["id"] for model in listed.get("data", [])}

    def submit(self, caller, text, headers=None, **fields):
        """Starts a background task, and returns its id."""
        return self.chat(caller, text, BACKGROUND | (headers or {}), **fields).expect(202)["id"]

    def task(self, caller, id):
        return self.request(caller, "GET", f"/v1/tasks/{id}").expect(200)

    def task_in(self, state, caller, id):
        """The task, once it is in that state."""
        becomes(lambda: self.task(caller, id)["state"], state)
        return self.task(caller, id)

    def a2a(self, caller, method, **params):
        return self.request(caller, "POST", "/a2a/travel", web.rpc(method, params))

    def a2a_send(self, caller, text, configuration=None, **fields):
        message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
        params = {"message": message | fields, "configuration": configuration or {}}
        return self.a2a(caller, "SendMessage", **params).result["task"]

    def admin(self, method, path, body=None):
        return web.request(self.admin_port, method, path, ADMIN_KEY, body)

    def read(self, path):
        return self.admin("GET", f"/api/{path}").expect(200)

    def spent(self, name):
        """What the budget of this caller or team has spent, as this replica reports it."""
        [budget] = [each for each in self.read("budgets")["budgets"] if each["name"] == name]
        return float(budget["spent"])

    def metric(self, series):
        found = re.search(rf"^{re.escape(series)} (\S+)$", self.admin("GET", "/metrics").text, re.M)
        return found and float(found[1])

    def count(self, state):
        """How many replicas this one knows to be in that state."""
        return self.metric(f'usher_replicas{{state="{state}"}}') or 0

    def readiness(self):
        reply = web.request(self.port, "GET", "/readyz")
        return reply.expect(503 if reply.json["store"] == "down" else 200)

    def wait_until(self, **stores):
        """Waits until /readyz says this of the stores, such as `redis="down"`."""
        becomes(lambda: {name: self.readiness().get(name) for name in stores}, stores)
