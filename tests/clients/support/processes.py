"""Starts the usher binary and its peers. Each stops when the given ExitStack closes."""

import json
import os
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path


def eventually(read, what, seconds=10):
    """Returns the first true value of `read()`."""
    deadline = time.monotonic() + seconds
    while not (value := read()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        time.sleep(0.03)
    return value


def start_peer(stack, command, folder):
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


class Gateway:
    def __init__(self, stack, **sections):
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        policy = {"version": 1, "listen": "127.0.0.1:0"} | sections
        Path(self.folder, "usher.yaml").write_text(json.dumps(policy))
        self.serve(stack, os.environ)

    def serve(self, stack, environment):
        command = [os.environ["USHER"], "serve"]
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stderr=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        stack.callback(process.terminate)

        self.log = []
        for line in process.stderr:
            self.log.append(line)
            if line.startswith("{") and (entry := json.loads(line))["message"] == "listening":
                self.url = f"http://{entry['address']}"
                break
        else:
            raise RuntimeError(f"usher did not start:\n{''.join(self.log)}")
        # A full pipe would block the gateway.
        drain = threading.Thread(target=self.log.extend, args=[process.stderr], daemon=True)
        drain.start()
        # Stopped before its pipe is closed, so that the thread ends first.
        stack.callback(drain.join, 10)
        stack.callback(process.terminate)

    def wait_for_skills(self, skills, key=None):
        """Cards and tool lists are read in the background."""
        headers = {"authorization": f"Bearer {key}"} if key else {}
        request = urllib.request.Request(f"{self.url}/v1/models", headers=headers)

        def listed():
            with urllib.request.urlopen(request, timeout=10) as reply:
                return {model["id"] for model in json.load(reply)["data"]} >= set(skills)

        try:
            eventually(listed, skills, seconds=30)
        except AssertionError as error:
            error.add_note("".join(self.log[-20:]))
            raise

    def calls(self):
        """The ledger's rows, oldest first."""
        command = [os.environ["USHER"], "usage", "calls", "--json", "--limit", "1000"]
        return json.loads(subprocess.check_output(command, cwd=self.folder))["calls"][::-1]
