#!/usr/bin/env python3
"""Runs Usher for a long time under every kind of trouble at once. It fails unless memory levels
off, nothing is left held, and the ledger agrees with what the agent and the callers saw."""

import json
import re
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

import protocols
import servers
from load import Result, chat, rule_text, send, sending
from servers import Json, Server
from setting import Setting, arguments, prepared

RELOAD_SECONDS = 5
SLOTS = 200
# The agent's own report, of which each call that ends well has one.
TOKENS = 320
REPORTING_NOTHING = ["a2a", "mcp", "http", "openapi"]


def policy_of(setting: Setting, folder: Path) -> Json:
    policy = setting.semantic_policy()
    # Otherwise the first text that looks foreign would load the second model in mid-run.
    policy["routing"]["languages"] = ["en", "de"]
    caller = policy["callers"]["bench"]
    caller["rate"] = caller["rate"] | {"concurrent": SLOTS}
    for manner in ["faulty", "wordy", "held"]:
        policy["agents"][manner] = servers.agent_section(setting.agent, manner)
    policy["agents"] |= protocols.agents(setting.agent, folder)
    # Otherwise the faulty one would be taken out, and get no more calls.
    return policy | {"health": {"failures": 100}}


def troubles(setting: Setting) -> dict[str, tuple[list[Json], Json]]:
    """Each kind of traffic: its requests, and how they are sent."""
    stream = chat(rule_text(1000), stream=True)
    return {
        "distinct prompts": (
            [chat(f"{case['text']} {{n}}") for case in setting.cases()],
            {"rate": 30},
        ),
        "by rule": ([chat(f"{rule_text(1000)} {{n}}")], {"rate": 200}),
        "large": ([chat(rule_text(300_000))], {"rate": 2}),
        "streams": ([stream], {"rate": 10}),
        "aborted streams": ([stream], {"rate": 10, "manner": "leave"}),
        "slow readers": (
            [chat("go on", model="wordy", stream=True)],
            {"rate": 0.5, "manner": "sip"},
        ),
        "every frontend and backend": (
            [
                *protocols.on_every_frontend("hi {n}").values(),
                *protocols.to_other_backends("hi {n}"),
            ],
            {"rate": 45},
        ),
        "a failing agent": ([chat("try {n}", model="faulty", stream=True)], {"rate": 10}),
    }


def reload(folder: Path, number: int) -> None:
    policy = json.loads((folder / "usher.yaml").read_text())
    policy["routing"]["rules"][1:] = [{"keywords": [f"version{number}"], "to": "billing"}]
    (folder / "new.yaml").write_text(json.dumps(policy))
    (folder / "new.yaml").replace(folder / "usher.yaml")


def read(admin_port: int, path: str) -> str:
    request = Request(
        f"http://127.0.0.1:{admin_port}{path}", headers={"x-api-key": servers.ADMIN_KEY}
    )
    with urlopen(request) as reply:
        return str(reply.read().decode())


def check(name: str, found: object, expected: object) -> bool:
    print(f"{name}: {found}" + ("" if found == expected else f", but should be {expected}"))
    return found == expected


def reconcile(
    setting: Setting, folder: Path, results: dict[str, Result], budget: Json
) -> list[bool]:
    with closing(sqlite3.connect(folder / "usher.db")) as database:
        tokens = "fresh_input_tokens + cached_input_tokens + cache_write_tokens + output_tokens"
        rows = database.execute(f"SELECT root, agent, outcome, {tokens} FROM ledger").fetchall()
    received = sorted((setting.folder / "agent.log").read_text().split())
    sent = sorted(root for root, _, outcome, _ in rows if outcome != "unsent")
    whole = [
        (agent, used) for _, agent, outcome, used in rows if outcome == "ok" and agent != "faulty"
    ]
    reported = [used for agent, used in whole if agent not in REPORTING_NOTHING]
    delivered = [
        results[name] for name in results if name not in ["aborted streams", "a failing agent"]
    ]
    return [
        check("Calls in the ledger, beside those that the agent got", len(sent), len(received)),
        check("They are the same calls", sent == received, True),
        check(
            "Whole calls, beside those delivered",
            len(whole),
            sum(one.only("200").count() for one in delivered),
        ),
        check("Their tokens", sum(reported), TOKENS * len(reported)),
        check(
            "The budget's spend, beside the ledger's",
            int(budget["spent"]),
            sum(row[3] for row in rows),
        ),
    ]


def leftovers(usher: Server, admin_port: int, budgets: list[Json]) -> list[bool]:
    gauges = r"^usher_(?:buffered_bytes|agent_calls_in_flight|queue_depth)\S* (\S+)$"
    in_use = sum(map(float, re.findall(gauges, read(admin_port, "/metrics"), re.M)))
    request = chat("wait", model="held", stream=True)
    slots = send(usher, [request], connections=SLOTS + 1, seconds=2, manner="hold")
    return [
        check("Held of any budget", sum(float(budget["held"]) for budget in budgets), 0),
        check("Bodies, calls and queued texts", in_use, 0),
        check("Free slots", slots.count("200"), SLOTS),
    ]


def soak(setting: Setting, seconds: int) -> bool:
    folder, admin_port, memory = setting.folder / "soak", servers.free_port(), []
    with servers.usher(setting.binary, folder, policy_of(setting, folder), admin_port) as usher:
        with ExitStack() as stack:
            results = {
                name: stack.enter_context(sending(usher, requests, seconds=seconds, **options))
                for name, (requests, options) in troubles(setting).items()
            }
            for number in range(seconds // RELOAD_SECONDS):
                time.sleep(RELOAD_SECONDS)
                memory.append(usher.resident_bytes() / 1e6)
                reload(folder, number)
        time.sleep(3)
        for name, result in results.items():
            print(f"{name}:", {status: one["count"] for status, one in result.replies.items()})
        print("Reloads:", (folder / "Usher.log").read_text().count("policy reloaded"))
        budgets = json.loads(read(admin_port, "/api/budgets"))["budgets"]
        [in_tokens] = [budget for budget in budgets if budget["unit"] == "tokens"]
        checks = reconcile(setting, folder, results, in_tokens) + leftovers(
            usher, admin_port, budgets
        )
    size = len(memory) // 4
    quarters = [median(memory[start : start + size]) for start in range(0, 4 * size, size)]
    print("Median memory in each quarter, MB:", [round(quarter) for quarter in quarters])
    # The first quarter is spent filling caches.
    return all([*checks, check("It is level within 5%", quarters[3] <= 1.05 * quarters[1], True)])


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    with prepared(options, "--list") as setting:
        raise SystemExit(0 if soak(setting, round(60 * options.minutes)) else "The soak failed.")
