"""Three replicas take load while they and their stores fail. Then the ledger is reconciled with
what the agent served and what the callers got."""

import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from http.client import HTTPException
from itertools import count

from harness.openai_agent import USAGE
from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.stores import Postgres
from harness.waiting import becomes, eventually, meanwhile

# In calls. All but the first run out; `scarce` has no slices, and the others start with some.
BUDGETS = {"roomy": 100_000, "scarce": 60, "middling": 220, "ample": 320}
TOKENS = 2000
CALLERS = ["free", "paced", "wordy", *BUDGETS]
RUN_OUT = ["scarce", "middling", "ample", "wordy"]
WORKERS_FOR_EACH_CALLER = 2
PAUSE = 0.04
MOST_CALLS_OF_A_WORKER = 2000
# So many more calls are delivered before the next thing happens.
CALLS_IN_A_PHASE = 150


@dataclass
class Try:
    caller: str
    text: str
    phase: str
    replica: int
    # Both are None if the connection failed.
    status: int | None = None
    id: str | None = None
    was_delivered: bool = False


class Load:
    """Each worker goes round the replicas, dead or alive, and streams every other call."""

    def __init__(self, replicas):
        self.replicas, self.tries, self.phase = replicas, [], "steady"
        self.numbers, self.done, self.is_ending = count(), threading.Event(), False
        self.workers = [meanwhile(self.work, each) for each in CALLERS * WORKERS_FOR_EACH_CALLER]

    def work(self, caller):
        for turn in range(MOST_CALLS_OF_A_WORKER):
            text = f"{caller} {next(self.numbers)}"
            attempt = self.call(Try(caller, text, self.phase, turn % 3), turn % 2 == 0)
            self.tries.append(attempt)
            # Once only the end of the budgets is awaited, the machine is left to those that spend.
            is_waiting = self.is_ending and (caller not in RUN_OUT or attempt.status == 402)
            if self.done.wait(10 * PAUSE if is_waiting else PAUSE):
                break

    def call(self, attempt, stream):
        replica = self.replicas[attempt.replica]
        try:
            reply = replica.chat(attempt.caller, attempt.text, stream=stream, max_tokens=20)
        except (OSError, HTTPException):
            return attempt
        attempt.status, attempt.id = reply.status, reply.id
        is_whole = not stream or "[DONE]" in reply.text
        attempt.was_delivered = reply.status == 200 and is_whole and attempt.text in reply.text
        return attempt

    def go_through(self, phase, cause=lambda: None):
        self.phase = phase
        cause()

        def delivered():
            return sum(each.was_delivered for each in self.tries if each.phase == phase)

        eventually(lambda: delivered() >= CALLS_IN_A_PHASE, f"calls to be delivered while {phase}")

    def is_refusing(self, caller):
        last = [each.status for each in self.tries[-300:] if each.caller == caller][-6:]
        return last == [402] * 6

    def stop(self):
        self.done.set()
        for worker in self.workers:
            worker.result()


