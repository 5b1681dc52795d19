#!/usr/bin/env python3
"""Measures what a routing decision costs at 50,000 triggers, beside its cost at 1,500.

The small policy is clinc150. The large one adds skills made by joining the starts and ends of
other sets' triggers, so the same cases can also show how much accuracy survives.
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

import servers
from accuracy import Json, read, write_policy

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    options = parser.parse_args()
    usher = (options.usher or servers.build_usher()).resolve()
    skills = read(options.data / "clinc150/skills.jsonl")
    cases = [case for case in read(options.data / "clinc150/test.jsonl") if case["skill"]]
    cases = random.Random(0).sample(cases, CASES)

    print(
        "| Triggers | CPU a decision, ms | Ratio | Top-1 | Right | Start when cached, s | Peak MB |"
    )
    print("|---|---|---|---|---|---|---|")
    costs = []
    for policy in [skills, skills + filler_skills(options.data, TRIGGERS // 10 - len(skills))]:
        with tempfile.TemporaryDirectory() as name:
            write_policy(Path(name), policy, {})
            cost, decisions = route(usher, Path(name), cases)
            started = time.monotonic()
            subprocess.run([usher, "route", "hello"], cwd=name, check=True, capture_output=True)
            start = time.monotonic() - started
        costs.append(cost)
        pairs = list(zip(decisions, cases, strict=True))
        top1 = sum(d["candidates"][0]["skill"] == case["skill"] for d, case in pairs) / CASES
        right = sum(d["skill"] == case["skill"] for d, case in pairs) / CASES
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
        print(
            f"| {10 * len(policy):,} | {1000 * cost:.1f} | {cost / costs[0]:.2f} "
            f"| {100 * top1:.1f} | {100 * right:.1f} | {start:.1f} | {peak} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
