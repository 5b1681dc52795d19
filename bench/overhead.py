#!/usr/bin/env python3
"""Measures the CPU that Usher spends on a request, beside nginx `proxy_pass` in the same run.

It needs Linux, `nginx` and `wrk`. All servers listen on free loopback ports.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import servers
from servers import Server

CONNECTIONS = 16
# wrk's own count of errors misses 3xx, so the script counts anything but a 200.
WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("request.json"):read("*a")
wrk.headers["Authorization"] = "Bearer %s"
wrk.headers["Content-Type"] = "application/json"
local threads = {}
failed = 0
function setup(thread) table.insert(threads, thread) end
function response(status) if status ~= 200 then failed = failed + 1 end end
function done(summary)
  local errors = summary.errors
  print(summary.requests, threads[1]:get("failed") + errors.read + errors.write + errors.timeout)
end
"""


@dataclass(frozen=True)
class Case:
    name: str
    request_bytes: int

    def request(self) -> str:
        filler = "The quick brown fox jumps over the lazy dog. " * (self.request_bytes // 45)
        message = {"role": "user", "content": f"{filler}I would like a refund."}
        return json.dumps({"model": "auto", "messages": [message]})


CASES = [
    Case("Rule-routed, 1 KB", 1000),
    Case("Rule-routed, 100 KB", 100_000),
]


def load(server: Server, folder: Path, seconds: int) -> tuple[int, float]:
    """The requests served, and the microseconds of the server's CPU that each took."""
    before = server.cpu_seconds()
    url = f"http://127.0.0.1:{server.port}/v1/chat/completions"
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", "wrk.lua", url]
    report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    requests, failed = map(int, report.stdout.splitlines()[-1].split())
    if failed:
        raise SystemExit(f"{server.name}: {failed} of {requests} replies were not 200")
    return requests, (server.settled_cpu_seconds() - before) / requests * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    options = parser.parse_args()
    binary = (options.usher or servers.build_usher()).resolve()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "wrk.lua").write_text(WRK_SCRIPT % servers.KEY)
        agent = stack.enter_context(servers.agent(folder))
        nginx = stack.enter_context(servers.nginx_proxy(folder, agent))
        usher = stack.enter_context(servers.usher(binary, folder, agent))

        served = 0
        print("| Case | nginx, µs | Usher, µs | Usher ÷ nginx | Range of the rounds |")
        print("|---|---|---|---|---|")
        for case in CASES:
            (folder / "request.json").write_text(case.request())
            rounds = []
            for _ in range(options.rounds):
                _, theirs = load(nginx, folder, options.seconds)
                requests, ours = load(usher, folder, options.seconds)
                served += requests
                rounds.append((theirs, ours, ours / theirs))
            theirs, ours, ratio = map(statistics.median, zip(*rounds, strict=True))
            ratios = [ratio for _, _, ratio in rounds]
            spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
            print(f"| {case.name} | {theirs:.0f} | {ours:.0f} | {ratio:.1f} | {spread} |")

        usage = subprocess.check_output([binary, "usage", "--json"], cwd=folder)
        recorded = json.loads(usage)["total"]["requests"]
        # wrk walks away from the requests that are in flight when its time is up.
        if not 0 <= recorded - served <= CONNECTIONS * options.rounds * len(CASES):
            raise SystemExit(f"Usher served {served} requests, but its ledger has {recorded}")
        print(f"\nEvery reply was a 200. Usher served {served}, and its ledger has {recorded}.")


if __name__ == "__main__":
    main()
