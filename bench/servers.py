"""Starts the servers that the benchmarks compare, and reads their CPU time and memory."""

import json
import os
import re
import resource
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BENCH = Path(__file__).resolve().parent
TARGET = BENCH.parent / os.environ.get("CARGO_TARGET_DIR", "target")
RIG = Path(os.environ.get("RIG", TARGET / "dist/rig")).resolve()
PEERS = TARGET / "bench"
KEY = "bench-key-0123456789"
ADMIN_KEY = "bench-admin-key-0123456789"
# Every limit is on, and none is ever reached.
LIMITS = {
    "rate": {"requests": "1000000/s", "tokens": "4000000000/s", "concurrent": 10000},
    "budget": {"usd": 1_000_000, "tokens": 10**13, "per": "month"},
}
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1000; }}
http {{
    access_log off;
    keepalive_requests 100000000;
    client_body_buffer_size 1m;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    upstream agent {{ server 127.0.0.1:{agent}; keepalive 64; keepalive_requests 100000000; }}
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    server {{
        listen 127.0.0.1:{port};
        location /whole/ {{ proxy_pass http://agent/quick/; }}
        location /stream/ {{ proxy_pass http://agent/quick/; proxy_buffering off; }}
    }}
}}
"""


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        """User and system time of all threads, including those that have ended."""
        # This is how Linux numbers the CPU clock of a process.
        return time.clock_gettime((~self.pid << 3) | 2)

    def settled_cpu_seconds(self) -> float:
        """Waits for work that trails the replies, such as the ledger's, so that it counts too."""
        time.sleep(0.5)
        return self.cpu_seconds()

    def resident_bytes(self) -> int:
        return self.status_bytes("VmRSS")

    def peak_resident_bytes(self) -> int:
        return self.status_bytes("VmHWM")

    def status_bytes(self, name: str) -> int:
        [kilobytes] = re.findall(rf"{name}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return 1024 * int(kilobytes)


def build_usher() -> Path:
    """It builds the rig too."""
    command = ["cargo", "build", "--profile=dist", "--workspace", "--quiet"]
    subprocess.run(command, cwd=BENCH.parent, check=True)
    return TARGET / "dist/usher"


def allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(
    name: str, command: Sequence[str | Path], folder: Path, port: int, **variables: str
) -> Iterator[Server]:
    log, environment = folder / f"{name}.log", os.environ | variables
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.005)
            else:
                raise SystemExit(f"{name} did not start:\n{log.read_text()}")
            yield Server(name, port, process.pid)
        finally:
            process.terminate()


def agent(folder: Path, *options: str) -> AbstractContextManager[Server]:
    port = free_port()
    return running("agent", [RIG, "agent", f"--port={port}", *options], folder, port)


def agent_url(agent: Server, manner: str = "quick") -> str:
    return f"http://127.0.0.1:{agent.port}/{manner}"


def nginx(folder: Path, agent: Server) -> AbstractContextManager[Server]:
    """Forwarding alone: one process, pooled connections, no log."""
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, agent=agent.port))
    return running(
        "nginx", ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, port
    )


def portkey(folder: Path) -> AbstractContextManager[Server]:
    """Forwarding alone. Each request names the agent in its headers."""
    port, program = free_port(), PEERS / "node_modules/@portkey-ai/gateway/build/start-server.js"
    preload = f"--require={BENCH / 'peers/loopback.cjs'}"
    command = ["node", preload, str(program), f"--port={port}", "--headless"]
    return running("Portkey", command, folder, port, NODE_ENV="production")


def litellm(folder: Path, agent: Server) -> AbstractContextManager[Server]:
    """It checks a key and forwards. Its budgets and its ledger need PostgreSQL, and are off."""
    port, model = (
        free_port(),
        {"model": "openai/bench", "api_base": agent_url(agent), "api_key": "none"},
    )
    config = {
        "model_list": [{"model_name": "auto", "litellm_params": model}],
        "general_settings": {"master_key": f"sk-{KEY}"},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [
        str(PEERS / "litellm/bin/litellm"),
        "--config=litellm.yaml",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    offline = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return running("LiteLLM", command, folder, port, LITELLM_LOG="ERROR", **offline)


def smg(folder: Path, agent: Server) -> AbstractContextManager[Server]:
    """Shepherd Model Gateway, compiled from Rust. It parses each request, and forwards it."""
    port = free_port()
    command = [str(PEERS / "smg/bin/smg"), "launch", "--host=127.0.0.1", f"--port={port}"]
    command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
    command += ["--backend=openai", f"--worker-urls={agent_url(agent)}", "--log-level=error"]
    command += ["--policy=round_robin"]
    command += ["--disable-health-check", "--disable-tokenizer-autoload"]
    return running("SMG", command, folder, port)


def agent_section(agent: Server, manner: str = "quick", **keys: object) -> Json:
    price = {"input_per_million": 2.5, "output_per_million": 10}
    return {"openai": {"url": agent_url(agent, manner), "model": "bench"}, "price": price} | keys


def policy(agent: Server) -> Json:
    """A key, three rate limits, two budgets and a rule."""
    return {
        "version": 1,
        "callers": {"bench": {"key": KEY, "team": "shop"} | LIMITS},
        "teams": {"shop": {"budget": {"usd": 1_000_000, "per": "day"}}},
        "agents": {"billing": agent_section(agent)},
        "routing": {"rules": [{"name": "refunds", "keywords": ["refund"], "to": "billing"}]},
    }


def add_skills(policy: Json, agent: Server, skills: list[Json]) -> Json:
    for skill in skills:
        section = policy["agents"].setdefault(skill["agent"], agent_section(agent, skills={}))
        section["skills"][skill["skill"]] = {"triggers": skill["triggers"]}
    return policy


def usher(
    binary: Path, folder: Path, policy: Json, admin_port: int = 0, threads: int | None = None
) -> AbstractContextManager[Server]:
    """With the ledger, the list of requests, metrics and the log all on."""
    port, admin = free_port(), {"listen": f"127.0.0.1:{admin_port}", "key": ADMIN_KEY}
    folder.mkdir(exist_ok=True)
    (folder / "usher.yaml").write_text(
        json.dumps(policy | {"listen": f"127.0.0.1:{port}", "admin": admin})
    )
    options = [f"--threads={threads}"] if threads else []
    return running("Usher", [str(binary), "serve", *options], folder, port)


def recorded_requests(binary: Path, folder: Path) -> int:
    report = subprocess.check_output([binary, "usage", "--json"], cwd=folder)
    return int(json.loads(report)["total"]["requests"])
