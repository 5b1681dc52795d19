"""What it costs to pass a request on: beside other gateways, and as the policy and ledger grow."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import protocols
import servers
import table
from load import Trial, chat, rule_text, send
from servers import Json, Server
from setting import Setting

EVENTS = 80
RUSSIAN = "Быстрая рыжая лиса прыгает через ленивую собаку. Потом она идёт домой и спит.\n"
USUAL = {"callers": 100, "rules": 100, "agents": 100, "ledger rows": 100_000}


def through_nginx(request: Json, location: str) -> list[Json]:
    return [request | {"path": f"/{location}/chat/completions"}]


def beside_nginx(
    setting: Setting, folder: Path, policy: Json, cases: list[tuple[str, Json, str, float]]
) -> tuple[Trial, Trial]:
    """Prints a row for each name, request, nginx location and target. Returns the last trials."""
    with (
        servers.usher(setting.binary, folder, policy) as usher,
        servers.nginx(folder, setting.agent) as nginx,
    ):
        served = 0
        for case, request, location, most in cases:
            ours, theirs = Trial(usher, [request]), Trial(nginx, through_nginx(request, location))
            our_cpu, their_cpu = setting.compare(ours, theirs)
            table.cpu_row(case, our_cpu, "nginx", their_cpu, most)
            served += ours.served()
        setting.check_ledger(folder, served)
    return ours, theirs


def overhead(setting: Setting) -> None:
    cases = [
        ("Rule-routed, 1 KB", chat(rule_text(1000)), "whole", 3.0),
        ("Rule-routed, 100 KB", chat(rule_text(100_000)), "whole", 3.0),
        ("An 80-event stream", chat(rule_text(1000), stream=True), "stream", 3.0),
    ]
    policy = servers.policy(setting.agent)
    event_delays(*beside_nginx(setting, setting.folder / "overhead", policy, cases))


def prose(setting: Setting) -> None:
    """Text that is not all ASCII has to be folded by Unicode's rules, and phrases need spacing."""
    policy = servers.policy(setting.agent)
    policy["routing"]["rules"][0]["keywords"] = ["a refund"]
    texts = {
        "100 KB with curly quotes": rule_text(100_000).replace('"lazy"', "“lazy”"),
        "100 KB of Russian": RUSSIAN * (100_000 // len(RUSSIAN.encode())) + rule_text(0),
    }
    cases = [(f"{name}, by a phrase", chat(text), "whole", 5.0) for name, text in texts.items()]
    beside_nginx(setting, setting.folder / "prose", policy, cases)


def other_protocols(setting: Setting) -> None:
    """nginx passes the same bytes to the chat agent, since it does not look at them."""
    folder, text = setting.folder / "protocols", rule_text(1000)
    policy = servers.policy(setting.agent)
    price = {"price": {"per_call": 0.001}}
    others = protocols.agents(setting.agent, folder)
    policy["agents"] |= {name: others[name] | price for name in ["a2a", "mcp"]}
    requests = protocols.on_every_frontend(text)
    names = {"MCP": "An MCP `tools/call`", "A2A": "An A2A message", "Messages": "Messages to chat"}
    cases = [(f"{name}, 1 KB", requests[key], "whole", 5.0) for key, name in names.items()]
    beside_nginx(setting, folder, policy, cases)


def threads(setting: Setting) -> None:
    policy, request = servers.policy(setting.agent), chat(rule_text(1000))
    with (
        servers.usher(setting.binary, setting.folder / "two", policy, threads=2) as two,
        servers.usher(setting.binary, setting.folder / "one", policy, threads=1) as one,
    ):
        on_two, on_one = setting.compare(Trial(two, [request]), Trial(one, [request]))
    table.cpu_row("Rule-routed, on two threads", on_two, "On one", on_one, 1.1)


def event_delays(ours: Trial, theirs: Trial) -> None:
    if any(result.events["count"] != EVENTS * result.count() for result in ours.results):
        raise SystemExit("some events were lost")
    our, their = (median(one.events["p99_us"] for one in trial.results) for trial in (ours, theirs))
    beside, target = f"nginx, {table.duration(their)}", "Before the next, 2 ms later"
    table.row("An event on its way, p99", table.duration(our), beside, "", target, our < 2000)


def gateways(setting: Setting) -> None:
    folder, agent, text = setting.folder / "gateways", setting.agent, rule_text(1000)
    route = {"x-portkey-provider": "openai", "x-portkey-custom-host": servers.agent_url(agent)}
    with (
        servers.usher(setting.binary, folder, servers.policy(agent), threads=1) as usher,
        servers.portkey(folder) as portkey,
        servers.litellm(folder, agent) as litellm,
    ):
        ours = Trial(usher, [chat(text)])
        our_cpu, portkeys, litellms = setting.compare(
            ours,
            Trial(portkey, [chat(text) | {"headers": chat(text)["headers"] | route}]),
            Trial(litellm, [chat(text, f"sk-{servers.KEY}")]),
        )
        table.cpu_row("Rule-routed, 1 KB", our_cpu, "Portkey", portkeys, 1 / 15)
        table.cpu_row("Rule-routed, 1 KB", our_cpu, "LiteLLM", litellms, 1 / 200)
        setting.check_ledger(folder, ours.served())


def compiled_gateway(setting: Setting) -> None:
    folder, agent = setting.folder / "compiled", setting.agent
    with (
        servers.usher(setting.binary, folder, servers.policy(agent)) as usher,
        servers.smg(folder, agent) as smg,
    ):
        # It listens before it has registered the agent.
        if not any(send(smg, [chat("Hello")], seconds=0.2).count("200") for _ in range(100)):
            raise SystemExit("SMG serves nothing")
        served = 0
        for name, size in [("1 KB", 1000), ("100 KB", 100_000)]:
            ours, theirs = (Trial(server, [chat(rule_text(size))]) for server in (usher, smg))
            our_cpu, their_cpu = setting.compare(ours, theirs)
            table.cpu_row(f"Rule-routed, {name}", our_cpu, "SMG", their_cpu, 1)
            served += ours.served()
        setting.check_ledger(folder, served)


def grown(agent: Server, sizes: dict[str, int]) -> tuple[Json, list[Json]]:
    """A policy, and requests that go round all of its callers, rules and agents."""
    callers, rules, agents = sizes["callers"], sizes["rules"], sizes["agents"]
    policy = servers.policy(agent)
    keys = [f"{servers.KEY}-{n}" for n in range(callers)]
    policy["callers"] = {
        f"c{n}": policy["callers"]["bench"] | {"key": key} for n, key in enumerate(keys)
    }
    policy["agents"] = {f"a{n}": servers.agent_section(agent) for n in range(agents)}
    policy["routing"]["rules"] = [
        {"keywords": [f"topic{n}"], "to": f"a{n * agents // rules}"} for n in range(rules)
    ]
    # Each caller keeps to one topic, as an application does.
    turns = range(max(callers, rules))
    return policy, [chat(f"{rule_text(1000)} topic{n % rules}", keys[n % callers]) for n in turns]


def pad_ledger(store: Path, rows: int) -> None:
    """Copies a real call and its request under earlier ids."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    with closing(sqlite3.connect(store, timeout=60)) as database, database:
        for name in ["ledger", "requests"]:
            [_, *columns] = [row[1] for row in database.execute(f"PRAGMA table_info({name})")]
            earlier = "printf('%08x-%07d', ?, i) || substr(id, 17)"
            [first] = database.execute(f"SELECT min(id) FROM {name}").fetchone()
            database.execute(
                f"{numbers} INSERT INTO {name} SELECT {earlier}, {', '.join(columns)} "
                f"FROM n, (SELECT * FROM {name} LIMIT 1)",
                [rows, int(first[:8], 16) - 1],
            )


def growth(setting: Setting) -> None:
    variants = [USUAL, *(USUAL | {name: 10 * size} for name, size in USUAL.items())]
    folders = [setting.folder / f"growth-{number}" for number in range(len(variants))]
    with ExitStack() as stack:
        trials = []
        for folder, sizes in zip(folders, variants, strict=True):
            policy, requests = grown(setting.agent, sizes)
            usher = stack.enter_context(servers.usher(setting.binary, folder, policy, threads=1))
            trials.append(trial := Trial(usher, requests))
            trial.cpu_us(0.05)
            pad_ledger(folder / "usher.db", sizes["ledger rows"])
        usual, *others = setting.compare(*trials)
        for (name, size), cpu in zip(USUAL.items(), others, strict=True):
            table.cpu_row(f"{10 * size:,} {name}", cpu, f"{size:,}", usual, 1.2)
        for folder, trial in zip(folders, trials, strict=True):
            setting.check_ledger(folder, trial.served())
