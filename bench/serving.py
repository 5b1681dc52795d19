"""A gateway with the English model and 1,500 triggers: its latency, its memory and its start."""

import time
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import servers
import table
from load import Trial, chat, interleave, median_ratio, rule_text, send, sending
from servers import Server
from setting import Setting

RATE = 1000
STREAMS = 5000


def gateway(
    setting: Setting, folder: Path, threads: int | None = None
) -> AbstractContextManager[Server]:
    policy = setting.semantic_policy()
    policy["agents"]["held"] = servers.agent_section(setting.agent, "held")
    return servers.usher(setting.binary, folder, policy, threads=threads)


def warm_folder(setting: Setting, name: str) -> Path:
    """One with an empty ledger, in which the triggers' vectors are cached."""
    vectors = setting.folder / "first/usher.db.state/vectors"
    if not vectors.exists():
        with gateway(setting, setting.folder / "first"):
            pass
    (state := setting.folder / name / "usher.db.state").mkdir(parents=True)
    (state / "vectors").symlink_to(vectors)
    return state.parent


def latency(setting: Setting) -> None:
    folder, request, seconds = (
        warm_folder(setting, "latency"),
        chat(rule_text(1000)),
        2 * setting.seconds,
    )
    new_texts = [chat(f"{case['text']} {{n}}") for case in setting.cases()]
    served: list[int] = []

    def p99(server: Server) -> float:
        sent = request if server is usher else request | {"path": "/quick"}
        result = send(server, [sent], rate=RATE, seconds=seconds).only("200")
        served.append(result.count() if server is usher else 0)
        return result.replies["200"]["p99_us"]

    def while_saturated(server: Server) -> float:
        with sending(usher, new_texts, connections=32, seconds=seconds + 0.4) as semantic:
            time.sleep(0.2)
            figure = p99(server)
        served.append(semantic.only("200").count())
        return figure

    with gateway(setting, folder) as usher:
        quiet, direct, busy = interleave(
            setting.rounds,
            lambda: p99(usher),
            lambda: p99(setting.agent),
            lambda: while_saturated(usher),
        )
        setting.check_ledger(folder, sum(served))
    for case, ours in [("p99 at 1,000 requests/s", quiet), ("The same, encoder saturated", busy)]:
        added = median(a - b for a, b in zip(ours, direct, strict=True))
        beside, result = (
            f"No gateway, {table.duration(median(direct))}",
            f"Adds {table.duration(added)}",
        )
        table.row(case, table.duration(median(ours)), beside, result, "≤ 1 ms", added <= 1000)


def saturation(setting: Setting) -> None:
    """Each text is new, so that no cache can help."""
    texts = [chat(f"{case['text']} {{n}}") for case in setting.cases()]
    policy, seconds = setting.semantic_policy(), 2 * setting.seconds

    def decisions_a_second(usher: Server) -> float:
        return send(usher, texts, connections=32, seconds=seconds).only("200").count() / seconds

    case = "Decisions a second, saturated"
    with gateway(setting, warm_folder(setting, "saturation")) as usher:
        if not setting.earlier:
            [rates] = interleave(setting.rounds, lambda: decisions_a_second(usher))
            return print(f"| {case} | {median(rates):.0f} | | | | |", flush=True)
        with servers.usher(setting.earlier, setting.folder / "earlier", policy) as earlier:
            ours, theirs = interleave(
                setting.rounds,
                lambda: decisions_a_second(usher),
                lambda: decisions_a_second(earlier),
            )
    ratio, beside = median_ratio(ours, theirs), f"Before batching, {median(theirs):.0f}"
    table.row(case, f"{median(ours):.0f}", beside, table.times(ratio), "≥ 2×", ratio >= 2)


def repeats(setting: Setting) -> None:
    folder, text = warm_folder(setting, "repeats"), "how do i change the pin of my bank account"
    with gateway(setting, folder, threads=1) as usher:
        trials = [Trial(usher, [chat(text)]), Trial(usher, [chat(f"{text} refund")])]
        repeated, by_rule = setting.compare(*trials)
        table.cpu_row("A repeated text", repeated, "A rule", by_rule, 1.5)
        setting.check_ledger(folder, sum(trial.served() for trial in trials))


def memory(setting: Setting) -> None:
    folder = warm_folder(setting, "memory")
    with gateway(setting, folder) as usher:
        texts = [chat(case["text"]) for case in setting.cases()]
        served = send(usher, texts, connections=4, rate=100, seconds=1).only("200").count()
        time.sleep(3)
        idle, request = usher.resident_bytes(), chat(rule_text(1000), model="held", stream=True)
        options = {"connections": STREAMS, "rate": 1000, "seconds": 9, "manner": "hold"}
        with sending(usher, [request], **options) as streams:
            time.sleep(8)
            each = (usher.resident_bytes() - idle) / STREAMS
        if streams.only("200").count() != STREAMS:
            raise SystemExit(f"only {streams.count()} streams were open")
        time.sleep(2)
        setting.check_ledger(folder, served + STREAMS)
    table.row("Memory, idle", f"{idle / 1e6:.0f} MB", "", "", "≤ 65 MB", idle <= 65e6)
    table.row("For each of 5,000 streams", f"{each / 1e3:.0f} KB", "", "", "≤ 64 KB", each <= 64e3)


def multilingual_memory(setting: Setting) -> None:
    policy = setting.semantic_policy()
    policy["routing"]["languages"] = ["en", "de"]
    texts = [chat(case["text"]) for case in setting.cases()[:50]]
    texts += [chat("Ich möchte {n} Euro auf mein Konto überweisen")] * 50
    with servers.usher(setting.binary, warm_folder(setting, "multilingual"), policy) as usher:
        send(usher, texts, connections=4, rate=100, seconds=1).only("200")
        time.sleep(3)
        idle = usher.resident_bytes()
    case = "Idle, with the multilingual model too"
    table.row(case, f"{idle / 1e6:.0f} MB", "", "", "≤ 200 MB", idle <= 200e6)


def start(setting: Setting) -> None:
    folder = warm_folder(setting, "start")

    def until_ready() -> float:
        began = time.monotonic()
        with gateway(setting, folder) as usher, urlopen(f"http://127.0.0.1:{usher.port}/readyz"):
            return time.monotonic() - began

    seconds = median(*interleave(setting.rounds, until_ready))
    table.row("Start, 1,500 triggers cached", f"{seconds:.2f} s", "", "", "< 1 s", seconds < 1)
