"""Requests, and the rig that sends them."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from servers import KEY, RIG, Json, Server

PARAGRAPH = (
    'The quick brown fox jumps over the "lazy" dog. '
    + 4 * "Then it goes home, and sleeps until the morning. "
    + "\n"
)


def rule_text(size: int) -> str:
    """Its keyword comes last, so that all of it is searched."""
    return f"{PARAGRAPH * (size // len(PARAGRAPH))}I would like a refund."


def chat(text: str, key: str = KEY, **fields: object) -> Json:
    body = {"model": "auto", "messages": [{"role": "user", "content": text}]} | fields
    headers = {"authorization": f"Bearer {key}"}
    encoded = json.dumps(body, ensure_ascii=False)
    return {"path": "/v1/chat/completions", "headers": headers, "body": encoded}


@dataclass
class Result:
    """Each summary has `count`, `p50_us` and `p99_us`."""

    replies: dict[str, dict[str, int]] = field(default_factory=dict)
    events: dict[str, int] = field(default_factory=dict)

    def count(self, *statuses: str) -> int:
        chosen = statuses or self.replies
        return sum(self.replies[status]["count"] for status in chosen if status in self.replies)

    def only(self, *statuses: str) -> "Result":
        if set(self.replies) - set(statuses) or not self.replies:
            raise SystemExit(f"expected only {statuses}, but got {self.replies}")
        return self


@contextmanager
def sending(server: Server, requests: Sequence[Json], **options: object) -> Iterator[Result]:
    """The result is filled in when the block ends. `options` are those of `rig load`."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(json.dumps(request) + "\n" for request in requests)
        file.flush()
        flags = [f"--{name}={value}" for name, value in options.items()]
        command: list[str | Path] = [
            RIG,
            "load",
            f"--port={server.port}",
            f"--requests={file.name}",
        ]
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE) as process:
            try:
                yield (result := Result())
                vars(result).update(json.loads(process.communicate()[0]))
            finally:
                process.kill()


def send(server: Server, requests: Sequence[Json], **options: object) -> Result:
    with sending(server, requests, **options) as result:
        return result


@dataclass
class Trial:
    """One load on one server, which is run again and again."""

    server: Server
    requests: Sequence[Json]
    connections: int = 16
    results: list[Result] = field(default_factory=list)

    def cpu_us(self, seconds: float) -> float:
        """The server's CPU for each request."""
        before = self.server.cpu_seconds()
        result = send(self.server, self.requests, seconds=seconds, connections=self.connections)
        self.results.append(result.only("200"))
        return (self.server.settled_cpu_seconds() - before) / result.count() * 1e6

    def served(self) -> int:
        return sum(result.count() for result in self.results)


def interleave(rounds: int, *measures: Callable[[], float]) -> list[list[float]]:
    """Each measure's figures, taken in turns after a round to warm up."""
    figures = [[measure() for measure in measures] for _ in range(1 + rounds)]
    return [list(column) for column in zip(*figures[1:], strict=True)]


def median_ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
