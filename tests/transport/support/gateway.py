"""Runs the usher binary in a folder of its own."""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from .certificates import FILES, client_context
from .waiting import PATIENCE, eventually

USHER = os.environ["USHER"]
CHAT = "/v1/chat/completions"
KEY, ADMIN_KEY = "the-key-of-the-app", "the-key-of-the-operator"
ADMIN = {"listen": "127.0.0.1:0", "key": ADMIN_KEY}


def chat(text, model="echo", **options):
    return {"model": model, "messages": [{"role": "user", "content": text}]} | options


def answer(body):
    """The text of a chat completion, or of a stream that has ended well."""
    if body.startswith("{"):
        return json.loads(body)["choices"][0]["message"]["content"]
    *events, last = (line[6:] for line in body.splitlines() if line.startswith("data: "))
    assert last == "[DONE]", body
    return "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)


class Process:
    """A gateway's process, which after an upgrade is no child of the test's."""

    def __init__(self, pid):
        self.pid, self.handle = pid, os.pidfd_open(pid)

    def signal(self, number):
        signal.pidfd_send_signal(self.handle, number)

    def has_exited(self):
        return bool(select.select([self.handle], [], [], 0)[0])

    def wait(self):
        eventually(self.has_exited, f"process {self.pid} to exit")


class Gateway:
    def __init__(self, stack, agent=None, files=None, **sections):
        self.stack, self.binary = stack, USHER
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.policy = {"version": 1, "listen": "127.0.0.1:0", "callers": {"app": {"key": KEY}}}
        self.write(FILES | (files or {}) | {"log": b""})
        self.edit(**({"agents": {"echo": agent.section}} if agent else {}) | sections)

    def write(self, files):
        for name, content in files.items():
            (self.folder / "new").write_bytes(content)
            (self.folder / "new").replace(self.folder / name)

    def edit(self, **sections):
        self.policy |= sections
        self.write({"usher.yaml": json.dumps(self.policy, indent=1).encode()})

    def install(self, content=None):
        """Renames a copy of the binary, or a file of this content, into the binary's place."""
        new = self.folder / "new"
        if content is None:
            shutil.copyfile(USHER, new)
        else:
            new.write_bytes(content)
        new.chmod(0o755)
        self.binary = new.replace(self.folder / "usher")
        return self

    def start(self, arguments=("serve",), **variables):
        before = len(self.log("listening"))
        with (self.folder / "log").open("a") as log:
            child = subprocess.Popen(
                [self.binary, *arguments],
                cwd=self.folder,
                env=os.environ | variables,
                stderr=log,
                start_new_session=True,
            )
        self.stack.callback(self._kill, child)
        self._adopt(Process(child.pid))
        eventually(lambda: self.log("listening")[before:] or self.process.has_exited(), "a start")
        assert not self.process.has_exited(), self.tail()
        entry = self.log("listening")[before]
        self.url = url(self.policy, entry["address"])
        self.admin_url = url(self.policy.get("admin", {}), entry.get("admin"))
        return self

    def _adopt(self, process):
        self.process = process
        self.stack.callback(os.close, process.handle)
        self.stack.callback(process.wait)
        self.stack.callback(self._end, process)

    @staticmethod
    def _end(process):
        with suppress(ProcessLookupError):
            process.signal(signal.SIGKILL)

    @staticmethod
    def _kill(child):
        """Its group holds any successor that never got as far as listening."""
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()

    def upgrade(self):
        """Returns the old process once the new one listens."""
        old, before = self.process, len(self.log("listening"))
        old.signal(signal.SIGUSR2)
        [entry] = self.wait_for(lambda: self.log("listening")[before:], "a new process")
        self._adopt(Process(entry["pid"]))
        return old

    def stop(self):
        self.process.signal(signal.SIGTERM)
        self.process.wait()

    def log(self, message=None):
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        mark = f'"message":"{message}"' if message else ""
        return [json.loads(line) for line in lines if line.startswith("{") and mark in line]

    def complaints(self):
        return [entry for entry in self.log() if entry["level"] in ("WARN", "ERROR")]

    def tail(self):
        lines = (self.folder / "log").read_text().splitlines()
        return "\n".join([line for line in lines if '"status":200' not in line][-15:])

    def wait_for(self, read, what):
        try:
            return eventually(read, what)
        except AssertionError as error:
            error.add_note(self.tail())
            raise

    def run(self, *arguments):
        return subprocess.run(
            [USHER, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE
        )

    def output(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def ledger(self):
        return json.loads(self.output("usage", "calls", "--json", "--limit", "65535"))["calls"]

    def client(self, version="1.1", *, admin=False, certificate=None, key=None):
        """Without TLS, version 2 means prior knowledge. An empty key sends none."""
        base = self.admin_url if admin else self.url
        key = (ADMIN_KEY if admin else KEY) if key is None else key
        client = httpx.Client(
            base_url=base,
            headers={"authorization": f"Bearer {key}"} if key else {},
            http1=version == "1.1" or base.startswith("https"),
            http2=version == "2",
            verify=client_context(certificate),
            timeout=PATIENCE,
            trust_env=False,
        )
        self.stack.callback(client.close)
        return client


def url(section, address):
    return f"{'https' if 'tls' in section else 'http'}://{address}"
