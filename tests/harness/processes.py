"""Processes, and their folders and ports. Each ends when the given ExitStack closes."""

import atexit
import os
import select
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from .waiting import eventually

# For what lasts as long as the tests do.
WHOLE_RUN = ExitStack()
atexit.register(WHOLE_RUN.close)


def temporary_folder(stack):
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="usher-tests-")))


def reserve_port(stack):
    """A port that a server can take, leave and take again, and that nothing else is given."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Process:
    """Held by a pidfd, since after an upgrade a gateway is no child of the test's."""

    def __init__(self, stack, pid):
        self.pid, self.handle = pid, os.pidfd_open(pid)
        stack.callback(os.close, self.handle)
        stack.callback(self.kill)

    def send_signal(self, number):
        signal.pidfd_send_signal(self.handle, number)

    def has_exited(self):
        return bool(select.select([self.handle], [], [], 0)[0])

    def wait(self):
        """Returns the status as Popen would, or None if the process is not the test's child."""
        eventually(self.has_exited, f"process {self.pid} to exit")
        with suppress(ChildProcessError):
            # It is not reaped, so its group's id cannot go to another process.
            end = os.waitid(os.P_PIDFD, self.handle, os.WEXITED | os.WNOWAIT)
            return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def kill(self):
        with suppress(ProcessLookupError):
            self.send_signal(signal.SIGKILL)
        self.wait()


def spawn(stack, command, **options):
    """Starts a process in a group of its own, so that whatever it starts ends with it."""
    child = stack.enter_context(subprocess.Popen(command, process_group=0, **options))
    stack.callback(os.killpg, child.pid, signal.SIGKILL)
    return Process(stack, child.pid)


def start_peer(stack, command, folder=None):
    """Returns a function that waits for the peer's URL, so that several can start at once."""
    environment = os.environ | {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )
    stack.enter_context(process)
    stack.callback(process.kill)

    def url():
        if line := process.stdout.readline():
            return line.strip()
        raise RuntimeError(f"{command} did not start")

    return url
