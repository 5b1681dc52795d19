"""While PostgreSQL is down, replicas serve what they safely can, and lose no record."""

import time

from harness.api import BACKGROUND
from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase, statuses
from harness.stores import Postgres
from harness.waiting import becomes, meanwhile

BUDGET = 300
SLICE = BUDGET // 50
# For so long a replica may be silent before it is dead to the others.
SILENCE = 10


class Outage(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.postgres = Postgres(cls.shared)
        limited = callers("free", "patient", large=room_for(BUDGET), small=room_for(5))
        cls.start_replicas({"callers": limited}, postgres=cls.postgres)

    def wait_for_store(self, state):
        for replica in self.replicas:
            replica.wait_until(store=state, redis="up")
            self.assertEqual(
                replica.readiness()["status"], "degraded" if state == "down" else "ready"
            )
            self.assertEqual(replica.metric("usher_store_up"), state == "up")

    def test_an_outage_that_is_longer_than_a_replica_may_be_silent(self):
        """One outage serves all these checks, since it must last so long."""
        a, b, _ = self.replicas
        self.key = a.admin("POST", "/api/keys", {"caller": "free"}).expect(201)["key"]
        self.everywhere(lambda replica: replica.chat("free", "early", key=self.key).status, 200)
        a.chat("large", "large").expect(200)
        in_flight = meanwhile(b.chat, "small", ends_during := self.agent.hold())
        texts = [ends_during, ends_after := self.agent.hold()]
        tasks = [a.submit("patient", text) for text in texts]
        self.agent.wait_for(ends_during, 2)
        self.agent.wait_for(ends_after)

        self.postgres.stop()
        stopped = time.monotonic()
        self.wait_for_store("down")
        self.agent.release(ends_during)
        with self.subTest("a call near its budget's end that was admitted is delivered"):
            in_flight.result().expect(200)
        for check in (
            self.calls_with_no_budget_are_served,
            self.a_slice_is_served_and_then_no_more,
            self.what_needs_the_store_gets_503,
            self.no_replica_can_start,
        ):
            with self.subTest(check.__name__):
                check(tasks[0])
        time.sleep(max(0, stopped + SILENCE + 1 - time.monotonic()))

        self.postgres.start()
        self.wait_for_store("up")
        self.everywhere(lambda replica: (replica.count("live"), replica.count("dead")), (3, 0))
        self.agent.release(ends_after)
        with self.subTest("no replica takes the tasks of one that lived through it"):
            for task, text in zip(tasks, texts, strict=True):
                self.assertEqual(b.task_in("completed", "patient", task)["text"], f"echo: {text}")
        with self.subTest("the journals kept every call"):
            calls = sorted((call.id, "ok") for call in self.agent.calls)
            becomes(lambda: sorted((row["id"][:36], row["outcome"]) for row in a.ledger()), calls)
        with self.subTest("the budgets have just what is left"):
            left = BUDGET - len(self.agent.got("large"))
            self.assertEqual(self.spend_all(b, "large"), left)
            self.assertEqual(self.spend_all(a, "small"), 4)

    def calls_with_no_budget_are_served(self, _):
        self.assertEqual(statuses(each.chat("free") for each in self.in_turn(30)), {200: 30})
        replies = [replica.chat("free", key=self.key) for replica in self.replicas]
        self.assertEqual(statuses(replies), {200: 3})

    def a_slice_is_served_and_then_no_more(self, _):
        a, b, _ = self.replicas
        replies = [a.chat("large", "large").status for _ in range(3 * SLICE)]
        served = replies.count(200)
        self.assertEqual(replies, [200] * served + [503] * (len(replies) - served))
        # The call before the outage took part of the slice, or came on top of it.
        self.assertIn(served, (SLICE - 1, SLICE))
        self.assertEqual(b.chat("large", "large").expect(503)["error"]["code"], "unavailable")
        a.chat("small").expect(503)

    def what_needs_the_store_gets_503(self, task):
        c = self.replicas[2]
        c.chat("free", "refused", BACKGROUND).expect(503)
        c.chat("free", "refused", {"idempotency-key": "during"}).expect(503)
        c.request("patient", "GET", f"/v1/tasks/{task}").expect(503)
        c.request("free", "GET", "/v1/usage").expect(503)
        c.admin("GET", "/api/usage").expect(503)
        self.assertEqual(self.agent.got("refused"), [])

    def no_replica_can_start(self, _):
        said = self.new_replica({"callers": callers("free")}, **self.stores).fail_to_start()
        self.assertIn("postgres", said.lower())
