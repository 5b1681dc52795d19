#!/usr/bin/env python3
"""Times the dashboard's cost views on a large ledger, and their effect on requests' latency.

The peer is SQLite summing the ledger's own rows, which also checks each view's total. It needs
`nginx`, and about 11 GB of temporary space for ten million rows.
"""

import argparse
import json
import random
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from http.client import HTTPConnection
from itertools import cycle
from multiprocessing import Process
from pathlib import Path
from zoneinfo import ZoneInfo

import servers

DAYS = 89
DAY_MS = 86_400_000
SEGMENT_ROWS = 50_000
CALLERS, TEAMS, AGENTS, SKILLS = 200, 20, 20, 3
USERS, PROJECTS = 10_000, 300
# Its days start on the half hour, so none of them is a whole stored day.
ZONE = ZoneInfo("Asia/Kolkata")
REQUESTS_A_SECOND = 200
RECORD = (
    '{"attempt":{"id":"%s.1","kind":"call","root":"%s","attempt":1,"at_ms":%d,"caller":"c%d",'
    '"team":"t%d","user":"u%d","key":"k%d","tags":{"project":"p%d"},"agent":"a%d","model":"m%d",'
    '"skill":"s%d","stage":"%s","score":1,"outcome":"%s",'
    '"estimated":false,"cost_nanos":%d,"policy_version":"bench","latency_us":%d,'
    '"usage":{"fresh_input":%d,"cached_input":0,"cache_write":0,"output":%d}}}\n'
)
# The days, what to group by, and a filter.
View = tuple[int, str, tuple[str, str] | None]
VIEWS: list[View] = [
    (1, "agent", None),
    (30, "agent", None),
    (90, "agent", None),
    (90, "skill", None),
    (90, "caller", None),
    (90, "team", None),
    (90, "caller", ("agent", "a3")),
    (90, "skill", ("team", "t3")),
]
# For chargeback: what to group by, and the same in the ledger's columns.
CHARGEBACKS = {
    "user": "user",
    "model": "model",
    "key": "key_id",
    "tag:project": "tags",
    "user,model": "user, model",
    "team,month": "team",
}


