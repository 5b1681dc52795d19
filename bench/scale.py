#!/usr/bin/env python3
"""Measures a start and a routing decision at 50,000 triggers, beside those at 1,500.

The small policy is clinc150. The large one adds skills made by joining the starts and ends of
other sets' triggers, so the same cases can also show how much accuracy survives.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from subprocess import PIPE

import servers
from accuracy import Json, read, write_policy
from load import chat, rule_text, send

TRIGGERS = 50_000
CASES = 1500


def filler_skills(data: Path, count: int) -> list[Json]:
    sources = [
        s["triggers"] for name in ["banking77", "sgd"] for s in read(data / name / "skills.jsonl")
    ]
    topics = [s["description"].split() for s in read(data / "toole/skills.jsonl")]
    draw = random.Random(0)
    skills = []
    for number in range(count):
        source, topic = draw.choice(sources), draw.choice(topics)
        words = " ".join(draw.sample(topic, min(4, len(topic))))
        triggers = [f"{' '.join(text.split()[:5])} {words}" for text in draw.sample(source, 10)]
        skills.append({"agent": f"filler{number % 50}", "skill": str(number), "triggers": triggers})
    return skills


def route(usher: Path, folder: Path, cases: list[Json]) -> tuple[float, list[Json]]:
    """The CPU seconds of each decision, not counting the start, and the decisions."""
    command: list[str | Path] = [usher, "route", "--jsonl"]
    with subprocess.Popen(command, cwd=folder, stdin=PIPE, stdout=PIPE, text=True) as process:
        assert process.stdin and process.stdout
        server, decisions, before = servers.Server("usher", 0, process.pid), [], 0.0
        for index, case in enumerate([{"text": "warm up"}, *cases]):
            print(json.dumps({"text": case["text"]}), file=process.stdin, flush=True)
            decisions.append(json.loads(process.stdout.readline()))
            if index == 0:
                before = server.cpu_seconds()
        return (server.cpu_seconds() - before) / len(cases), decisions[1:]


def is_ready(usher: servers.Server) -> bool:
    with closing(HTTPConnection("127.0.0.1", usher.port)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200


def start(binary: Path, folder: Path, skills: list[Json]) -> tuple[float, float, int]:
    """The seconds until a rule is served and until it is ready, and its peak memory."""
    with servers.agent(folder) as agent:
        policy = servers.add_skills(servers.policy(agent), agent, skills)
        began = time.monotonic()
        with servers.usher(binary, folder, policy) as usher:
            send(usher, [chat(rule_text(0))], connections=1, seconds=0.01).only("200")
            serving = time.monotonic() - began
            while not is_ready(usher):
                time.sleep(0.05)
            return serving, time.monotonic() - began, usher.peak_resident_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid")
    options = parser.parse_args()
    usher = (options.usher or servers.build_usher()).resolve()
    skills = read(options.data / "clinc150/skills.jsonl")
    cases = [
        case for case in read(options.data / f"clinc150/{options.split}.jsonl") if case["skill"]
    ]
    cases = random.Random(0).sample(cases, CASES)

    columns = ["Triggers", "CPU a decision, ms", "Ratio", "Top-1, %", "Right, %"]
    columns += ["First start: rules served, s", "Ready, s", "Ready when cached, s", "Peak MB"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    costs = []
    for policy in [skills, skills + filler_skills(options.data, TRIGGERS // 10 - len(skills))]:
        with tempfile.TemporaryDirectory(dir=servers.TARGET) as name:
            serving, ready, first_peak = start(usher, Path(name), policy)
            _, cached, peak = start(usher, Path(name), policy)
            write_policy(Path(name), policy, {})
            cost, decisions = route(usher, Path(name), cases)
        costs.append(cost)
        pairs = list(zip(decisions, cases, strict=True))
        top1 = sum(d["candidates"][0]["skill"] == case["skill"] for d, case in pairs) / CASES
        right = sum(d["skill"] == case["skill"] for d, case in pairs) / CASES
        print(
            f"| {10 * len(policy):,} | {1000 * cost:.1f} | {cost / costs[0]:.2f} "
            f"| {100 * top1:.1f} | {100 * right:.1f} | {serving:.1f} | {ready:.1f} "
            f"| {cached:.1f} | {max(first_peak, peak) / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