class Chaos(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.postgres = Postgres(cls.shared)
        limited = callers(
            "free",
            paced={"rate": {"requests": "20/s", "tokens": "2000/s", "concurrent": 6}},
            wordy={"budget": {"tokens": TOKENS, "per": "lifetime"}},
            **{name: room_for(calls) for name, calls in BUDGETS.items()},
        )
        cls.start_replicas({"callers": limited}, postgres=cls.postgres)

        started, load = time.monotonic(), Load(cls.replicas)
        try:
            cls.break_things(load)
        finally:
            load.stop()
        cls.tries = load.tries
        seconds = time.monotonic() - started

        # A replica stores all of its journal before it exits.
        for replica in cls.replicas:
            replica.stop()
        cls.rows = cls.replicas[0].start().ledger()
        cls.rows_of = defaultdict(list)
        for row in cls.rows:
            cls.rows_of[row["root"]].append(row)
        cls.print_figures(seconds)

    @classmethod
    def break_things(cls, load):
        a, b, _ = cls.replicas
        load.go_through("steady")
        load.go_through("a replica is dead", lambda: cls.kill_during_a_call(a))
        a.start()
        load.go_through("it is back")

        load.go_through("PostgreSQL is down", cls.postgres.stop)
        # What this one has served since then is nowhere but in its journal.
        cls.kill_during_a_call(b)
        cls.postgres.start()
        b.start()
        for replica in cls.replicas:
            replica.wait_until(store="up")
        load.go_through("PostgreSQL is back")

        load.go_through("Redis is down", cls.redis.stop)
        load.is_ending = True
        eventually(lambda: all(map(load.is_refusing, RUN_OUT)), "the budgets to run out", 180)
        load.is_ending = False
        cls.redis.start()
        for replica in cls.replicas:
            replica.wait_until(store="up", redis="up")
        load.go_through("all is well")

    @classmethod
    def kill_during_a_call(cls, replica):
        meanwhile(replica.chat, "free", text := cls.agent.hold())
        cls.agent.wait_for(text)
        replica.kill()

    @classmethod
    def spent(cls, caller):
        """In tokens for `wordy`, and otherwise in dollars, which are calls."""
        rows = [row for row in cls.rows if row["caller"] == caller]
        if caller == "wordy":
            return sum(row["input_tokens"] + row["output_tokens"] for row in rows)
        return sum(int(row["cost_usd"]) for row in rows)

    @classmethod
    def print_figures(cls, seconds):
        print(f"{len(cls.tries)} requests in {seconds:.0f} s:")
        for phase in dict.fromkeys(each.phase for each in cls.tries):
            counts = Counter(str(each.status or "cut") for each in cls.tries if each.phase == phase)
            print(f"  {phase:<20}", ", ".join(f"{n} × {got}" for got, n in sorted(counts.items())))
        delivered = sum(each.was_delivered for each in cls.tries)
        outcomes = dict(Counter(row["outcome"] for row in cls.rows))
        print(f"Delivered {delivered}; the agent got {len(cls.agent.calls)}; ledger {outcomes}")
        for caller, limit in (BUDGETS | {"wordy": TOKENS}).items():
            ends = [
                each.phase for each in cls.tries if each.caller == caller and each.was_delivered
            ]
            print(f"  {caller:<9} spent {cls.spent(caller)} of {limit}; last served: {ends[-1]}")

    def test_every_delivered_call_is_in_the_ledger_once_with_its_true_usage(self):
        fields = ["caller", "outcome", "input_tokens", "output_tokens", "estimated", "cost_usd"]
        for each in self.tries:
            if each.was_delivered:
                rows = [[row[field] for field in fields] for row in self.rows_of[each.id]]
                self.assertEqual(rows, [[each.caller, "ok", *USAGE.values(), False, "1"]], each)

    def test_every_call_that_the_agent_got_is_charged_once(self):
        for call in self.agent.calls:
            self.assertEqual([row["cost_usd"] for row in self.rows_of[call.id]], ["1"], call)
        self.assertEqual(len({call.text for call in self.agent.calls}), len(self.agent.calls))

    def test_nothing_else_is_charged_but_calls_that_a_kill_may_have_cut(self):
        served = {call.id for call in self.agent.calls}
        others = [row for row in self.rows if row["root"] not in served]
        self.assertEqual([row for row in others if row["outcome"] != "interrupted"], [])
        interrupted = sum(row["outcome"] == "interrupted" for row in self.rows)
        self.assertGreaterEqual(interrupted, 2)
        self.assertLessEqual(interrupted, 2 * (1 + len(CALLERS) * WORKERS_FOR_EACH_CALLER))

    def test_no_budget_was_passed_and_none_was_lost(self):
        for caller in ["scarce", "middling", "ample"]:
            self.assertEqual(self.spent(caller), BUDGETS[caller], caller)
        self.assertLessEqual(self.spent("wordy"), TOKENS)
        # What is left is less than one call's hold.
        self.assertGreater(self.spent("wordy"), TOKENS - 100)

    def test_reports_and_budgets_agree_with_the_rows(self):
        replica = self.replicas[0]
        groups = replica.read("usage?by=caller")["rows"]
        reported = {group["caller"]: group["attempts"] for group in groups}
        self.assertEqual(reported, Counter(row["caller"] for row in self.rows))
        for caller in ["wordy", *BUDGETS]:
            becomes(lambda caller=caller: replica.spent(caller), self.spent(caller))
        replica.run("audit", "verify")

    def test_callers_were_refused_only_for_a_reason(self):
        allowed = {"free": {200}, "paced": {200, 429}, "roomy": {200, 503}}
        for each in self.tries:
            # Only the third replica was never killed.
            if each.status is not None or each.replica == 2:
                self.assertIn(each.status, allowed.get(each.caller, {200, 402, 429, 503}), each)
        last = {each.status for each in self.tries if each.phase == "all is well"}
        self.assertLessEqual(last, {200, 402, 429})
