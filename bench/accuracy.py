#!/usr/bin/env python3
"""Measures routing accuracy on a folder of data sets, as docs/reference/accuracy.md describes."""

import argparse
import json
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import servers

Json = dict[str, Any]

SETS = ["clinc150", "banking77", "toole", "sgd", "crosswoz"]
EVERYDAY_SETS = ["wrapped", "languages", "company", "lookalikes"]
RATES = ["top1", "right", "wrong", "refused"]
# The data set, the number of skills, and the triggers of each.
SMALL_POLICIES = [
    ("clinc150", 1, 1),
    ("clinc150", 1, 3),
    ("clinc150", 3, 1),
    ("clinc150", 5, 3),
    ("banking77", 5, 2),
    ("toole", 1, 0),
    ("toole", 5, 0),
]
DRAWS = 20


def read(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_policy(folder: Path, skills: list[Json], routing: Json) -> None:
    agents: Json = {}
    for skill in skills:
        nowhere = {"openai": {"url": "http://127.0.0.1:1"}, "skills": {}}
        texts = {"description": skill.get("description"), "triggers": skill["triggers"]}
        agents.setdefault(skill["agent"], nowhere)["skills"][skill["skill"]] = texts
    policy = {"version": 1, "agents": agents, "routing": routing}
    (folder / "usher.yaml").write_text(json.dumps(policy, ensure_ascii=False), encoding="utf-8")


def evaluate(usher: Path, folder: Path, cases: list[Json]) -> Json:
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    report = subprocess.check_output([usher, "eval", "cases.jsonl", "--json"], cwd=folder)
    return dict(json.loads(report))


def print_row(*labels: str, rates: Json) -> None:
    figures = ["" if rates.get(rate) is None else f"{rates[rate]:.1f}" for rate in RATES]
    print(f"| {' | '.join([*labels, *figures])} |", flush=True)


def whole_sets(options: argparse.Namespace, folder: Path) -> None:
    print("| Set | Router | Top-1 | Right | Wrong | Refused |\n|---|---|---|---|---|---|")
    calibrations = {}
    for name in options.sets:
        files = [options.data / name / f"{part}.jsonl" for part in ["skills", options.split]]
        write_policy(folder, read(files[0]), {})
        report = evaluate(options.usher, folder, read(files[1]))
        print_row(name, "Usher", rates=report)
        calibrations[name] = report["calibration"]
        if options.peer:
            checked = subprocess.check_output([options.usher, "check"], cwd=folder, text=True)
            model = checked.partition("  model: ")[2].split()[0]
            peer = [options.peer, Path(__file__).with_name("peer_accuracy.py"), model, *files]
            print_row(name, "semantic-router", rates=json.loads(subprocess.check_output(peer)))
    print("\n| Set | Calibration error | Mean score, and % right |\n|---|---|---|")
    for name, calibration in calibrations.items():
        bins = ", ".join(f"{each['score']}: {each['right']:.0f}" for each in calibration["bins"])
        print(f"| {name} | {calibration['error']:.1f} | {bins} |")


def everyday_sets(options: argparse.Namespace, folder: Path) -> None:
    print("| Set | Kind | Correct | Calibration error |\n|---|---|---|---|")
    for name in EVERYDAY_SETS:
        # This set is too small to split.
        splits = ["valid", "test"] if name == "company" else [options.split]
        cases = [case for split in splits for case in read(options.data / name / f"{split}.jsonl")]
        write_policy(folder, read(options.data / name / "skills.jsonl"), {})
        report = evaluate(options.usher, folder, cases)
        print(f"| {name} | all | {report['correct']:.1f} | {report['calibration']['error']:.1f} |")
        for kind, tally in report["kinds"].items():
            print(f"| | {kind} | {tally['correct']:.1f} | |", flush=True)


def small_policies(options: argparse.Namespace, folder: Path) -> None:
    """Random skills of a set, against their own cases and clinc150's out-of-scope ones."""
    print("| Set | Skills | Triggers each | Top-1 | Right | Wrong | Refused |")
    print("|---|---|---|---|---|---|---|")
    off_topic = [
        c for c in read(options.data / f"clinc150/{options.split}.jsonl") if not c["skill"]
    ]
    draw = random.Random(0)
    for name, size, triggers in SMALL_POLICIES:
        all_skills = read(options.data / name / "skills.jsonl")
        cases = read(options.data / name / f"{options.split}.jsonl")
        sums: Counter[str] = Counter()
        for _ in range(DRAWS):
            skills = draw.sample(all_skills, size)
            skills = [s | {"triggers": draw.sample(s["triggers"], triggers)} for s in skills]
            own = [case for case in cases if case["skill"] in {s["skill"] for s in skills}]
            write_policy(folder, skills, {})
            report = evaluate(options.usher, folder, own + draw.sample(off_topic, 40))
            for rate in RATES:
                count = report["out_of_scope" if rate == "refused" else "in_scope"]
                sums.update({rate: (report[rate] or 0) * count, f"{rate} cases": count})
        rates = {rate: sums[rate] / sums[f"{rate} cases"] for rate in RATES}
        print_row(name, str(size), str(triggers or "description only"), rates=rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--small", action="store_true", help="measure small policies instead")
    parser.add_argument("--everyday", action="store_true", help="measure everyday text instead")
    parser.add_argument("--peer", help="a Python that has semantic-router[local] installed")
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    options = parser.parse_args()
    options.usher = (options.usher or servers.build_usher()).resolve()
    with tempfile.TemporaryDirectory() as folder:
        usual = everyday_sets if options.everyday else whole_sets
        (small_policies if options.small else usual)(options, Path(folder))


if __name__ == "__main__":
    main()
