"""Replicas reach PostgreSQL through PgBouncer in transaction mode."""

import os

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase, statuses
from harness.stores import PgBouncer
from harness.waiting import becomes, together


class ThroughPgBouncer(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        pooler = PgBouncer(cls.shared, os.environ["USHER_TEST_POSTGRES"])
        cls.start_replicas({"callers": callers("app", thrifty=room_for(10))}, postgres=pooler)

    def tearDown(self):
        self.assertEqual([replica.complaints() for replica in self.replicas], [[]] * 3)

    def test_a_budget_holds_and_every_call_is_in_the_ledger(self):
        replies = together(lambda replica: replica.chat("thrifty"), self.in_turn(60))
        self.assertEqual(statuses(replies), {200: 10, 402: 50})
        becomes(lambda: self.replicas[0].outcomes("thrifty"), ["ok"] * 10)

    def test_tasks_keys_and_repeats_cross_replicas(self):
        a, b, c = self.replicas
        task = a.submit("app", text := "long " * 20_000)
        self.assertEqual(b.task_in("completed", "app", task)["text"], f"echo: {text}")
        key = b.admin("POST", "/api/keys", {"caller": "app"}).expect(201)["key"]
        self.everywhere(lambda replica: replica.chat("app", "early", key=key).status, 200)
        for replica in self.replicas:
            replica.chat("app", "once", {"idempotency-key": "once"}).expect(200)
        self.assertEqual(len(self.agent.got("once")), 1)
        c.run("audit", "verify")
        c.run("backup", "backup.db")
