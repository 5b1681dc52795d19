"""A reader's shell, in a folder that stands for the checkout, with free ports for the manual's."""

import os
import re
import shlex
import socket
from pathlib import Path

from harness.gateway import USHER
from harness.processes import reserve_port, spawn, temporary_folder
from harness.waiting import PATIENCE, eventually
from pages import ROOT

GATEWAY, ADMIN, FIRST_AGENT = 8080, 8081, 9001
# With these, the other ports that the manual's commands and policies name.
PORTS = (GATEWAY, ADMIN, FIRST_AGENT, 4000, 9002, 9004)
# The first run on a machine downloads a model.
DOWNLOAD = 10 * PATIENCE


class Terminal:
    def __init__(self, stack):
        self.ports = {port: reserve_port(stack) for port in PORTS}
        self.scratch = temporary_folder(stack)
        self.folder = temporary_folder(stack)
        (self.folder / "examples").symlink_to(ROOT / "examples")
        self.commands_run = 0

        # Nothing is built here. `.ci/run` does that, and runs the tests that the README names.
        self.stand_ins = {
            "cargo install --locked --path gateway": shlex.join(
                ["ln", "-s", USHER, str(self.scratch / "usher")]
            ),
            "cargo run -- demo": shlex.join([USHER, "demo", "--port", "0"]),
        }
        inherited = os.environ.items()
        environment = {k: v for k, v in inherited if not k.startswith(("USHER_", "OTEL_"))} | {
            "PATH": f"{self.scratch}:{os.environ['PATH']}",
            "TMPDIR": str(self.scratch),
            "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', '')}",
        }
        reading, writing = os.pipe()
        self.keyboard = stack.enter_context(open(writing, "w", buffering=1))  # noqa: SIM115
        spawn(stack, ["bash"], stdin=reading, cwd=self.folder, env=environment)
        os.close(reading)

    @property
    def policy(self):
        return self.folder / "usher.yaml"

    def with_free_ports(self, text):
        pattern = rf"(?<=[: ])({'|'.join(map(str, self.ports))})\b"
        return re.sub(pattern, lambda port: str(self.ports[int(port[0])]), text)

    def start(self, commands):
        """Returns the file of their output, to which any that go on in the background still add."""
        for shown, stand_in in self.stand_ins.items():
            commands = commands.replace(shown, stand_in)
        if re.search(r"^cargo\b", commands, re.MULTILINE):
            raise AssertionError(f"Terminal has no stand-in for Cargo in:\n{commands}")
        self.commands_run += 1
        script, output, failures, end = (
            self.scratch / f"{self.commands_run}.{kind}" for kind in ("sh", "out", "failed", "end")
        )
        quoted = {path: shlex.quote(str(path)) for path in (script, output, failures, end)}
        script.write_text(self.with_free_ports(commands))
        self.keyboard.write(
            f'set -o pipefail; trap "echo \\$BASH_COMMAND >>{quoted[failures]}" ERR\n'
            f". {quoted[script]} </dev/null >{quoted[output]} 2>&1\n"
            f"trap - ERR; pwd >{quoted[end]}\n"
        )
        folder = eventually(lambda: end.exists() and end.read_text(), commands, DOWNLOAD)
        if failures.exists():
            raise AssertionError(f"failed: {failures.read_text()}{output.read_text()}")

        self.folder = Path(folder.removesuffix("\n"))
        if self.policy.exists():
            written = self.policy.read_text()
            if (moved := self.with_free_ports(written)) != written:
                self.policy.write_text(moved)
        return output

    def run(self, commands):
        """The output of commands that must all succeed."""
        return self.start(commands).read_text()

    def wait_for_port(self, port):
        def is_open():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.ports[port])) == 0

        eventually(is_open, f"a server in place of port {port}", DOWNLOAD)