def seed(binary: Path, folder: Path, rows: int) -> None:
    """Writes the journal that a gateway would have, for Usher itself to fold into its store."""
    journal = folder / "usher.db.state/journal"
    journal.mkdir(parents=True)
    (folder / "usher.yaml").write_text("version: 1")
    draw, first_ms = random.Random(0), int(time.time() * 1000) - DAYS * DAY_MS
    for start in range(0, rows, SEGMENT_ROWS):
        lines = []
        for row in range(start, min(rows, start + SEGMENT_ROWS)):
            at_ms, user = first_ms + row * DAYS * DAY_MS // rows, draw.randrange(USERS)
            caller = user % CALLERS
            root = f"{at_ms >> 16:08x}-{at_ms & 0xFFFF:04x}-7000-8000-{row:012x}"
            # Each caller uses five of the agents.
            agent = (caller + draw.randrange(5)) % AGENTS
            sender = (caller, caller % TEAMS, user, user % (2 * CALLERS), draw.randrange(PROJECTS))
            names = (*sender, agent, 2 * agent + draw.randrange(2), draw.randrange(SKILLS))
            stage = draw.choice(["rule", "similarity", "classifier"])
            outcome = "ok" if draw.random() < 0.98 else "failed"
            tokens = (draw.randrange(2000), draw.randrange(500))
            figures = (2500 * tokens[0] + 10_000 * tokens[1], draw.lognormvariate(13.5, 0.8))
            lines.append(RECORD % (root, root, at_ms, *names, stage, outcome, *figures, *tokens))
        (journal / f"{1 + start // SEGMENT_ROWS:012}.jsonl").write_text("".join(lines))
    subprocess.run([binary, "usage"], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def has_old_rollups(folder: Path) -> bool:
    query, hour_ago_ms = "SELECT 1 FROM rollups WHERE bucket_ms < ?", 1000 * (time.time() - 3600)
    with closing(sqlite3.connect(f"file:{folder}/usher.db?mode=ro", uri=True)) as database:
        return database.execute(query, [hour_ago_ms]).fetchone() is not None


def midnight(days: int) -> datetime:
    """The start of the range that has that many days, today included."""
    return datetime.combine(datetime.now(ZONE).date() - timedelta(days - 1), time_of_day(), ZONE)


def open_view(port: int, view: View) -> tuple[float, Decimal]:
    """The milliseconds that a view's table and chart take, one after the other, and its cost."""
    days, by, only = view
    query = f"from={midnight(days).date()}&timezone={ZONE}" + (
        "&{}={}".format(*only) if only else ""
    )
    started, answers = time.perf_counter(), []
    with closing(HTTPConnection("127.0.0.1", port)) as admin:
        for path in [f"usage?by={by}", f"series?split={by}"]:
            admin.request("GET", f"/api/{path}&{query}", headers={"x-api-key": servers.ADMIN_KEY})
            answers.append(admin.getresponse().read())
    elapsed = 1000 * (time.perf_counter() - started)
    table, chart = map(json.loads, answers)
    cost = Decimal(table["total"]["cost_usd"])
    if cost != sum(Decimal(point["cost_usd"]) for point in chart["total"]):
        raise SystemExit(f"the table and the chart of {view} differ")
    return elapsed, cost


def scan(folder: Path, view: View) -> tuple[float, Decimal]:
    days, by, only = view
    narrower = f"AND {only[0]} = ?" if only else ""
    query = f"SELECT sum(cost_nanos) FROM ledger WHERE at_ms >= ? {narrower} GROUP BY {by}"
    started = time.perf_counter()
    with closing(sqlite3.connect(f"file:{folder}/usher.db?mode=ro", uri=True)) as database:
        sums = database.execute(query, [int(midnight(days).timestamp()) * 1000, *(only or [])[1:]])
        nanos = sum(cost for (cost,) in sums)
    return 1000 * (time.perf_counter() - started), Decimal(nanos) / 10**9


def compare_views(folder: Path, admin_port: int) -> None:
    print(
        "| View | Median, ms | Slowest, ms | Summing the rows, ms | Ratio |\n|---|---|---|---|---|"
    )
    for view in VIEWS:
        times, costs = zip(*(open_view(admin_port, view) for _ in range(9)), strict=True)
        scan_ms, true_cost = scan(folder, view)
        if set(costs) != {true_cost}:
            raise SystemExit(f"{view} shows {costs[0]}, but the ledger has {true_cost}")
        days, by, only = view
        name, median = (
            f"{days} d by {by}" + (f", one {only[0]}" if only else ""),
            statistics.median(times),
        )
        figures = f"{median:.0f} | {max(times):.0f} | {scan_ms:.0f} | 1/{scan_ms / median:.0f}"
        print(f"| {name} | {figures} |", flush=True)


def compare_chargebacks(folder: Path, port: int) -> None:
    """Reports on the last whole month, each of whose rows must equal the ledger's."""
    end = midnight(1).replace(day=1)
    start = (end - timedelta(1)).replace(day=1)
    month = f"from={start.date()}&to={(end - timedelta(1)).date()}&timezone={ZONE}"
    print("\n| A month by | Rows | Median of five, ms | Slowest, ms | Summing the rows, ms |")
    print("|---|---|---|---|---|")
    for by, columns in CHARGEBACKS.items():
        timed = [download(port, f"usage?by={by}&{month}") for _ in range(5)]
        times = [elapsed for elapsed, _ in timed]
        costs = [int(Decimal(row["cost_usd"]) * 10**9) for row in json.loads(timed[0][1])["rows"]]
        query = (
            "SELECT sum(cost_nanos) FROM ledger JOIN ledger_details USING (id) "
            f"WHERE at_ms >= ? AND at_ms < ? GROUP BY {columns}"
        )
        started = time.perf_counter()
        with closing(sqlite3.connect(f"file:{folder}/usher.db?mode=ro", uri=True)) as database:
            sums = database.execute(query, [1000 * start.timestamp(), 1000 * end.timestamp()])
            true_costs = sorted(cost for [cost] in sums)
        scan_ms = 1000 * (time.perf_counter() - started)
        if sorted(costs) != true_costs:
            raise SystemExit(f"the report by {by} differs from the ledger")
        figures = f"{statistics.median(times):.0f} | {max(times):.0f} | {scan_ms:.0f}"
        print(f"| {by} | {len(costs)} | {figures} |", flush=True)


def download(port: int, path: str) -> tuple[float, bytes]:
    started = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", port)) as admin:
        admin.request("GET", f"/api/{path}", headers={"x-api-key": servers.ADMIN_KEY})
        body = admin.getresponse().read()
    return 1000 * (time.perf_counter() - started), body


def measure_exports(binary: Path, folder: Path) -> None:
    print("\n| Calls exported | Seconds | Peak MB |\n|---|---|---|")
    for calls in [10_000, 1_000_000]:
        command = [str(binary), "usage", "calls", "--csv", f"--limit={calls}"]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as export:
            lines = peak = 0
            for lines, _ in enumerate(export.stdout or []):
                # The process still has output to write, and so is still there to be asked.
                if lines == calls * 9 // 10:
                    peak = servers.Server("export", 0, export.pid).peak_resident_bytes()
        print(f"| {lines:,} | {time.perf_counter() - started:.1f} | {peak / 1e6:.0f} |", flush=True)


def browse(port: int) -> None:
    """Opens views without pause. They are not checked, since requests change their totals."""
    for days, by, _ in cycle(VIEWS):
        with closing(HTTPConnection("127.0.0.1", port)) as admin:
            for path in [f"usage?by={by}", f"series?split={by}"]:
                url = f"/api/{path}&from={midnight(days).date()}&timezone={ZONE}"
                admin.request("GET", url, headers={"x-api-key": servers.ADMIN_KEY})
                admin.getresponse().read()


def latencies(port: int, seconds: int) -> list[float]:
    body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": "A refund"}]})
    times = []
    with closing(HTTPConnection("127.0.0.1", port)) as gateway:
        for _ in range(seconds * REQUESTS_A_SECOND):
            started = time.perf_counter()
            gateway.request(
                "POST", "/v1/chat/completions", body.encode(), {"x-api-key": servers.KEY}
            )
            response = gateway.getresponse()
            if not response.read() or response.status != 200:
                raise SystemExit(f"a request got {response.status}")
            times.append(1000 * (time.perf_counter() - started))
            time.sleep(1 / REQUESTS_A_SECOND)
    return times


def compare_latencies(port: int, admin_port: int) -> None:
    quiet, busy = [], []
    for _ in range(5):
        quiet += latencies(port, 3)
        browser = Process(target=browse, args=[admin_port])
        browser.start()
        busy += latencies(port, 3)
        browser.terminate()
        time.sleep(1)
    print(
        "\n| Request latency | No views, ms | Views without pause, ms | Ratio |\n|---|---|---|---|"
    )
    for percent in [50, 99]:
        before, after = (statistics.quantiles(times, n=100)[percent - 1] for times in [quiet, busy])
        print(f"| p{percent} | {before:.2f} | {after:.2f} | {after / before:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the ledger between runs")
    options = parser.parse_args()
    binary, admin_port = (options.usher or servers.build_usher()).resolve(), servers.free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = options.keep or Path(name)
        if not (folder / "usher.db").exists():
            seed(binary, folder, options.rows)
        with (
            servers.agent(folder) as agent,
            servers.usher(binary, folder, servers.policy(agent), admin_port, threads=1) as usher,
        ):
            # A gateway merges its sums as it goes. This one has the whole past to catch up on.
            while has_old_rollups(folder):
                time.sleep(5)
            compare_chargebacks(folder, admin_port)
            measure_exports(binary, folder)
            compare_views(folder, admin_port)
            compare_latencies(usher.port, admin_port)


if __name__ == "__main__":
    main()
