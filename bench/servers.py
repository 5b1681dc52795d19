"""Starts the servers that the benchmarks compare, and reads their CPU time."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
KEY = "bench-key-0123456789"
ADMIN_KEY = "bench-admin-key-0123456789"
COMPLETION = {
    "id": "chatcmpl-bench",
    "object": "chat.completion",
    "created": 1,
    "model": "bench",
    "choices": [
        {
            "index": 0,
            "message": {"role": "assistant", "content": "Your refund is on its way. " * 10},
            "finish_reason": "stop",
        }
    ],
    "usage": {"prompt_tokens": 240, "completion_tokens": 70, "total_tokens": 310},
}
NGINX_CONFIG = """
daemon off;
master_process off;
pid {name}.pid;
events {{ worker_connections 1000; }}
http {{
    access_log off;
    keepalive_requests 100000000;
    client_body_buffer_size 1m;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    {upstream}
    server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
}}
"""


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        """User and system time of all threads, including those that have ended."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def settled_cpu_seconds(self) -> float:
        """Waits for work that trails the replies, such as the ledger's, so that it counts too."""
        time.sleep(0.6)
        return self.cpu_seconds()


def build_usher() -> Path:
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release/usher"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(name: str, command: list[str], folder: Path, port: int) -> Iterator[Server]:
    log = folder / f"{name}.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.01)
            else:
                raise SystemExit(f"{name} did not start:\n{log.read_text()}")
            yield Server(name, port, process.pid)
        finally:
            process.terminate()


def nginx(name: str, folder: Path, upstream: str, location: str) -> AbstractContextManager[Server]:
    port = free_port()
    config = NGINX_CONFIG.format(name=name, port=port, upstream=upstream, location=location)
    (folder / f"{name}.conf").write_text(config)
    command = ["nginx", "-p", str(folder), "-c", f"{name}.conf", "-e", "stderr"]
    return running(name, command, folder, port)


def agent(folder: Path) -> AbstractContextManager[Server]:
    reply = f"default_type application/json; return 200 '{json.dumps(COMPLETION)}';"
    return nginx("agent", folder, "", reply)


def nginx_proxy(folder: Path, agent: Server) -> AbstractContextManager[Server]:
    """Forwarding alone: one process, pooled connections, no log."""
    pool = "keepalive 64; keepalive_requests 100000000;"
    upstream = f"upstream agent {{ server 127.0.0.1:{agent.port}; {pool} }}"
    location = 'proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection "";'
    return nginx("nginx", folder, upstream, location)


def usher(
    binary: Path, folder: Path, agent: Server, admin_port: int = 0
) -> AbstractContextManager[Server]:
    """One I/O thread, with a key, three rate limits, two budgets, the ledger, metrics and logs."""
    port = free_port()
    policy = {
        "version": 1,
        "listen": f"127.0.0.1:{port}",
        "admin": {"listen": f"127.0.0.1:{admin_port}", "key": ADMIN_KEY},
        "callers": {
            "bench": {
                "key": KEY,
                "team": "shop",
                "rate": {"requests": "1000000/s", "tokens": "4000000000/s", "concurrent": 1000},
                "budget": {"usd": 1_000_000, "tokens": 10**13, "per": "month"},
            }
        },
        "teams": {"shop": {"budget": {"usd": 1_000_000, "per": "day"}}},
        "agents": {
            "billing": {
                "openai": {"url": f"http://127.0.0.1:{agent.port}/v1", "model": "bench"},
                "price": {"input_per_million": 2.5, "output_per_million": 10},
            }
        },
        "routing": {"rules": [{"name": "refunds", "keywords": ["refund"], "to": "billing"}]},
    }
    (folder / "usher.yaml").write_text(json.dumps(policy))
    return running("usher", [str(binary), "serve", "--threads", "1"], folder, port)
