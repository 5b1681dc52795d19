"""What every case of a run shares."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import servers
from accuracy import read
from load import Trial, interleave
from servers import Json, Server


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="the routing data, as docs/reference/accuracy.md describes"
    )
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    return parser


@dataclass
class Setting:
    binary: Path
    data: Path
    folder: Path
    agent: Server
    split: str = "test"
    rounds: int = 5
    seconds: float = 2
    earlier: Path | None = None

    def skills(self) -> list[Json]:
        return read(self.data / "clinc150/skills.jsonl")

    def cases(self) -> list[Json]:
        return read(self.data / f"clinc150/{self.split}.jsonl")

    def semantic_policy(self) -> Json:
        """The usual one, and clinc150's 1,500 triggers. What fits none of them falls back."""
        policy = servers.add_skills(servers.policy(self.agent), self.agent, self.skills())
        policy["routing"]["fallback"] = "billing"
        return policy

    def compare(self, *trials: Trial) -> list[list[float]]:
        return interleave(self.rounds, *(partial(each.cpu_us, self.seconds) for each in trials))

    def check_ledger(self, folder: Path, served: int) -> None:
        if (recorded := servers.recorded_requests(self.binary, folder)) != served:
            raise SystemExit(f"Usher served {served} requests, but its ledger has {recorded}")


@contextmanager
def prepared(options: argparse.Namespace, *agent_options: str) -> Iterator[Setting]:
    binary = (options.usher or servers.build_usher()).resolve()
    servers.allow_many_connections()
    # Not in the system's folder for these, which may be in memory and so flatter the ledger.
    with (
        tempfile.TemporaryDirectory(dir=servers.TARGET) as name,
        servers.agent(Path(name), *agent_options) as agent,
    ):
        yield Setting(binary, options.data.resolve(), Path(name), agent)
