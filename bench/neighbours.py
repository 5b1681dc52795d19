#!/usr/bin/env python3
"""Puts one well-behaved caller beside each kind of heavy one, in turn, and then sends each large
request at two sizes. The limits are the defaults of a container with 1 GiB, and nobody has a rate.
"""

import argparse
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import protocols
import servers
from load import send, sending
from protocols import a2a, conversation, on_every_frontend, post, tool_call
from servers import Json, Server
from table import duration

MIB = 1 << 20
MAX_BUFFERED = 160 * MIB
MAX_CONNECTIONS = 2560
# As docs/reference/isolation.md states it.
BOUND = 384 * MIB + 2 * MAX_BUFFERED + MAX_CONNECTIONS * (64 << 10)
POLITE_KEY = "polite-key-0123456789"
SECONDS = 4
Gateway = Callable[[], AbstractContextManager[Server]]
Heavy = Callable[[Server], AbstractContextManager[object]]


def text(size: int) -> str:
    return "word " * (size // 5)


def rows(number: int) -> Json:
    return {"rows": [{"a": 1}] * number}


def background(size: int) -> Json:
    return post(
        "/v1/chat/completions", conversation(text(size) + "{n}", "billing"), prefer="respond-async"
    )


@contextmanager
def stalling(usher: Server, connections: int, sent: bytes) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(connections):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", usher.port)))
            with suppress(OSError):
                stalled.sendall(sent)
        yield


def flood(connections: int, *requests: Json) -> Heavy:
    return partial(sending, requests=requests, connections=connections, seconds=SECONDS + 1)


def heavy_callers() -> Iterator[tuple[str, Heavy]]:
    head = f"POST /mcp HTTP/1.1\r\nhost: usher\r\nx-api-key: {servers.KEY}\r\n"
    upload = f"{head}content-length: {32 * MIB}\r\n\r\n".encode() + b" " * (32 * MIB - 1)
    yield "16 uploads of 32 MiB that stall", partial(stalling, connections=16, sent=upload)
    yield "5,000 silent connections", partial(stalling, connections=5000, sent=b"")
    yield (
        "2,000 connections without pause, on every frontend",
        flood(2000, *on_every_frontend("hi").values()),
    )
    for name, request in on_every_frontend(text(10 * MIB)).items():
        yield f"16 bodies of 10 MiB at once: {name}", flood(16, request)
    yield (
        "16 bodies of 30 MiB at once: A2A and MCP",
        flood(16, a2a({"text": text(30 * MIB)}), tool_call({"text": text(30 * MIB)})),
    )
    yield "40 A2A messages of 30,000 objects", flood(40, a2a({"data": rows(30_000)}))
    yield "16 tool results of 50,000 rows", flood(16, tool_call({"rows": 50_000}))
    fractions = tool_call({"rows": 50_000, "has_fractions": True})
    yield "16 tool results of 50,000 rows with fractions", flood(16, fractions)
    yield "16 tool results of 24 MB of rows", flood(16, tool_call({"rows": 3_000_000}))
    yield "Background requests of 10 MiB", flood(16, background(10 * MIB))


def beside_heavy_callers(gateway: Gateway, pattern: str) -> bool:
    requests = list(on_every_frontend("hello", POLITE_KEY).values())
    print("| The heavy caller | The other is served | Its p99 alone | Beside | Peak MiB | Missed |")
    print("|---|---|---|---|---|---|")
    has_missed = False
    for name, heavy in heavy_callers():
        if pattern not in name:
            continue
        with gateway() as usher:
            send(usher, requests, connections=1, seconds=0.3).only("200")
            alone = send(usher, requests, rate=100, seconds=1).only("200").replies["200"]["p99_us"]
            with heavy(usher):
                time.sleep(0.5)
                polite = send(usher, requests, rate=100, seconds=SECONDS)
            peak = usher.peak_resident_bytes()
        beside = polite.replies.get("200", {}).get("p99_us", 0)
        misses = {
            "served": polite.count("200") < polite.count(),
            "p99": beside > max(5 * alone, 20_000),
            "memory": peak > BOUND,
        }
        has_missed |= any(misses.values())
        served = f"{polite.count('200')} of {polite.count()}"
        missed = ", ".join(target for target, is_missed in misses.items() if is_missed)
        cells = [name, served, duration(alone), duration(beside), f"{peak / MIB:.0f}", missed]
        print(f"| {' | '.join(cells)} |", flush=True)
    return not has_missed


def large_requests(scale: int) -> dict[str, Json]:
    texts = on_every_frontend(text(scale * MIB))
    return {f"1 MiB of text: {name}": request for name, request in texts.items()} | {
        "1 MiB of text: in the background": background(scale * MIB),
        "3,000 objects: A2A": a2a({"data": rows(3000 * scale)}),
        "3,000 objects: MCP": tool_call({"data": rows(3000 * scale)}),
        "A tool result of 5,000 rows": tool_call({"rows": 5000 * scale}),
    }


def cost_of(gateway: Gateway, request: Json) -> tuple[float, int]:
    """The CPU seconds of one request, and how far it raises the peak of memory."""
    with gateway() as usher:
        send(usher, list(on_every_frontend("hello").values()), connections=1, seconds=0.2)
        memory, cpu = usher.resident_bytes(), usher.cpu_seconds()
        send(usher, [request], connections=1, rate=0.01, seconds=1).only("200", "202")
        return usher.settled_cpu_seconds() - cpu, usher.peak_resident_bytes() - memory


def at_ten_times_the_size(gateway: Gateway) -> None:
    print("\n| One request | CPU | At ten times | Ratio | MiB | At ten times |")
    print("|---|---|---|---|---|---|")
    tenfold = large_requests(10)
    for name, request in large_requests(1).items():
        cpu, memory = cost_of(gateway, request)
        more_cpu, more_memory = cost_of(gateway, tenfold[name])
        cells = [name, duration(cpu * 1e6), duration(more_cpu * 1e6), f"{more_cpu / cpu:.1f}"]
        print(f"| {' | '.join(cells)} | {memory / MIB:.0f} | {more_memory / MIB:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    parser.add_argument("--only", default="", help="run only the heavy callers whose name has this")
    options = parser.parse_args()
    binary = (options.usher or servers.build_usher()).resolve()
    servers.allow_many_connections()
    with (
        tempfile.TemporaryDirectory(dir=servers.TARGET) as name,
        servers.agent(Path(name)) as agent,
    ):
        folders = (Path(name, str(number)) for number in count())

        def gateway() -> AbstractContextManager[Server]:
            folder = next(folders)
            policy = {
                "version": 1,
                "callers": {"heavy": {"key": servers.KEY}, "polite": {"key": POLITE_KEY}},
                "agents": {"billing": servers.agent_section(agent)}
                | protocols.agents(agent, folder),
                "limits": {
                    "max_buffered": f"{MAX_BUFFERED // MIB}MiB",
                    "max_connections": MAX_CONNECTIONS,
                },
            }
            return servers.usher(binary, folder, policy)

        has_met = beside_heavy_callers(gateway, options.only)
        if not options.only:
            at_ten_times_the_size(gateway)
    raise SystemExit(0 if has_met else "A target was missed.")


if __name__ == "__main__":
    main()
