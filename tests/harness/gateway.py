"""The usher binary in a folder of its own: its files, its process, its log and its commands."""

import json
import os
import shutil
import signal
import subprocess

from .api import Api
from .processes import Process, spawn, temporary_folder
from .waiting import PATIENCE, eventually

USHER = os.environ["USHER"]


class Gateway(Api):
    def __init__(self, stack, policy, files=None, **own):
        """`own` has the keys that stay when the rest of its policy is written anew."""
        self.stack, self.binary, self.process = stack, USHER, None
        self.folder = temporary_folder(stack)
        self.file, self.log_file = self.folder / "usher.yaml", self.folder / "log"
        self.own = {"version": 1, "listen": "127.0.0.1:0"} | own
        inherited = os.environ.items()
        self.environment = {k: v for k, v in inherited if not k.startswith(("USHER_", "OTEL_"))}
        self.write_files({"log": b""} | (files or {}))
        self.write(policy)

    def write_files(self, files):
        """Each is renamed into place, so that a running gateway never reads half of it."""
        for name, content in files.items():
            (self.folder / "new").write_bytes(content)
            (self.folder / "new").replace(self.folder / name)

    def write(self, policy):
        """Takes a dictionary, or YAML text."""
        self.policy = policy
        if isinstance(policy, str):
            text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in self.own.items())
            text += policy
        else:
            text = json.dumps(self.own | policy, indent=2)
        self.write_files({self.file.name: text.encode()})

    def edit(self, **sections):
        self.write(self.policy | sections)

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

    def launch(self, arguments=("serve",), **variables):
        """Returns once it listens or has exited. Each launch begins a new log."""
        self.write_files({"log": b""})
        with self.log_file.open("a") as log:
            self.process = spawn(
                self.stack,
                [self.binary, *arguments],
                cwd=self.folder,
                env=self.environment | variables,
                stdout=log,
                stderr=log,
            )
        # The first start on a machine may download a model.
        self.wait_for(
            lambda: self.entries("listening") or self.process.has_exited(), "a start", 10 * PATIENCE
        )

    def start(self, arguments=("serve",), **variables):
        self.launch(arguments, **variables)
        if self.process.has_exited():
            raise AssertionError(f"usher did not start:\n{self.log}")
        [entry] = self.entries("listening")
        sections = self.own | (self.policy if isinstance(self.policy, dict) else {})
        self.url = url(sections, entry["address"])
        self.admin_url = url(sections.get("admin", {}), entry.get("admin"))
        return self

    def fail_to_start(self):
        """What it says when it must refuse to start."""
        self.launch()
        if not self.process.has_exited() or self.process.wait() != 1:
            raise AssertionError(f"usher did not refuse to start:\n{self.log}")
        return self.log

    def upgrade(self):
        """Returns the old process once the new one listens."""
        old, before = self.process, len(self.entries("listening"))
        old.send_signal(signal.SIGUSR2)
        [entry] = self.wait_for(lambda: self.entries("listening")[before:], "a new process")
        self.process = Process(self.stack, entry["pid"])
        return old

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        if self.process.wait():
            raise AssertionError(f"usher did not stop cleanly:\n{self.log}")

    def kill(self):
        if self.process:
            self.process.kill()

    @property
    def log(self):
        return self.log_file.read_text()

    def lines(self):
        """The log without a last line that is still being written."""
        return [line.decode() for line in self.log_file.read_bytes().split(b"\n")[:-1]]

    def entries(self, message=None):
        mark = f'"message":"{message}"' if message else ""
        return [json.loads(line) for line in self.lines() if line.startswith("{") and mark in line]

    def complaints(self):
        return [line for line in self.lines() if '"level":"INFO"' not in line]

    def tail(self):
        return "\n".join([line for line in self.lines() if '"status":200' not in line][-15:])

    def wait_for(self, read, what, seconds=PATIENCE):
        """As `eventually`, but a failure shows the end of the log."""
        try:
            return eventually(read, what, seconds)
        except AssertionError as error:
            error.add_note(self.tail())
            raise

    def wait_for_skills(self, skills, caller=None):
        """Cards and tool lists are read in the background, and again if a server starts slowly."""
        self.wait_for(lambda: self.models(caller) >= set(skills), skills, 4 * PATIENCE)

    def command(self, *arguments, **variables):
        return subprocess.run(
            [USHER, *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )

    def run(self, *arguments, **variables):
        """The output of a command that must succeed."""
        return expect(0, self.command(*arguments, **variables)).stdout

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def fail(self, *arguments, **variables):
        """All that a command says when it must fail."""
        done = expect(1, self.command(*arguments, **variables))
        return done.stdout + done.stderr

    def ledger(self, caller=None):
        """The store's rows, oldest first."""
        rows = self.run_json("usage", "calls", "--limit", "65535")["calls"]
        return [row for row in reversed(rows) if caller in (None, row["caller"])]

    def outcomes(self, caller):
        return [row["outcome"] for row in self.ledger(caller)]


def url(section, address):
    return f"{'https' if 'tls' in section else 'http'}://{address}"


def expect(status, done):
    if done.returncode != status:
        raise AssertionError(
            f"{done.args} ended with {done.returncode}: {done.stdout}{done.stderr}"
        )
    return done
