#!/usr/bin/env python3
"""Measures verdicts, the judge and compound requests, as docs/reference/accuracy.md describes."""

import argparse
import json
import random
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import mean, median

import servers
from accuracy import Json, evaluate, print_row, read, write_policy
from scale import route

DRAWS = 5
TIMED_VERDICTS = 10_000
TIMED_CASES = 500


@dataclass(frozen=True)
class Setting:
    usher: Path
    data: Path
    split: str
    root: Path

    def cases(self, name: str) -> tuple[list[Json], list[Json]]:
        """Those to teach from, and those to judge on. To tune, `valid` is cut in two."""
        valid = read(self.data / name / "valid.jsonl")
        random.Random(0).shuffle(valid)
        if self.split == "valid":
            return valid[::2], valid[1::2]
        return valid, read(self.data / name / "test.jsonl")

    def untaught(self, name: str) -> Path:
        """A folder with the set's policy. Only its cache of vectors is left from before."""
        folder = self.root / name
        folder.mkdir(exist_ok=True)
        for stale in [*folder.glob("usher.db"), *folder.glob("usher.db-*")]:
            stale.unlink()
        write_policy(folder, read(self.data / name / "skills.jsonl"), {})
        return folder

    def taught(self, name: str, verdicts: list[Json]) -> Path:
        folder = self.untaught(name)
        if verdicts:
            report = json.loads(self.run(folder, ["learn", "/dev/stdin", "--json"], verdicts))
            if report["causes"]:
                print(f"{name}: {report['held_back']} held back: {report['causes']}")
        return folder

    def run(self, folder: Path, arguments: list[str], cases: list[Json]) -> str:
        lines = "".join(json.dumps(case) + "\n" for case in cases)
        command: list[str | Path] = [self.usher, *arguments]
        return subprocess.check_output(command, cwd=folder, input=lines, text=True)


def with_mistakes(cases: list[Json]) -> list[Json]:
    """One in ten gets another label, at random."""
    draw = random.Random(1)
    labels = sorted({case["skill"] for case in cases}, key=str)
    return [
        case | {"skill": draw.choice([label for label in labels if label != case["skill"]])}
        if number % 10 == 0
        else case
        for number, case in enumerate(cases)
    ]


def verdicts(setting: Setting) -> None:
    print("| Set | Verdicts | Top-1 | Right | Wrong | Refused |\n|---|---|---|---|---|---|")
    for name in ["toole", "banking77", "clinc150"]:
        lessons, cases = setting.cases(name)
        for label, given in [
            ("None", []),
            ("All", lessons),
            ("A tenth wrong", with_mistakes(lessons)),
        ]:
            print_row(
                name, label, rates=evaluate(setting.usher, setting.taught(name, given), cases)
            )


def lookalikes(setting: Setting) -> None:
    lessons, cases = setting.cases("lookalikes")
    draws = [random.Random(seed).sample(lessons, 100) for seed in range(DRAWS)]
    print("| Verdicts | Correct | Of the draws |\n|---|---|---|")
    trials: dict[str, list[list[Json]]] = {
        "None": [[]],
        "100": draws,
        "A tenth wrong": [with_mistakes(draw) for draw in draws],
    }
    for label, given in trials.items():
        folders = (setting.taught("lookalikes", draw) for draw in given)
        rates = [evaluate(setting.usher, folder, cases)["correct"] for folder in folders]
        print(f"| {label} | {mean(rates):.1f} | {min(rates):.1f} to {max(rates):.1f} |", flush=True)


@contextmanager
def judge_that_knows(cases: list[Json]) -> Iterator[str]:
    """A scripted judge, which picks a case's own skill if that is among its options."""
    labels = {case["text"]: case["skill"] for case in cases}

    class Judge(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            options, text = (message["content"] for message in request["messages"])
            numbers = {skill: n for n, skill in re.findall(r"^(\d+)\. [^/]+/(.+?):", options, re.M)}
            message = {"role": "assistant", "content": numbers.get(labels[text], "none")}
            reply = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
            self.send_response(200)
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def judge(setting: Setting) -> None:
    lessons, cases = setting.cases("clinc150")
    random.Random(0).shuffle(cases)
    print("| Taught first | Right | Refused | Judged | By quarter |\n|---|---|---|---|---|")
    for label, given in [("Nothing", []), ("All", lessons)]:
        folder = setting.taught("clinc150", given)
        with judge_that_knows(cases) as url:
            policy = json.loads((folder / "usher.yaml").read_text())
            policy["agents"]["judge"] = {"openai": {"url": url}}
            policy["routing"]["judge"] = {"agent": "judge"}
            (folder / "usher.yaml").write_text(json.dumps(policy))
            report = json.loads(
                setting.run(folder, ["eval", "/dev/stdin", "--judge", "--json"], cases)
            )
        figures = [report["right"], report["refused"], report["judge"]["share"]]
        quarters = ", ".join(map(str, report["judge"]["share_by_quarter"]))
        print(
            f"| {label} | {' | '.join(f'{one:.1f}' for one in figures)} | {quarters} |", flush=True
        )


def compound(setting: Setting) -> None:
    print("| Set | Both parts right | Single requests split |\n|---|---|---|")
    for name in ["compound", "clinc150", "banking77", "toole", "wrapped"]:
        cases = read(setting.data / name / f"{setting.split}.jsonl")
        texts = [{"text": case["text"]} for case in cases]
        decisions = setting.run(setting.untaught(name), ["route", "--jsonl"], texts).splitlines()
        found = [[part["skill"] for part in json.loads(one).get("parts", [])] for one in decisions]
        pairs = [(case.get("skills", []), parts) for case, parts in zip(cases, found, strict=True)]
        right = [100 * (parts == skills) for skills, parts in pairs if len(skills) > 1]
        split = [100 * bool(parts) for skills, parts in pairs if len(skills) < 2]
        print(
            f"| {name} | {f'{mean(right):.1f}' if right else ''} | {mean(split):.1f} |", flush=True
        )


def cost(setting: Setting) -> None:
    """The verdicts are the set's own cases, each with a few different beginnings."""
    lessons, cases = setting.cases("clinc150")
    beginnings = ["", "ok so ", "um ", "listen, "]
    varied = [case | {"text": start + case["text"]} for start in beginnings for case in lessons]
    folder = setting.taught("clinc150", varied[:TIMED_VERDICTS])
    untaught = setting.root / "untaught"
    untaught.mkdir()
    write_policy(untaught, read(setting.data / "clinc150/skills.jsonl"), {})
    timed = random.Random(0).sample(cases, TIMED_CASES)
    rounds = [[route(setting.usher, one, timed)[0] for one in [untaught, folder]] for _ in range(5)]
    count = json.loads(setting.run(folder, ["verdicts", "list", "--json"], []))["total"]
    without, with_them = (1e3 * median(times) for times in zip(*rounds, strict=True))
    ratios = [after / before for before, after in rounds]
    print(f"CPU for a decision: {without:.2f} ms, and {with_them:.2f} ms with {count} verdicts.")
    print(f"That is {median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}).")


def main() -> None:
    parts = {part.__name__: part for part in [verdicts, lookalikes, judge, compound, cost]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    options = parser.parse_args()
    usher = (options.usher or servers.build_usher()).resolve()
    with tempfile.TemporaryDirectory() as root:
        for name in options.only:
            parts[name](Setting(usher, options.data.resolve(), options.split, Path(root)))
            print()


if __name__ == "__main__":
    main()
